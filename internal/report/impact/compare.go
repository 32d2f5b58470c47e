package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Weakened is one way in which a rule or guard protects less.
type Weakened struct {
	Rule   string   `json:"rule"`
	Change string   `json:"change"`
	Nodes  []string `json:"nodes"`

	By policy.Clause `json:"-"`
}

func (w Weakened) String() string {
	return fmt.Sprintf("%s %s, on %s", w.By, w.Change, plaintext.Count(len(w.Nodes), "node"))
}

// Compare adds to the report what is weakened against the current policy, and whether
// that policy needs the edit to be confirmed. If ctx ends first, it covers only some nodes.
func (report *Report) Compare(ctx context.Context, current *policy.Policy, world policy.World, nodes Nodes) {
	report.Current = current.Hash()
	if current.Hash() == "" || current.Hash() == report.Hash {
		return
	}
	widest := report.Policy
	if current.Reads("status") {
		widest = current
	}
	found := map[policy.Weakening][]string{}
	for node := range Each(ctx, nodes, widest) {
		for _, w := range report.Policy.Weakens(current, world, node) {
			found[w] = append(found[w], node.Name)
		}
	}
	for w, names := range found {
		report.Weakened = append(report.Weakened, Weakened{Rule: w.By.Name, Change: w.Change, Nodes: names, By: w.By})
	}
	slices.SortFunc(report.Weakened, func(a, b Weakened) int { return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Change, b.Change)) })

	if limit, set := current.ConfirmAbove(); set {
		report.ToConfirm = slices.DeleteFunc([]string{
			report.tooWide(ctx, current, limit, world, nodes), report.weakensAny(), raises(limit, report.Policy, len(nodes.Names())),
		}, func(reason string) bool { return reason == "" })
	}
}

func scaled(limit intstr.IntOrString, nodes int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(&limit, nodes, false) // Parse has checked the value.
	return n
}

// tooWide leaves out the nodes on which backfill was going to do the same anyway.
func (report *Report) tooWide(ctx context.Context, current *policy.Policy, limit intstr.IntOrString, world policy.World, nodes Nodes) string {
	taintEdits := func(edits []policy.Edit) (all []string) {
		for _, e := range edits {
			if !e.IsLabel() {
				all = append(all, e.String())
			}
		}
		return all
	}
	changing := map[string][]string{}
	for _, n := range report.Nodes {
		if edits := taintEdits(n.Edits); edits != nil && !n.initializing {
			changing[n.Name] = edits
		}
	}
	// A for only puts a change off.
	for name, waits := range report.Waits {
		if slices.ContainsFunc(waits, func(w policy.Wait) bool { return w.Phase == policy.Starting && world.Now.Sub(w.Since) < time.Second }) {
			changing[name] = append(changing[name], "later")
		}
	}
	most := scaled(limit, len(nodes.Names()))
	if len(changing) > most {
		for _, n := range current.PlanCluster(world, Each(ctx, nodes, current)).Plans {
			if dueAnyway := taintEdits(n.Edits); sets.New(dueAnyway...).HasAll(changing[n.Name]...) {
				delete(changing, n.Name)
			}
		}
	}
	if len(changing) <= most {
		return ""
	}
	return fmt.Sprintf("it changes taints on %s, and confirmAbove allows %d", plaintext.Count(len(changing), "running node"), most)
}

func (report *Report) weakensAny() string {
	if len(report.Weakened) == 0 {
		return ""
	}
	return fmt.Sprintf("it weakens protection on %s (%s)", plaintext.Count(report.weakenedNodes(), "node"), report.Weakened[0])
}

func (report *Report) weakenedNodes() int {
	all := sets.New[string]()
	for _, w := range report.Weakened {
		all.Insert(w.Nodes...)
	}
	return all.Len()
}

func raises(limit intstr.IntOrString, edited *policy.Policy, nodes int) string {
	now, set := edited.ConfirmAbove()
	if now.Type == limit.Type {
		nodes = 100 // Two percentages differ even where they round to the same count today.
	}
	switch {
	case !set:
		return "it drops confirmAbove"
	case scaled(now, nodes) > scaled(limit, nodes):
		return fmt.Sprintf("it raises confirmAbove from %s to %s", &limit, &now)
	default:
		return ""
	}
}
