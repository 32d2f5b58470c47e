package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/watches"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Weakened is one way in which a rule or guard protects less.
type Weakened struct {
	Rule   string   `json:"rule"`
	Change string   `json:"change"`
	Nodes  []string `json:"nodes"`

	By policy.Clause `json:"-"`
}

func (w Weakened) String() string {
	if len(w.Nodes) == 0 {
		return fmt.Sprintf("%s %s, for nodes that may come", w.By, w.Change)
	}
	return fmt.Sprintf("%s %s, on %s", w.By, w.Change, plaintext.Count(len(w.Nodes), "node"))
}

// Cluster is what an edit is judged against.
type Cluster struct {
	World planner.World
	Nodes Nodes
	// Own is how taintkeeper's own pods are placed.
	Own   *corev1.PodSpec
	Pools watches.PoolList
}

// Compare adds to the report what is weakened against the current policy, which may be [policy.None],
// and why the edit is risky. If ctx ends first, it has only what it had found by then.
func (report *Report) Compare(ctx context.Context, current *policy.Policy, c Cluster) {
	report.Current = current.Hash
	if current.Hash == report.Hash {
		return
	}
	terms := planner.WeakenedTerms(current, report.Policy)
	risks := report.risks(ctx, current, c) // Comparing protection node by node takes longest, so it comes last.
	c.Nodes = report.scope
	report.Weakened = weakenedOn(ctx, report.Policy, current, terms, c)
	if len(report.Weakened) > 0 {
		risks = slices.Insert(risks, 0, fmt.Sprintf("it weakens protection (%s)", report.Weakened[0]))
	}
	if !current.Undoes(report.Hash, c.World.Now) {
		report.ToConfirm = risks
	}
}

// weakenedOn finds the nodes of each weakening.
func weakenedOn(ctx context.Context, edited, current *policy.Policy, terms []planner.Weakening, c Cluster) []Weakened {
	widest := edited
	if current.Reads.Has("status") {
		widest = current
	}
	shown, selected := map[planner.Weakening][]string{}, map[planner.Weakening][]string{}
	difference := policy.Differ(current, edited)
	for node := range Each(ctx, c.Nodes, widest) {
		if difference.Concerns(node, planner.SelectedLabels(node)) {
			for _, w := range planner.Weakened(current, edited, c.World, node) {
				shown[w] = append(shown[w], node.Name)
			}
		}
		for _, w := range terms {
			if !w.Lost && current.Selects(w.By, node) {
				selected[w] = append(selected[w], node.Name)
			}
		}
	}
	for _, w := range terms {
		if shown[w] == nil {
			shown[w] = append([]string{}, selected[w]...)
		}
	}
	all := []Weakened{}
	for w, names := range shown {
		all = append(all, Weakened{Rule: w.By.Name, Change: w.Change, Nodes: names, By: w.By})
	}
	slices.SortFunc(all, func(a, b Weakened) int { return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Change, b.Change)) })
	return all
}

func (report *Report) weakenedNodes() int {
	all := sets.New[string]()
	for _, w := range report.Weakened {
		all.Insert(w.Nodes...)
	}
	return all.Len()
}
