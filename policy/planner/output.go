package planner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Output gathers the answers of all behaviors for one version of a node.
type Output struct {
	// Stakes holds taints that rules keep on besides the taints that they declare.
	Stakes []Stake
	// Needs holds permits that the node waits for. The planner itself adds those for limited taints.
	Needs []Need
	// KeptOff is all that the ledger is to hold of taints that rules have taken off.
	KeptOff  map[mark]ledger.Absent
	Overlaps []Overlap
	// FollowsMarks is whether an answer may change with our own marks. A wish or a wait implies that.
	FollowsMarks bool

	now    time.Time
	wishes map[mark]Wish
	// records is what the ledger is to hold for rules, and entries what it is to hold for timed taints.
	records map[string]ledger.Record
	entries map[mark]ledger.Entry
	// withheld holds limited taints that are due, but that backfill is not to give yet.
	withheld []withheld
	// releasable holds taints that a release may name even if the node lacks them.
	releasable map[mark]*policy.Rule
	counts     []Count
	waits      []Wait
	// recheck is when time alone next changes an answer.
	recheck time.Time
	// interrupted holds the IDs of stored waits that have been broken off.
	interrupted []string
	problems    []Status
}

type withheld struct {
	mark mark
	by   policy.Clause
}

// Verb is what a behavior wants done with a taint. Where wishes differ, the later verb in this list wins.
type Verb int

// The verbs.
const (
	// TakeOff has backfill remove the taint, whoever put it there, unless a rule keeps it on.
	TakeOff Verb = iota + 1
	Leave
	// GiveOnce adds the taint if it is missing. The taint is not put back if somebody takes it off.
	GiveOnce
	// GiveBack adds the taint if it is missing, as somebody else's.
	GiveBack
	// Expire removes the taint in this write. A rule that wants the taint then gives it as it would to any node.
	Expire
)

// Wish is a behavior's say in one taint.
type Wish struct {
	Verb Verb
	By   policy.Clause
	// Stake is what to give, for the verbs that add.
	Stake Stake
	// If the wish is carried out, the Notes are audited and the actor gets the Warning.
	Notes   []Note
	Warning string
	// Reason, if set, makes the journal keep the change.
	Reason Reason
}

// Note tells of a step in a node's life that the node's changes alone do not show.
type Note struct {
	// Event is the reason for an Event, if the step deserves one.
	Event   string
	Message string
}

// Wait is something that a rule is waiting for on a node.
type Wait struct {
	Status
	// Event is the reason for an Event when the wait begins, if it deserves one.
	Event string
	// Evicts is whether the rule's NoExecute comes once pods have gone, or at once if the wait is Forced.
	Evicts, Forced bool

	phase Phase
}

// WaitUntil returns a wait with an end, which may be the zero time.
func WaitUntil(end time.Time, message string) Wait {
	return Wait{Status: Status{Message: message, Until: end}}
}

// WaitForPods returns a wait for pods to leave. blockers says what is in their way, if anything is.
func WaitForPods(message, blockers string) Wait {
	return Wait{Status: Status{State: Draining, Message: message, Cause: blockers, Blocked: blockers != ""}}
}

// Wish asks for something to be done with a taint.
func (o *Output) Wish(m mark, w Wish) {
	earlier := o.wishes[m]
	if w.Verb == earlier.Verb {
		w.Notes = slices.Concat(earlier.Notes, w.Notes)
	}
	if w.Verb >= earlier.Verb {
		o.wishes = put(o.wishes, m, w)
	}
}

// Keep has the ledger hold a record, unless the record is in no phase. A record that is not kept is dropped.
func (o *Output) Keep(r anyRecord) {
	if key, stored := r.encode(); stored.Phase != "" {
		o.records = put(o.records, key, stored)
	}
}

// Await keeps a record, shows its rule as waiting, and has backfill look again when the wait ends.
// For a timer on a rule that is not waiting, use Keep and LookAgain.
func (o *Output) Await(r anyRecord, w Wait) {
	key, stored := r.encode()
	o.records = put(o.records, key, stored)
	w.State, w.Rule, w.Since = cmp.Or(w.State, Waiting), ruleNamed(stored.Rule), stored.Since
	w.phase = Phase(stored.Phase)
	o.waits = append(o.waits, w)
	o.LookAgain(w.Until)
}

// Break says that the condition of a stored wait has failed. The next touch ends that wait, even if the
// condition holds again by then.
func (o *Output) Break(r anyRecord) { o.interrupted = append(o.interrupted, r.id()) }

// LookAgain has backfill plan the node again at a time, if that is still to come.
func (o *Output) LookAgain(at time.Time) {
	if at.After(o.now) {
		o.recheck = times.Earliest(o.recheck, at)
	}
}

// Count says whether the node counts as being in a state, for a rule's limits.
func (o *Output) Count(rule policy.Clause, as State, counts bool) {
	if counts {
		o.counts = appendNew(o.counts, Count{rule, as})
	}
}

// Withhold keeps backfill from giving the limited taint of a stake, whatever permit a touch has.
func (o *Output) Withhold(s *Stake) { o.withheld = append(o.withheld, withheld{s.Mark, s.Rule.Clause}) }

// Freeze reports that a rule cannot go on.
func (o *Output) Freeze(rule *policy.Rule, cause string) {
	o.problems = append(o.problems, frozenBy(rule.Clause, cause))
}

// KeepOff has the ledger hold a taint that a rule has taken off.
func (o *Output) KeepOff(m mark, a ledger.Absent) { o.KeptOff = put(o.KeptOff, m, a) }

// LetRelease lets a release name these taints of a rule, even if the node lacks them.
func (o *Output) LetRelease(rule *policy.Rule, taints []corev1.Taint) {
	for _, t := range taints {
		o.releasable = put(o.releasable, taint.IDOf(t), cmp.Or(o.releasable[taint.IDOf(t)], rule))
	}
}

func (o *Output) damaged(err error) {
	o.problems = appendNew(o.problems, Status{State: Damaged, Message: err.Error()})
}

// beginnings returns a note for each wait that the stored ledger does not have yet.
func (o *Output) beginnings(stored map[string]ledger.Record) (all []Note) {
	for _, w := range o.waits {
		isStored := func(r ledger.Record) bool { return r.Phase == string(w.phase) && r.Since.Equal(w.Since) }
		if !slices.ContainsFunc(slices.Collect(maps.Values(stored)), isStored) {
			all = append(all, Note{w.Event, w.String()})
		}
	}
	return all
}
