package forecast

import (
	"iter"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Outcome is the course of one node.
type Outcome struct {
	Name string
	// New, Write, Statuses and Overlaps are as in the node's plan now. The statuses take the other nodes into account.
	New, Write bool
	Statuses   []planner.Status
	Overlaps   []planner.Overlap
	// Limited is whether what it gets depends on other nodes.
	Limited bool

	// Changes takes the node from now to the end.
	// Later says which of them come only after a wait, and how long that is.
	Changes []planner.Change
	Later   map[planner.Change]time.Duration
	// Permitted holds the permits that the node gets, or may.
	// Held and Queued hold those that it still needs at the end.
	Permitted, Held, Queued []planner.Need
	// Holds says why each of Held is.
	Holds []planner.Status

	// Selection is as of the end. Protection is as it is after one touch, and then at the end.
	Selection  []planner.Selected
	Protection [2]planner.Protection
}

func (o *Outcome) take(plan planner.Plan) {
	o.Selection, o.Protection[1] = plan.Selection(), plan.Protection()
}

// conclude fills in the rest of a node's Outcome.
func (f *Forecast) conclude(c *course) {
	if isWritten := c.Write || len(c.steps) > 0; isWritten && f.ends != nil {
		f.ends[c.Name] = c.node
	}
	first := *c.node
	first.Spec.Taints, first.Labels = c.taints, c.labels
	c.Changes = planner.Net(&first, c.node, c.steps)
	for _, change := range c.Changes {
		about := func(s planner.Status) bool { return s.Taint == change.Text() }
		var took time.Duration
		for i, step := range c.steps {
			if step.Taint.MatchTaint(&change.Taint) {
				took = c.after[i]
			}
		}
		if took > Moment && !slices.ContainsFunc(c.paced, about) {
			if c.Later == nil {
				c.Later = map[planner.Change]time.Duration{}
			}
			c.Later[change] = took.Round(time.Second)
			continue
		}
		// A hold or a queue that ends at once, or that another rule makes up for, is none.
		for i, s := range c.Statuses {
			if kept := s.State == planner.Held || s.State == planner.Queued; kept && about(s) {
				c.Statuses[i] = change.Status(planner.Due, "will")
			}
		}
	}
	c.Statuses = slices.Compact(c.Statuses)
	for _, need := range c.needs {
		for _, s := range f.scheduler.Statuses(nil, []planner.Need{need}) {
			switch s.State {
			case planner.Held:
				c.Held, c.Holds = append(c.Held, need), append(c.Holds, s)
			case planner.Queued:
				c.Queued = append(c.Queued, need)
			default:
			}
		}
	}
}

// Declarations yields the taints that the rules of a selection can give the node at some
// time in its life, but for those of source objects.
func Declarations(p *policy.Policy, selection []planner.Selected) iter.Seq2[*policy.Rule, policy.Want] {
	return func(yield func(*policy.Rule, policy.Want) bool) {
		for _, s := range selection {
			rule := p.Rules.Named(s.Clause.Name)
			mayApply := rule != nil && (s.Applies || rule.FollowsCondition())
			if !mayApply || rule.Warn {
				continue
			}
			for _, w := range rule.Wants {
				if !policy.IsLabel(w.Mark) && !yield(rule, w) {
					return
				}
			}
		}
	}
}
