package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/policy"
)

// drainStage closes a node with the same key and NoSchedule while a rule's NoExecute waits for its pods to go.
// The scheduler decides whether it must wait, and evicts the pods.
var drainStage = stage{wants: drainWants}

// The phases of a drain.
const (
	// Draining means that the node's pods are being evicted.
	Draining Phase = "draining"
	// closed means that the node has its NoExecute, and keeps the NoSchedule because pods would come back.
	closed Phase = "closed"
)

func drainWants(in *stageInput) (p progress) {
	for _, found := range in.rules {
		rule := found.clause
		if rule.Drain == nil || !found.enforced {
			continue
		}
		r := in.recordOf(rule, ".drain")
		if !found.Applies() {
			p.keep(r)
			continue
		}
		var phase Phase
		for _, w := range wantsOf(rule, found.Verdict) {
			c := in.demands[w.Mark].last(func(c claim) bool { return c.rule == rule && !c.Once })
			if c == nil || !rule.Drains(w.Mark) {
				continue
			}
			r.StaysClosed = r.StaysClosed || in.touch.keepsClosed(w.Mark)
			if next := drainFor(in, c, r, &p); next != "" && phase != Draining {
				phase = next
			}
		}
		switch now := in.world.Now; phase {
		case Draining:
			r = withPauses(r.in(Draining, now), in.may.paused, now)
			p.await(r, drainWait(rule.Drain, r, now), now)
		case closed:
			r.PausedAt, r.PausedSeconds = time.Time{}, 0
			p.keep(r.in(closed, now))
		}
	}
	return p
}

// drainFor adds what is wanted on account of a rule's claim on one NoExecute taint, and returns the phase that this puts the rule in.
func drainFor(in *stageInput, c *claim, r record, p *progress) Phase {
	interim := claim{Want: policy.Want{Mark: policy.DrainTaintOf(c.Mark), Value: c.Value, Interim: true}, rule: c.rule}
	if c.rule.Protected { // A relabel may not lift it.
		interim.matched = c.matched
	}
	closeNode := func() { p.want(interim.Mark, want{verb: keepOn, claim: interim}) }
	withhold := func() { p.withheld = append(p.withheld, withheld{c.Mark, c.rule.Clause}) }

	d := in.demands[c.Mark]
	comesNow := d.last(func(other claim) bool { return other.gives() && in.may.set(c.Mark, &other) }) != nil
	if d.released(in.ledger.Entries[c.Mark], in.world.Now) {
		return ""
	}
	if comesNow || !isDue(in, c) {
		hasIt := comesNow || in.marks.get(c.Mark).present
		if !hasIt || !r.StaysClosed {
			return ""
		}
		closeNode()
		return closed
	}

	// A release of the NoSchedule stops the drain. The claim stays, or the release would end.
	withInterim := in.demands[interim.Mark]
	withInterim.claims = append(slices.Clip(withInterim.claims), interim)
	if withInterim.released(in.ledger.Entries[interim.Mark], in.world.Now) {
		closeNode()
		withhold()
		return ""
	}
	err := mayDrain(in.world.Workloads)
	if err != nil {
		withhold()
		p.problems = append(p.problems, problemOf(c.rule.Clause, "its NoExecute waits: "+err.Error()))
	}
	if r.is(Draining) || in.touch.drains(c.Mark, c.rule) {
		closeNode()
		return Draining
	}
	if c.rule.DrainsEveryNode() && err == nil {
		closeNode()
	}
	return ""
}

// isDue reports whether the claim's rule has yet to give a running node the taint, or its value.
func isDue(in *stageInput, c *claim) bool {
	e, found := in.ledger.Entries[c.Mark], in.marks.get(c.Mark)
	if !found.present || !c.gives() {
		return c.gives()
	}
	wins := in.demands[c.Mark].winner(e.Value).rule == c.rule
	return wins && !c.sets(found) && !c.leavesAlone(e)
}

func mayDrain(workloads policy.Workloads) error {
	if workloads == nil {
		return nil
	}
	return workloads.MayDrain()
}

func (t *touch) drains(m mark, rule *policy.Rule) bool {
	if t == nil || !slices.Contains(t.Drain, m.String()) {
		return false
	}
	return cmp.Or(t.Rules[policy.DrainTaintOf(m).String()], rule.Clause.Name) == rule.Clause.Name
}

func (t *touch) keepsClosed(m mark) bool {
	return t != nil && slices.Contains(t.KeepClosed, m.String())
}

// withPauses returns the record with the start or the end of a pause noted, since the timeout stands still in one.
func withPauses(r record, paused bool, now time.Time) record {
	switch {
	case paused:
		r.PausedAt = cmp.Or(r.PausedAt, now.UTC().Truncate(time.Second))
	case !r.PausedAt.IsZero():
		r.PausedSeconds += max(int64(now.Sub(r.PausedAt).Seconds()), 0)
		r.PausedAt = time.Time{}
	}
	return r
}

func drainWait(drain *policy.Drain, r record, now time.Time) Wait {
	w := Wait{text: "is draining the node", event: "DrainStarted"}
	if r.PausedAt.IsZero() {
		w.Ends = r.Since.Add(drain.Timeout + time.Duration(r.PausedSeconds)*time.Second)
		late := !now.Before(w.Ends)
		w.Overdue, w.Forced = late && !drain.EvictOnTimeout, late && drain.EvictOnTimeout
	}
	return w
}

// isPartOfDrain reports whether what a rule is due to give is a NoExecute that keeps to budgets, or the NoSchedule before it.
func isPartOfDrain(d demand, by policy.Clause) bool {
	c := d.last(func(c claim) bool { return c.gives() && c.rule.Clause == by })
	if c == nil {
		return false
	}
	return c.Interim || c.rule.Drains(c.Mark)
}
