package planner

import (
	"cmp"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// stage is one feature that waits, or that takes taints off. Each lives in a file of its own, and
// meets the rest of the planner only here. Either function may be nil.
//
// A stage is asked about each version of the node that planning goes through, and its answer for the last one is stored.
type stage struct {
	// verdict may overrule what a rule's selection says of the node.
	verdict func(in *stageInput, rule *policy.Rule, v policy.Verdict) (policy.Verdict, progress)
	// wants is asked once all the rules and guards have had their say.
	wants func(in *stageInput) progress
}

// stages are asked in order. Where two want something of one taint, the later wins.
var stages = []stage{delayStage, rollStage, drainStage, authoritativeStage, untilStage, timerStage, absentStage}

// circumstances is what stages know of the write.
type circumstances struct {
	// storedNode is the node before the write, or nil, and stored its marks.
	storedNode *corev1.Node
	stored     marks
	actor      authenticationv1.UserInfo
	// edited holds the actor's edits that needed nobody's permission.
	edited map[mark]edit
	// released holds the actor's releases.
	released []Change
	// touch is nil unless the write is one.
	touch *Touch
	may   permissions
}

// stageInput is all that a stage may read.
type stageInput struct {
	policy *policy.Policy
	world  World
	node   *corev1.Node
	*version
	circumstances
}

// stagedVerdict returns a verdict as it counts once every stage has had its say.
func stagedVerdict(in *stageInput, rule *policy.Rule, v policy.Verdict) (_ policy.Verdict, all progress) {
	for _, stage := range stages {
		if stage.verdict != nil {
			var p progress
			v, p = stage.verdict(in, rule, v)
			all.add(&p)
		}
	}
	return v, all
}

// verb is what a stage wants done with a taint. Of two wants of one stage, the later in this list wins.
type verb int

const (
	// takeOff has backfill remove the taint, whoever put it there, unless a rule keeps it on.
	takeOff verb = iota + 1
	// expire removes it in this write even if a rule wants it. That rule then gives it as it would to any node.
	expire
	leave
	// giveBack adds the taint if it is missing, as somebody else's.
	giveBack
	// giveOnce adds the taint if it is missing. It is not put back if somebody takes it off.
	giveOnce
)

// want is a stage's say in one taint.
type want struct {
	verb verb
	by   policy.Clause
	// claim is what to give, for the verbs that add.
	claim claim
	// notes are told if the want is carried out, and the actor gets the warning. With a reason, the journal keeps that.
	notes   []Note
	warning string
	reason  Reason
}

// progress is a stage's answer.
type progress struct {
	wants map[mark]want
	// claims holds taints that rules keep on besides those that they declare.
	claims []claim
	// followsMarks is whether the answer may change with our own marks, even if it has no wants and no waits.
	followsMarks bool
	// records is what the ledger is to hold for rules, and entries what it is to hold for taints.
	records []record
	entries map[mark]ledger.Entry
	// absent, which only one stage sets, is all that the ledger is to hold of taints that are kept off.
	absent map[mark]ledger.Absent
	// overlaps describes wants that give way to a rule or a guard.
	overlaps []string
	// withheld holds limited taints that are due, but that backfill is not to give yet.
	withheld []withheld
	// needs holds the permits that are not for a taint, and counts what the node is to the limiters of those.
	needs  []Need
	counts []Count
	// waits is what the node is waiting for, and recheck when time alone next changes the answer.
	waits   []wait
	recheck time.Time
	// interrupted holds the ids of stored waits that have been broken off.
	interrupted []string
	problems    []Status
}

type withheld struct {
	mark mark
	by   policy.Clause
}

func (p *progress) want(m mark, w want) {
	earlier := p.wants[m]
	if w.verb == earlier.verb {
		w.notes = slices.Concat(earlier.notes, w.notes)
	}
	if w.verb >= earlier.verb {
		p.wants = put(p.wants, m, w)
	}
}

func (p *progress) count(rule policy.Clause, as State, counts bool) {
	if counts {
		p.counts = appendNew(p.counts, Count{rule, as})
	}
}

// keep stores a record, unless it is in no phase.
func (p *progress) keep(r record) {
	if r.Phase != "" {
		p.records = append(p.records, r)
	}
}

// await stores a record, and says that its rule is waiting.
func (p *progress) await(r record, w wait, now time.Time) {
	w.State, w.Rule, w.phase, w.Since = cmp.Or(w.State, Waiting), ruleNamed(r.Rule), phase(r.Phase), r.Since
	p.keep(r)
	p.waits = append(p.waits, w)
	p.lookAgain(w.Until, now)
}

func (p *progress) lookAgain(at, now time.Time) {
	if at.After(now) {
		p.recheck = times.Earliest(p.recheck, at)
	}
}

// add joins a later stage's answer to p.
func (p *progress) add(later *progress) {
	for m, w := range later.wants {
		p.wants = put(p.wants, m, w)
	}
	for m, e := range later.entries {
		p.entries = put(p.entries, m, e)
	}
	if later.absent != nil {
		p.absent = later.absent
	}
	p.followsMarks = p.followsMarks || later.followsMarks
	p.overlaps = append(p.overlaps, later.overlaps...)
	p.records = append(p.records, later.records...)
	p.withheld = append(p.withheld, later.withheld...)
	p.needs = append(p.needs, later.needs...)
	p.counts = append(p.counts, later.counts...)
	p.waits = append(p.waits, later.waits...)
	p.recheck = times.Earliest(p.recheck, later.recheck)
	p.interrupted = append(p.interrupted, later.interrupted...)
	p.problems = append(p.problems, later.problems...)
}
