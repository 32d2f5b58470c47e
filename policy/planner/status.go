package planner

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/policy"
)

// State is something that a node is, for one rule.
type State string

// The states that people see. The scheduler's limiters give Held and Queued.
const (
	Due        State = "due"
	Held       State = "held"
	Frozen     State = "frozen"
	Released   State = "released"
	Relabelled State = "relabelled"
	Waiting    State = "waiting"
	Queued     State = "queued"
	Draining   State = "draining"
	Drained    State = "drained"
	Timed      State = "timed"
	Gated      State = "gated"
)

// States lists them.
var States = []State{Due, Held, Frozen, Released, Relabelled, Waiting, Queued, Draining, Drained, Timed, Gated}

// These are worth telling too, but put a node in none of the States.
const (
	// Warned is what a Warn rule would do.
	Warned State = "warned"
	// Added is a taint that somebody added with a reason and no end.
	Added State = "added"
	// Damaged is a ledger that cannot be used.
	Damaged State = "damaged"
	// Blocked and Overdue count the statuses that have those fields set.
	Blocked State = "blocked"
	Overdue State = "overdue"
)

// Status is one thing that is going on with a node.
// The commands and the metrics group and print these, and know no feature.
type Status struct {
	State State `json:"state"`
	// Rule is empty if no rule or guard is behind it.
	Rule policy.Clause `json:"rule,omitzero"`
	// Taint is as kubectl writes it, if the status is about one taint.
	Taint string `json:"taint,omitempty"`
	// Message says what the rule does, and why.
	Message string `json:"what"`
	// Cause says what is in the way, if the message does not.
	Cause string `json:"cause,omitempty"`
	// By and Reason are from the user who caused it.
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Until is when it ends or times out. Either time may be unknown.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Blocked is whether something is known to be in its way, and Overdue whether it goes on past its timeout.
	Blocked bool `json:"blocked,omitempty"`
	Overdue bool `json:"overdue,omitempty"`
}

// String is the message, between its rule and its cause.
func (s Status) String() string {
	text := strings.TrimSuffix(s.Message+"; "+s.Cause, "; ")
	if s.Rule.Name == "" {
		return text
	}
	return s.Rule.String() + " " + text
}

// CountsAs returns the status's state, and Blocked and Overdue if it is so.
func (s Status) CountsAs() []State {
	all := []State{s.State}
	if s.Blocked {
		all = append(all, Blocked)
	}
	if s.Overdue {
		all = append(all, Overdue)
	}
	return all
}

// Status tells of the change as one that is to come, in a state.
func (c Change) Status(state State, verb string) Status {
	s := Status{State: state, Rule: c.By, Message: verb + " " + c.String()}
	if !c.IsLabel() {
		s.Taint = c.Text()
	}
	return s
}

// statusesOf lists what is going on with a node once it has been touched, and what that touch does.
func statusesOf(r request, o *outcome, plan *Plan) (all []Status) {
	if covers := r.world.GateCovers; covers != nil && covers.Matches(labels.Set(r.write.Old.Labels)) {
		all = gateStatus(r, plan.Changes)
	}
	for _, c := range plan.Changes {
		all = append(all, c.Status(Due, "will"))
	}
	if plan.Write && len(plan.Changes) == 0 {
		all = append(all, Status{State: Due, Message: "only taintkeeper's annotations will change"})
	}
	all = append(all, problemsOf(o.after)...)
	for _, w := range o.after.steps.waits {
		all = append(all, w.Status)
	}
	for _, m := range sortedMarks(o.after.ledger.Entries) {
		all = appendExceptions(all, o.after, m, r.world.Now)
	}
	for _, c := range plan.Findings {
		all = append(all, c.Status(Warned, "is in Warn mode, and would"))
	}
	return all
}

// appendExceptions tells of a release, a timer or a relabel that a taint's ledger entry records.
func appendExceptions(all []Status, v *version, m mark, now time.Time) []Status {
	d, e := v.Demands[m], v.ledger.Entries[m]
	if g := e.Release; d.Released(e, now) {
		text := MarkText(m, v.valueOrWanted(m))
		s := Status{
			State: Released, Rule: ruleNamed(e.Rule), Taint: text, By: g.By,
			Reason: g.Reason, Since: g.At, Until: d.releaseEnd(g),
		}
		s.Message = "has a release of " + text
		if s.Until.IsZero() {
			s.Message += " until it is put back"
		}
		all = append(all, s)
	}
	if g := e.Timer; g.IsSet() {
		text, state := MarkText(m, e.Value), Added
		if g.Ends() {
			state = Timed
		}
		all = append(all, Status{
			State: state, Taint: text, Message: text + " was added",
			By: g.By, Reason: g.Reason, Since: g.At, Until: g.Until,
		})
	}
	if rule, left := leftBehind(d); left && e.Relabel.At != 0 {
		if keeper := cmp.Or(d.Winner(e.Value), d.once()); keeper == nil || keeper.state == relabelled {
			text := MarkText(m, e.Value)
			all = append(all, Status{
				State: Relabelled, Rule: rule, Taint: text,
				Message: "no longer matches, but still protects " + text + " after a relabel",
				By:      e.Relabel.By, Since: time.Unix(e.Relabel.At, 0).UTC(),
			})
		}
	}
	return all
}

// problemsOf tells of frozen rules, and of a ledger that cannot be used.
func problemsOf(v *version) (all []Status) {
	if v.ledger.Problem != nil {
		all = append(all, Status{State: Damaged, Message: v.ledger.Problem.Error()})
	}
	for clause, verdict := range v.verdicts() {
		if verdict.Unknown != nil {
			all = append(all, frozenBy(clause, verdict.Unknown.Error()))
		}
	}
	return slices.Concat(all, v.steps.problems)
}

func frozenBy(rule policy.Clause, cause string) Status {
	return Status{State: Frozen, Rule: rule, Message: "is frozen: " + cause}
}
