package roll

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// The phases of a node in a roll. The node has a place in all but the last.
const (
	placed planner.Phase = "placed"
	// emptying means that the node has the rule's NoExecute, and that pods may still be leaving.
	emptying planner.Phase = "emptying"
	// drained means that the pods have left.
	drained planner.Phase = "drained"
	// returning means that the rule is done with the node, but that the node is not available.
	returning planner.Phase = "returning"
	// proving means that the node is available again, but has not been for as long as minReady.
	proving planner.Phase = "proving"
	// skipped means that the node was released while it was not available.
	skipped planner.Phase = "skipped"
)

func isPlace(p planner.Phase) bool { return p != "" && p != skipped }

// memory is stored in ledgers.
type memory struct {
	// Taints holds the roll's taints as KEY:EFFECT.
	Taints []string `json:"taints,omitempty"`
	// Pods says what keeps pods from leaving the node or, once it is drained, which pods stay.
	Pods string `json:"staying,omitempty"`
}

// record is a node's place. The node's ledger holds it, so that any process can count the places.
type record = planner.Record[memory]

// placeOf returns the node's record in a rule's roll. An edit may leave no roll with a record's name or
// fingerprint. A roll that has one of the same taint keys then inherits the record.
func placeOf(in *planner.Input, rule *policy.Rule) record {
	r := planner.Recall[memory](in, rule)
	hasKey := func(id string) bool {
		return rule.MayWant(func(w policy.Want) bool { return w.Mark.Key == taint.Split(id).Key })
	}
	for _, stored := range planner.RecallAll[memory](in) {
		if isPlace(r.Phase) {
			break
		}
		sharesKey := slices.ContainsFunc(stored.Memory.Taints, hasKey)
		sameTeam := in.Policy.TeamOf(stored.Rule) == rule.Team
		if sharesKey && sameTeam && !slices.ContainsFunc(in.Policy.WithPlaces, stored.IsOf) {
			r = r.Inherit(stored)
		}
	}
	return r
}

// Places returns the keys of the places that a node's ledger holds.
func Places(annotations map[string]string) (keys []string) {
	for _, r := range planner.RecordsIn[memory](ledger.Decode(annotations), Behavior{}) {
		if isPlace(r.Phase) {
			keys = append(keys, r.Key)
		}
	}
	return keys
}

// Releasable returns the taints of the rolls that a node holds up.
// A release may name them although the node lacks them.
func Releasable(l ledger.Ledger) (all []corev1.Taint) {
	for _, r := range planner.RecordsIn[memory](l, Behavior{}) {
		all = append(all, heldUp(r)...)
	}
	return all
}

func heldUp(r record) (all []corev1.Taint) {
	if r.Phase == "" || r.Phase == proving {
		return nil
	}
	for _, id := range r.Memory.Taints {
		all = append(all, taint.Split(id))
	}
	return all
}

// Step implements [planner.Stepper]. A node keeps its place for a while after the rule has stopped selecting it.
func (Behavior) Step(in *planner.Input, out *planner.Output) {
	matches := slices.Concat(in.Rules, in.PutOff)
	if in.Remembers() {
		for _, rule := range in.Policy.WithPlaces {
			if !slices.ContainsFunc(matches, func(m planner.Match[*policy.Rule]) bool { return m.Clause == rule }) {
				matches = append(matches, planner.Match[*policy.Rule]{Clause: rule, Verdict: unselected})
			}
		}
	}
	for _, found := range matches {
		if s := policy.SettingsOf[settings](found.Clause); s != nil {
			roll{found.Clause, s, found.Verdict}.follow(in, out)
		}
	}
}

var unselected = policy.Verdict{Failed: policy.PartLabels}

// roll is a rule with maxUnavailable, and what its selection says of one node.
type roll struct {
	rule *policy.Rule
	*settings
	policy.Verdict
}

// follow says how the node counts in the roll, and adds the record of its place.
// A rule in Warn mode gives no place and reports nothing, but sees the places that it has given to their end.
func (o roll) follow(in *planner.Input, out *planner.Output) {
	rule := o.rule
	stored, obstacle := placeOf(in, rule), o.unavailability(in, in.Marks)
	var s share
	if o.Applies() && !rule.Warn {
		s = shareOf(in, rule, o.Verdict)
	}
	r := o.next(in, s, stored, obstacle == "")
	if broken := obstacle != "" || stored.WasBroken(in); broken && stored.Phase == proving {
		out.Break(stored)
		r = r.Anew(in.Now)
	}
	w := o.waitOf(in, r, obstacle)
	if r.Phase == proving && w.Overdue {
		r.Phase = ""
	}
	if kept := rule.KeptOn(o.Verdict); len(kept) > 0 { // A source's taints are unknown once it has stopped applying.
		r.Memory.Taints = nil
		for _, want := range kept {
			r.Memory.Taints = append(r.Memory.Taints, want.Mark.String())
		}
	}
	out.FollowsMarks = true
	out.LetRelease(rule, heldUp(r))
	if isQuiet := r.Phase == placed && !w.Overdue; isQuiet || r.Phase == "" || rule.Warn {
		out.Keep(r)
		out.LookAgain(w.Until)
	} else {
		out.Await(r, w)
	}
	if rule.Warn {
		return
	}
	if r.Phase == emptying && !o.Lingering && len(s.evicting) > 0 {
		out.Needs = append(out.Needs, planner.Need{
			Kind: planner.CallDrained, Change: s.evicting[0],
			Others: planner.Taints(s.evicting[1:]), Pods: r.Memory.Pods,
		})
	}

	// A place that ends, or an until's taint that comes off, goes on counting until that change is stored.
	hasPlace := isPlace(stored.Phase) || isPlace(r.Phase)
	isOut := obstacle != "" || o.unavailability(in, in.Stored) != ""
	holdsUp := o.Selects() && isOut && r.Phase != skipped
	out.Count(rule.Clause, planner.Placed, hasPlace)
	out.Count(rule.Clause, planner.Unavailable, hasPlace || holdsUp)
	out.Count(rule.Clause, planner.Skipped, !hasPlace && (r.Phase == skipped || s.released > 0))
}

// next is the state machine of a place, except for the end of minReady.
func (o roll) next(in *planner.Input, s share, r record, available bool) record {
	goesOn := !o.Lingering && s.on+len(s.due) > 0
	releasedNow := slices.ContainsFunc(in.Released, func(c planner.Change) bool {
		m := taint.IDOf(c.Taint)
		isOfRoll := o.rule.Manages(o.Verdict, m) || slices.Contains(r.Memory.Taints, m.String())
		return c.Action == planner.Remove && isOfRoll
	})
	concerned := s.released > 0 || isPlace(r.Phase)
	// A node stays skipped while it is released and open, or while it is down and has no taint due.
	staysOut := len(s.due) == 0 && (!available || s.released > 0 && s.on == 0)
	backAtWork := s.released == 0 && s.on > 0
	frozenAtWork := o.Unknown != nil && r.Phase != returning && r.Phase != proving
	switch {
	case releasedNow && concerned && !available, r.Phase == skipped && staysOut && !backAtWork:
		return r.In(skipped, in.Now)
	case goesOn && len(s.due) == 0 && len(s.evicting) > 0:
		return o.emptied(in, r)
	case goesOn:
		return r.In(placed, in.Now)
	case !isPlace(r.Phase):
		return record{}
	case o.hasTaintOn(in), frozenAtWork:
		return r
	case !available:
		return r.In(returning, in.Now)
	default:
		return r.In(proving, in.Now)
	}
}

// emptied returns the record of a node that has all of the rule's taints, NoExecute among them.
func (o roll) emptied(in *planner.Input, r record) record {
	if r.Phase == drained && !r.Edited {
		return r
	}
	if r.Phase != emptying {
		r.Memory.Pods = ""
	}
	r.Memory.Pods = in.NamedPods(o.rule, r.Memory.Pods)
	if in.Permits(planner.CallDrained, o.rule, "") {
		return r.In(drained, in.Now)
	}
	return r.In(emptying, in.Now)
}

func (o roll) hasTaintOn(in *planner.Input) bool {
	return slices.ContainsFunc(in.Marks.Taints, func(t corev1.Taint) bool {
		e := in.Entries[taint.IDOf(t)]
		return e.Ours() && !e.Once && in.IsEntryOf(o.rule, taint.IDOf(t))
	})
}

var messages = map[planner.Phase]string{
	placed:    "has given the node a place",
	emptying:  "waits for pods to leave the node",
	drained:   "has drained the node, and keeps its place while the rule applies",
	returning: "keeps the node's place until it is available again",
	proving:   "keeps the node's place until it has been available for its minReady",
	skipped:   "has skipped the node, which was released while it was not available",
}

// waitOf describes a place. The wait ends with minReady, or else when a node that is stuck is to be reported.
func (o roll) waitOf(in *planner.Input, r record, obstacle string) planner.Wait {
	w := planner.WaitUntil(time.Time{}, messages[r.Phase])
	switch r.Phase {
	case emptying:
		w = planner.WaitForPods(w.Message, r.Memory.Pods)
	case drained:
		w.State = planner.Drained
		if r.Memory.Pods != "" {
			w.Message += "; these pods stay: " + r.Memory.Pods
		}
	case skipped:
		w.State = planner.Released
	}
	// The Ready condition's own time shows a break that no replica saw. It is ignored if the node's clock is ahead.
	ready, since := pods.NodeReady(in.Node), r.Since
	if changed := ready.LastTransitionTime.Time; !changed.After(in.Now) {
		since = times.Latest(since, changed)
	}
	switch {
	case r.Phase == proving:
		w.Until = since.Add(o.minReady)
	case r.Phase == returning, r.Phase == emptying:
		w.Until = r.Since.Add(o.timeout)
	case isPlace(r.Phase) && ready.Status != corev1.ConditionTrue:
		w.Until = since.Add(o.timeout)
	}
	w.Overdue = !w.Until.IsZero() && !in.Now.Before(w.Until)
	if isStuck := r.Phase == returning || w.Overdue; isStuck && obstacle != "" {
		w.Cause = strings.TrimSuffix("the node "+obstacle+", which holds up the roll unless it is released; "+w.Cause,
			"; ")
	}
	return w
}

// unavailability says why the node is not available when it has these marks, or returns "".
// A team's until holds up only that team's rolls.
func (o roll) unavailability(in *planner.Input, on planner.Marks) string {
	switch {
	case pods.NodeReady(in.Node).Status != corev1.ConditionTrue:
		return "is not Ready"
	case in.Node.Spec.Unschedulable:
		return "is cordoned"
	}
	for _, t := range on.Taints {
		s := in.Demands[taint.IDOf(t)].Last(func(s planner.Stake) bool { return s.Rule.EndedBy != "" && s.Enforced() })
		if s != nil && policy.Closes(t.Effect) && cmp.Or(s.Rule.Team, o.rule.Team) == o.rule.Team {
			return "is closed by the " + s.Rule.EndedBy + " of " + s.Rule.Clause.String()
		}
	}
	return ""
}
