package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Cause is the write or the edit behind something.
type Cause struct {
	At time.Time `json:"at"`
	// By is the user whose write called for it. It is empty if no write did.
	By string `json:"by,omitempty"`
	// Birth is whether the node was registering, and WasThere whether a rule only took the taint over.
	Birth    bool `json:"atRegistration,omitempty"`
	WasThere bool `json:"wasThere,omitempty"`
	// Policy was in force. Edit is the one that brought the taint into its rule, if the history goes back so far.
	Policy string           `json:"policy,omitempty"`
	Edit   *revisions.Entry `json:"edit,omitempty"`
}

func causeOf(f planner.TaintFacts) *Cause {
	c := f.Entry.Given
	if c.At == 0 {
		return nil
	}
	wasThere := f.Entry.Origin != ledger.Added && f.Entry.Previous == f.Taint.Value
	return &Cause{At: time.Unix(c.At, 0).UTC(), By: c.By, Birth: c.Birth, WasThere: wasThere, Policy: c.Policy}
}

// Lines says since when a taint has been there, and what brought it.
func (c *Cause) Lines() []string {
	since := "on the node since " + times.Text(c.At)
	if c.WasThere {
		since = "the rule's since " + times.Text(c.At)
	}
	switch {
	case c.Birth:
		since += ", when " + c.By + " registered the node"
	case c.By != "":
		since += ", after a write by " + c.By
	default:
		since += ", under policy " + c.Policy
	}
	if c.Edit == nil {
		return []string{since}
	}
	return []string{
		since, fmt.Sprintf("the policy has called for it since edit %s, by %s at %s",
			c.Edit.Hash, cmp.Or(c.Edit.User, "an unknown user"), times.Text(c.Edit.Time)),
	}
}

// editFinder finds the edit behind a taint of a node. It reads each policy of the history at most once.
type editFinder struct {
	history *revisions.History
	// current is the policy of the scope that the history is of.
	current  *policy.Policy
	policies map[string]*policy.Policy
	world    planner.World
	node     *corev1.Node
}

// find returns the earliest of the edits in a row, up to the one in force at
// that time, whose policy has the taint for the node.
func (f *editFinder) find(text string, c *Cause) *revisions.Entry {
	all := f.history.Policies
	i := slices.IndexFunc(all, func(e revisions.Entry) bool {
		return e.Hash == c.Policy && e.Time.Before(c.At.Add(time.Minute))
	})
	if i < 0 {
		return nil
	}
	for ; i+1 < len(all); i++ {
		declares, known := f.declares(all[i+1].Hash, text)
		if !known {
			return nil
		}
		if !declares {
			return &all[i]
		}
	}
	if len(all) == revisions.HistorySize { // The edit may be older than the history.
		return nil
	}
	return &all[i]
}

func (f *editFinder) declares(hash, text string) (declares, known bool) {
	if f.policies[hash] == nil {
		p, err := behavior.Language.Earlier(f.current, f.history.Texts[hash].Files())
		if err != nil {
			return false, false
		}
		f.policies[hash] = p
	}
	p := f.policies[hash]
	for _, w := range forecast.Declarations(p, planner.PlanNode(p, f.world, f.node).Selection()) {
		declares = declares || taint.Text(w.Mark.With(w.Value)) == text
	}
	return declares, true
}

// asItMatched returns the node as it was before any relabel that left the taint behind.
func asItMatched(node *corev1.Node, text string) *corev1.Node {
	earlier := *node
	for _, was := range ledger.Read(node).Entries[taint.IDOf(taint.Split(text))].Matched {
		metadata := was.Over(ledger.Metadata{Labels: earlier.Labels, Annotations: earlier.Annotations})
		earlier.Labels, earlier.Annotations = metadata.Labels, metadata.Annotations
	}
	return &earlier
}

// addEdits fills in the Edit of each taint that a rule declares itself.
func (v *View) addEdits(ctx context.Context, node *corev1.Node, taints []TaintExplanation) {
	finders := map[string]*editFinder{}
	for _, t := range taints {
		if t.Given == nil || v.live == nil {
			continue
		}
		team := v.policy.TeamOf(t.Rule)
		if finders[team] == nil {
			history, err := v.live.Policies.History(ctx, team)
			if err != nil {
				continue // The policy's hash is shown all the same.
			}
			finders[team] = &editFinder{
				history: history, current: v.policy.For(team), policies: map[string]*policy.Policy{}, world: v.World,
			}
		}
		f := finders[team]
		f.node = asItMatched(node, t.Taint)
		if declares, _ := f.declares(t.Given.Policy, t.Taint); declares {
			t.Given.Edit = f.find(t.Taint, t.Given)
		}
	}
}
