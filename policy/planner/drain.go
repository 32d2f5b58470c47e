package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// drainStage closes a node with the same key and NoSchedule while a rule's NoExecute waits for its pods to go.
// The scheduler decides whether it must wait, and evicts the pods.
var drainStage = stage{wants: drainWants}

// The phases of a drain.
const (
	// draining means that the node's pods are being evicted.
	draining Phase = "draining"
	// closed means that the node has its NoExecute, and keeps the NoSchedule because pods would come back.
	closed Phase = "closed"
)

func drainWants(in *Input) (p Output) {
	for _, found := range in.rules {
		rule := found.Clause
		if rule.Drain == nil || !found.Enforced {
			continue
		}
		r := in.recordOf(rule, ".drain")
		if !found.Applies() {
			p.Keep(r)
			continue
		}
		var reached Phase
		for _, w := range wantsOf(rule, found.Verdict) {
			c := in.demands[w.Mark].Last(func(c Stake) bool { return c.Rule == rule && !c.Once })
			if c == nil || !rule.Drains(w.Mark) {
				continue
			}
			r.StaysClosed = r.StaysClosed || in.touch.permit(KeepClosed, rule, w.Mark.String()) != nil
			if next := drainFor(in, c, r, &p); next != "" && reached != draining {
				reached = next
			}
		}
		switch now := in.world.Now; reached {
		case draining:
			r = withPauses(r.in(draining, now), in.may.Paused, now).withNamedPods(in, rule)
			p.Await(r, drainWait(rule.Drain, r, now), now)
		case closed:
			r.PausedAt, r.PausedSeconds, r.Staying = time.Time{}, 0, ""
			p.Keep(r.in(closed, now))
		}
	}
	return p
}

// drainFor adds what is wanted on account of a rule's claim on one NoExecute taint, and returns the phase that this puts the rule in.
func drainFor(in *Input, c *Stake, r record, p *Output) Phase {
	interim := Stake{Want: policy.Want{Mark: policy.DrainTaintOf(c.Mark), Value: c.Value, Interim: true}, Rule: c.Rule}
	if c.Rule.Protected { // A relabel may not lift it.
		interim.matched = c.matched
	}
	closeNode := func() {
		if needsInterim(in, interim) {
			p.Stakes = append(p.Stakes, interim)
		}
	}
	withhold := func() { p.withheld = append(p.withheld, withheld{c.Mark, c.Rule.Clause}) }

	d := in.demands[c.Mark]
	comesNow := d.Last(func(other Stake) bool { return other.Gives() && in.may.Set(c.Mark, &other) }) != nil
	if d.Released(in.ledger.Entries[c.Mark], in.world.Now) {
		return ""
	}
	if comesNow || !isDue(in, c) {
		hasIt := comesNow || in.marks.Get(c.Mark).Present
		if !hasIt || !r.StaysClosed {
			return ""
		}
		closeNode()
		return closed
	}

	// A release of the NoSchedule stops the drain. The claim stays, or the release would end.
	withInterim := in.demands[interim.Mark]
	withInterim.Stakes = append(slices.Clip(withInterim.Stakes), interim)
	if withInterim.Released(in.ledger.Entries[interim.Mark], in.world.Now) {
		closeNode()
		withhold()
		return ""
	}
	err := in.world.Workloads.MayDrain()
	if err != nil {
		withhold()
		p.Problems = append(p.Problems, FrozenBy(c.Rule.Clause, "its NoExecute waits: "+err.Error()))
	}
	if r.is(draining) || in.touch.permit(Drain, c.Rule, c.Mark.String()) != nil {
		closeNode()
		return draining
	}
	if c.Rule.DrainsEveryNode() && err == nil {
		closeNode()
	}
	return ""
}

// needsInterim reports whether a drain has to claim its NoSchedule. Another rule's claim is no substitute, since that rule
// may be held. But a rule that only keeps a taint which is there goes on keeping it, with the value that it has.
func needsInterim(in *Input, interim Stake) bool {
	d, found := in.demands[interim.Mark], in.marks.Get(interim.Mark)
	winner := d.Winner(found.Text)
	onlyKept := found.Present && winner != nil && winner.state != live
	return !d.protectedByNewerPolicy && !onlyKept && d.GivenBy(interim.Rule.Clause) == nil
}

// isDue reports whether the claim's rule has yet to give a running node the taint, or its value.
func isDue(in *Input, c *Stake) bool {
	e, found := in.ledger.Entries[c.Mark], in.marks.Get(c.Mark)
	if !found.Present || !c.Gives() {
		return c.Gives()
	}
	wins := in.demands[c.Mark].Winner(e.Value).Rule == c.Rule
	return wins && !c.Sets(found) && !c.LeavesAlone(e)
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

// maxPodsText bounds what a touch can put into a ledger.
const maxPodsText = 2000

// withNamedPods returns the record with what backfill has to say of the node's pods, if the touch has anything.
func (r record) withNamedPods(in *Input, rule *policy.Rule) record {
	if named := in.touch.permit(NamePods, rule, ""); named != nil {
		r.Staying = plaintext.Clip(named.Pods, maxPodsText)
	}
	return r
}

// waitForPods describes a wait for pods to leave, with what the record says is in their way.
func waitForPods(r record, message string) Wait {
	return Wait{Status: Status{State: Draining, Message: message, Cause: r.Staying, Blocked: r.Staying != ""}, pods: r.Staying}
}

func drainWait(drain *policy.Drain, r record, now time.Time) Wait {
	w := waitForPods(r, "is draining the node")
	w.event = "DrainStarted"
	if r.PausedAt.IsZero() {
		w.Until = r.Since.Add(drain.Timeout + time.Duration(r.PausedSeconds)*time.Second)
		late := !now.Before(w.Until)
		w.Overdue, w.forced = late && !drain.EvictOnTimeout, late && drain.EvictOnTimeout
	}
	return w
}

// withDrain fills in how a taint that waits for backfill has to do with evictions, and how far its drain has come.
func withDrain(n Need, o *outcome) Need {
	m := taint.IDOf(n.Taint)
	c := o.after.demands[m].GivenBy(n.By)
	n.Drains = c != nil && (c.Interim || c.Rule.Drains(m))
	n.Evicts = n.Drains || n.IsNoExecute()
	if !n.Drains {
		return n
	}
	// The NoSchedule and the NoExecute come back from a release together.
	n.Returns = slices.ContainsFunc(o.moved.waiting, func(other Need) bool {
		return other.Returns && other.By == n.By && other.Taint.Key == m.Key
	})
	if c.Interim {
		return n
	}
	for _, w := range o.after.steps.waits {
		if w.phase == draining && w.Rule == n.By {
			n.DrainSince, n.Overdue, n.Forced, n.Pods = w.Since, w.Overdue, w.forced, w.pods
		}
	}
	closing := policy.DrainTaintOf(m)
	mustClose := !n.DrainSince.IsZero() || o.after.demands[closing].GivenBy(n.By) != nil
	n.Open = mustClose && !o.before.marks.Get(closing).Present
	return n
}
