package schedule

import (
	"slices"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Roll is what a rule with maxUnavailable has before it.
type Roll struct {
	Rule           string `json:"rule"`
	MaxUnavailable int    `json:"maxUnavailable"`
	// InProgress names the nodes that have a place, Next those that get one now, and Queued the rest in their order.
	InProgress []string `json:"inProgress"`
	Next       []string `json:"next"`
	Queued     []string `json:"queued"`
}

// planRolls gives the free places to the first of the nodes, which are in order. It returns the touch for each that gets one.
func planRolls(p *policy.Policy, tally *Tally, nodes []NodePlan) (rolls []Roll, touches map[string]planner.Touch) {
	for _, rule := range p.Rolling {
		r := Roll{rule.Clause.Name, rule.Places(tally.counts[count{rule.Clause, matched}]), []string{}, []string{}, []string{}}
		for i, n := range nodes {
			queued := slices.DeleteFunc(slices.Clone(n.Plan.Queued), func(c planner.Change) bool { return c.By != rule.Clause })
			switch {
			case slices.Contains(n.Plan.Places, rule.Clause):
				r.InProgress = append(r.InProgress, n.Name)
			case len(queued) == 0:
			case tally.holdsAny(queued):
				nodes[i].Held = append(nodes[i].Held, queued...)
			case len(r.Next) < tally.freePlaces(rule):
				r.Next = append(r.Next, n.Name)
				earlier := touches[n.Name]
				touches = put(touches, n.Name, planner.Touch{Place: append(earlier.Place, r.Rule), Grant: append(earlier.Grant, queued...)})
			default:
				r.Queued = append(r.Queued, n.Name)
			}
		}
		rolls = append(rolls, r)
	}
	return rolls, touches
}
