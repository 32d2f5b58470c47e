package drain

import (
	"cmp"
	"time"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	// draining means that the node's pods are being evicted.
	draining = planner.Phase(planner.Draining)
	// closed means that the node has its NoExecute, and keeps the NoSchedule because pods would come back.
	closed planner.Phase = "closed"
)

// memory is stored in ledgers.
type memory struct {
	// PausedAt is when a pause that still lasts began, and PausedSeconds how long earlier pauses were.
	PausedAt      time.Time `json:"pausedAt,omitzero"`
	PausedSeconds int64     `json:"pausedSeconds,omitzero"`
	// StaysClosed is whether the NoSchedule is to stay beside the NoExecute.
	StaysClosed bool `json:"staysClosed,omitzero"`
	// Blockers says what keeps pods from leaving the node.
	Blockers string `json:"staying,omitempty"`
}

type record = planner.Record[memory]

// Step implements [planner.Stepper].
func (Behavior) Step(in *planner.Input, out *planner.Output) {
	for _, found := range in.Rules {
		rule := found.Clause
		if rule.Drain == nil || !found.Enforced {
			continue
		}
		r := planner.Recall[memory](in, rule)
		if !found.Applies() {
			out.Keep(r)
			continue
		}
		var reached planner.Phase
		for _, w := range rule.WantsOn(found.Verdict) {
			s := in.Demands[w.Mark].Last(func(s planner.Stake) bool { return s.Rule == rule && !s.Once })
			if s == nil || !rule.Drains(w.Mark) {
				continue
			}
			r.Memory.StaysClosed = r.Memory.StaysClosed || in.Permits(planner.KeepClosed, rule, w.Mark.String())
			if next := follow(in, s, r, out); next != "" && reached != draining {
				reached = next
			}
		}
		switch r = r.In(reached, in.Now); reached {
		case draining:
			r.Memory = r.Memory.withPauses(in.May.Paused, in.Now)
			r.Memory.Blockers = in.NamedPods(rule, r.Memory.Blockers)
			out.Await(r, waitOf(rule.Drain, r, in.Now))
		case closed:
			r.Memory = memory{StaysClosed: true}
			out.Keep(r)
		}
	}
}

// follow says what a rule's stake in one NoExecute taint calls for, and returns the phase that this puts the rule in.
func follow(in *planner.Input, s *planner.Stake, r record, out *planner.Output) planner.Phase {
	interim, d := s.AsInterim(), in.Demands[s.Mark]
	closeNode := func() {
		if needsInterim(in, interim) {
			out.Stakes = append(out.Stakes, interim)
		}
	}
	if d.Released(in.Entries[s.Mark], in.Now) {
		return ""
	}
	// A release of the NoSchedule stops the drain, even if the touch was given its permit before that release.
	// The stake stays, or the release would end.
	if isDue(in, s) && in.Demands[interim.Mark].With(interim).Released(in.Entries[interim.Mark], in.Now) {
		closeNode()
		out.Withhold(s)
		return ""
	}
	comesNow := d.Last(func(other planner.Stake) bool { return other.Gives() && in.May.Set(s.Mark, &other) }) != nil
	if comesNow || !isDue(in, s) {
		hasNoExecute := comesNow || in.Marks.Get(s.Mark).Present
		if !hasNoExecute || !r.Memory.StaysClosed {
			return ""
		}
		closeNode()
		return closed
	}

	err := in.Workloads.MayDrain()
	if err != nil {
		out.Withhold(s)
		out.Freeze(s.Rule, "its NoExecute waits: "+err.Error())
	}
	if r.Phase == draining || in.Permits(planner.Drain, s.Rule, s.Mark.String()) {
		closeNode()
		return draining
	}
	if s.Rule.Drain.EveryNode && err == nil {
		closeNode()
	}
	return ""
}

// needsInterim reports whether a drain needs a stake of its own in its NoSchedule. Another rule's stake is not enough,
// since that rule may be held. But where a rule only keeps an existing NoSchedule, the drain leaves that taint alone.
func needsInterim(in *planner.Input, interim planner.Stake) bool {
	d, found := in.Demands[interim.Mark], in.Marks.Get(interim.Mark)
	winner := d.Winner(found.Text)
	onlyKept := found.Present && winner != nil && !winner.Live()
	return !d.ProtectedByNewerPolicy && !onlyKept && d.GivenBy(interim.Rule.Clause) == nil
}

// isDue reports whether the stake's rule has yet to give a running node the taint, or its value.
func isDue(in *planner.Input, s *planner.Stake) bool {
	e, found := in.Entries[s.Mark], in.Marks.Get(s.Mark)
	if !found.Present || !s.Gives() {
		return s.Gives()
	}
	wins := in.Demands[s.Mark].Winner(e.Value).Rule == s.Rule
	return wins && !s.Sets(found) && !s.LeavesAlone(e)
}

// withPauses notes the start or the end of a pause, during which the timeout stands still.
func (m memory) withPauses(paused bool, now time.Time) memory {
	switch {
	case paused:
		m.PausedAt = cmp.Or(m.PausedAt, now.UTC().Truncate(time.Second))
	case !m.PausedAt.IsZero():
		m.PausedSeconds += max(int64(now.Sub(m.PausedAt).Seconds()), 0)
		m.PausedAt = time.Time{}
	}
	return m
}

func waitOf(drain *policy.Drain, r record, now time.Time) planner.Wait {
	w := planner.WaitForPods("is draining the node", r.Memory.Blockers)
	w.Event, w.Evicts = "DrainStarted", true
	if r.Memory.PausedAt.IsZero() {
		w.Until = r.Since.Add(drain.Timeout + time.Duration(r.Memory.PausedSeconds)*time.Second)
		late := !now.Before(w.Until)
		w.Overdue, w.Forced = late && !drain.EvictOnTimeout, late && drain.EvictOnTimeout
	}
	return w
}
