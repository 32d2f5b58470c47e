package impact

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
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

// weakened compares each node's protection under the two policies, now and, if both forecasts are whole, at the end.
// It adds what the policies' terms show, which concerns every node that the rule selects.
func (r *Report) weakened(terms []planner.Weakening, whole bool) []Weakened {
	shown, selected := map[planner.Weakening][]string{}, map[policy.Clause][]string{}
	for _, w := range terms {
		selected[w.By] = []string{}
	}
	for _, is := range r.Edited.Outcomes {
		was := r.before.Of(is.Name)
		found := planner.Weakened(r.before.Policy, was.Protection[0], r.Edited.Policy, is.Protection[0])
		if whole {
			found = append(found,
				planner.Weakened(r.before.Policy, was.Protection[1], r.Edited.Policy, is.Protection[1])...)
		}
		for _, w := range found {
			shown[w] = append(shown[w], is.Name)
		}
		for _, s := range was.Selection {
			if selected[s.Clause] != nil {
				selected[s.Clause] = append(selected[s.Clause], is.Name)
			}
		}
	}
	for _, w := range terms {
		switch {
		case shown[w] != nil:
		case w.Lost:
			shown[w] = []string{}
		default:
			shown[w] = selected[w.By]
		}
	}
	all := []Weakened{}
	for w, names := range shown {
		all = append(all, Weakened{Rule: w.By.Name, Change: w.Change, Nodes: slices.Compact(names), By: w.By})
	}
	slices.SortFunc(all, func(a, b Weakened) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Change, b.Change))
	})
	return all
}
