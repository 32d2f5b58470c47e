package planner

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// A node's ledger holds its place in a roll, so that any process can count the places.
const rollTopic = ".roll"

// The phases of a node in a roll. It has a place in all but the last.
const (
	placed Phase = "placed"
	// emptying means that it has the rule's NoExecute, and that pods may still be leaving.
	emptying Phase = "emptying"
	// drained means that they have left.
	drained Phase = "drained"
	// returning means that the rule is done with it, but that it is not available.
	returning Phase = "returning"
	// proving means that it is available again, but has not been for as long as minReady.
	proving Phase = "proving"
	// passedOver means that it was released while it was not available.
	passedOver Phase = "skipped"
)

var placeTexts = map[Phase]string{
	placed:     "has given the node a place",
	emptying:   "waits for pods to leave the node",
	drained:    "has drained the node, and keeps its place while the rule applies",
	returning:  "keeps the node's place until it is available again",
	proving:    "keeps the node's place until it has been available for its minReady",
	passedOver: "has skipped the node, which was released while it was not available",
}

func isPlace(p ledger.Record) bool { return p.Phase != "" && p.Phase != string(passedOver) }

// Places returns the keys of the places that a node's ledger holds.
func Places(annotations map[string]string) (keys []string) {
	for key, p := range ledger.Decode(annotations).Rules {
		if strings.HasSuffix(key, rollTopic) && isPlace(p) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Releasable returns the taints that a release may name although the node lacks them: those that are released
// already, and those of a roll that the node is holding up.
func Releasable(node *corev1.Node) (all []corev1.Taint) {
	l := ledger.Read(node)
	for m, e := range l.Entries {
		if e.State == ledger.Released {
			all = append(all, m.With(""))
		}
	}
	for _, p := range l.Rules {
		for _, id := range p.Taints {
			if p.Phase != string(proving) {
				all = appendNew(all, taint.Split(id))
			}
		}
	}
	return all
}

// rollHeldUp returns the roll with this taint in which the node has a place that a release could end, or nil.
func (v *version) rollHeldUp(p *policy.Policy, m mark) *policy.Rule {
	for _, r := range v.steps.records {
		if !r.is(proving) && slices.Contains(r.Taints, m.String()) {
			return p.Rules.Named(r.Rule)
		}
	}
	return nil
}

// placeOf returns the node's record in a rule's roll. If an edit has left no roll with a record's name or fingerprint,
// the rolls that have one of its taint keys inherit it.
func placeOf(in *Input, rule *policy.Rule) record {
	r := in.recordOf(rule, rollTopic)
	for _, key := range slices.Sorted(maps.Keys(in.ledger.Rules)) {
		stored := in.ledger.Rules[key]
		owns := func(roll *policy.Rule) bool {
			return roll.Clause.Name == stored.Rule || roll.Fingerprint+rollTopic == key
		}
		sharesKey := slices.ContainsFunc(stored.Taints, func(id string) bool { return rule.HasKey(taint.Split(id).Key) })
		sameTeam := in.policy.TeamOf(stored.Rule) == rule.Team
		if !isPlace(r.Record) && sharesKey && sameTeam && !slices.ContainsFunc(in.policy.WithPlaces, owns) {
			r.Record, r.edited = stored, true
			r.Rule = rule.Clause.Name
		}
	}
	return r
}

func rollWants(in *Input) (p Output) {
	for _, found := range in.rules {
		if found.Clause.HasPlaces() {
			followPlace(in, found.Clause, found.Verdict, &p)
		}
	}
	if len(in.ledger.Rules)+len(in.steps.waits) == 0 {
		return p
	}
	for _, rule := range in.policy.WithPlaces {
		if !slices.ContainsFunc(in.rules, func(found Match[*policy.Rule]) bool { return found.Clause == rule }) {
			followPlace(in, rule, policy.Verdict{Failed: policy.PartLabels}, &p)
		}
	}
	return p
}

// followPlace says how the node counts in a roll, and adds the record of its place.
// A rule in Warn mode gives no place and reports nothing, but sees those that it has given to their end.
func followPlace(in *Input, rule *policy.Rule, v policy.Verdict, p *Output) {
	stored, now, obstacle := placeOf(in, rule), in.world.Now, unavailability(in, rule, in.marks)
	var s share
	if v.Applies() && !rule.Warn {
		s = shareOf(in, rule, v)
	}
	r := nextPlace(in, rule, v, s, stored, obstacle == "")
	if broken := obstacle != "" || in.touch.interrupts(stored); broken && stored.is(proving) {
		p.interrupted = append(p.interrupted, stored.id())
		r.Since = now.UTC().Truncate(time.Millisecond)
	}
	w := placeWait(in, rule, r, obstacle)
	if r.is(proving) && w.Overdue {
		r.Phase = ""
	}
	if kept := keptTaints(rule, v); len(kept) > 0 { // A source's are not known once it has stopped applying.
		r.Taints = nil
		for _, want := range kept {
			r.Taints = append(r.Taints, want.Mark.String())
		}
	}

	p.FollowsMarks = true
	if isQuiet := r.is(placed) && !w.Overdue; isQuiet || r.Phase == "" || rule.Warn {
		p.Keep(r)
		p.LookAgain(w.Until, now)
	} else {
		p.Await(r, w, now)
	}
	if rule.Warn {
		return
	}
	if r.is(emptying) && !v.Lingering && len(s.evicting) > 0 {
		p.Needs = append(p.Needs, Need{Kind: CallDrained, Change: s.evicting[0], Others: Taints(s.evicting[1:]), Pods: r.Staying})
	}
	// What is being given up, a place or the taint of an until, counts until that is stored.
	hasPlace := isPlace(stored.Record) || isPlace(r.Record)
	starts := slices.ContainsFunc(in.steps.waits, func(w Wait) bool { return w.phase == starting && w.Rule == rule.Clause })
	isSelected, isOut := !v.RuledOut() || starts, obstacle != "" || unavailability(in, rule, in.stored) != ""
	p.Count(rule.Clause, Placed, hasPlace)
	p.Count(rule.Clause, Unavailable, hasPlace || isSelected && isOut && !r.is(passedOver))
	p.Count(rule.Clause, Skipped, !hasPlace && (r.is(passedOver) || s.released > 0))
}

// placeWait describes a node's place. Its end is that of minReady, or else the time at which a node that is stuck is reported.
func placeWait(in *Input, rule *policy.Rule, r record, obstacle string) Wait {
	w, ready, since := waitUntil(time.Time{}, placeTexts[Phase(r.Phase)]), pods.NodeReady(in.node), r.Since
	switch {
	case r.is(emptying):
		w = waitForPods(r, w.Message)
	case r.is(drained):
		w.State, w.Message = Drained, strings.TrimSuffix(w.Message+"; these pods stay: "+r.Staying, "; these pods stay: ")
	case r.is(passedOver):
		w.State = Released
	}
	// The condition's own time shows a break that no replica saw. It is left out if the node's clock is ahead.
	if changed := ready.LastTransitionTime.Time; !changed.After(in.world.Now) {
		since = times.Latest(since, changed)
	}
	switch {
	case r.is(proving):
		w.Until = since.Add(rule.MinReady)
	case r.is(returning), r.is(emptying):
		w.Until = r.Since.Add(rule.RollTimeout())
	case isPlace(r.Record) && ready.Status != corev1.ConditionTrue:
		w.Until = since.Add(rule.RollTimeout())
	}
	w.Overdue = !w.Until.IsZero() && !in.world.Now.Before(w.Until)
	if isStuck := r.is(returning) || w.Overdue; isStuck && obstacle != "" {
		w.Cause = strings.TrimSuffix("the node "+obstacle+", which holds up the roll unless it is released; "+w.Cause, "; ")
	}
	return w
}

// nextPlace is the state machine of a place, but for the end of minReady.
func nextPlace(in *Input, rule *policy.Rule, v policy.Verdict, s share, r record, available bool) record {
	now, goesOn := in.world.Now, !v.Lingering && s.on+len(s.due) > 0
	releasedNow := slices.ContainsFunc(in.released, func(c Change) bool {
		m := taint.IDOf(c.Taint)
		return c.Action == Remove && (isOfRoll(rule, v, m) || slices.Contains(r.Taints, m.String()))
	})
	concerned := s.released > 0 || isPlace(r.Record)
	// A node that is passed over stays so while it is released and open, or while it is down and has no taint due.
	staysOut := len(s.due) == 0 && (!available || s.released > 0 && s.on == 0)
	backAtWork := s.released == 0 && s.on > 0
	switch {
	case releasedNow && concerned && !available, r.is(passedOver) && staysOut && !backAtWork:
		return r.in(passedOver, now)
	case goesOn && len(s.due) == 0 && len(s.evicting) > 0:
		return emptied(in, rule, r)
	case goesOn:
		return r.in(placed, now)
	case !isPlace(r.Record):
		return record{}
	case holdsTaintOf(in, rule), v.Unknown != nil && !r.is(returning) && !r.is(proving): // It is not known to be done.
		return r
	case !available:
		return r.in(returning, now)
	default:
		return r.in(proving, now)
	}
}

// emptied returns the record of a node that has all of the rule's taints, NoExecute among them.
func emptied(in *Input, rule *policy.Rule, r record) record {
	if r.is(drained) && !r.edited {
		return r
	}
	if !r.is(emptying) {
		r.Staying = ""
	}
	r = r.withNamedPods(in, rule)
	if in.touch.permit(CallDrained, rule, "") != nil {
		return r.in(drained, in.world.Now)
	}
	return r.in(emptying, in.world.Now)
}

func holdsTaintOf(in *Input, rule *policy.Rule) bool {
	for m, e := range in.ledger.Entries {
		if !policy.IsLabel(m) && e.Ours() && !e.Once && in.marks.Get(m).Present && entryBelongsTo(in.policy, rule, m, e) {
			return true
		}
	}
	return false
}

// unavailability says why the node is not available when it has these marks, or returns "". A team's until holds up only its own rolls.
func unavailability(in *Input, roll *policy.Rule, on Marks) string {
	switch {
	case pods.NodeReady(in.node).Status != corev1.ConditionTrue:
		return "is not Ready"
	case in.node.Spec.Unschedulable:
		return "is cordoned"
	}
	for _, t := range on.Taints {
		c := in.demands[taint.IDOf(t)].Last(func(c Stake) bool { return c.Rule.Until != nil && c.state != warnOnly })
		if c != nil && policy.Closes(t.Effect) && cmp.Or(c.Rule.Team, roll.Team) == roll.Team {
			return "is closed by the until of " + c.Rule.Clause.String()
		}
	}
	return ""
}
