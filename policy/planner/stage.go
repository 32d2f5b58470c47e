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
	verdict func(in *Input, rule *policy.Rule, v policy.Verdict) (policy.Verdict, Output)
	// wants is asked once all the rules and guards have had their say.
	wants func(in *Input) Output
}

// stages are asked in order. Where two want something of one taint, the later wins.
var stages = []stage{delayStage, rollStage, drainStage, authoritativeStage, untilStage, timerStage, absentStage}

// circumstances is what stages know of the write.
type circumstances struct {
	// storedNode is the node before the write, or nil, and stored its marks.
	storedNode *corev1.Node
	stored     Marks
	actor      authenticationv1.UserInfo
	// edited holds the actor's edits that needed nobody's permission.
	edited map[mark]edit
	// released holds the actor's releases.
	released []Change
	// touch is nil unless the write is one.
	touch *Touch
	may   Permissions
}

// Input is all that a stage may read.
type Input struct {
	policy *policy.Policy
	world  World
	node   *corev1.Node
	*version
	circumstances
}

// stagedVerdict returns a verdict as it counts once every stage has had its say.
func stagedVerdict(in *Input, rule *policy.Rule, v policy.Verdict) (_ policy.Verdict, all Output) {
	for _, stage := range stages {
		if stage.verdict != nil {
			var p Output
			v, p = stage.verdict(in, rule, v)
			all.add(&p)
		}
	}
	return v, all
}

// Verb is what a stage wants done with a taint. Of two wants of one stage, the later in this list wins.
type Verb int

const (
	// TakeOff has backfill remove the taint, whoever put it there, unless a rule keeps it on.
	TakeOff Verb = iota + 1
	// Expire removes it in this write even if a rule wants it. That rule then gives it as it would to any node.
	Expire
	Leave
	// GiveBack adds the taint if it is missing, as somebody else's.
	GiveBack
	// GiveOnce adds the taint if it is missing. It is not put back if somebody takes it off.
	GiveOnce
)

// Wish is a stage's say in one taint.
type Wish struct {
	Verb Verb
	By   policy.Clause
	// Stake is what to give, for the verbs that add.
	Stake Stake
	// Notes are told if the want is carried out, and the actor gets the warning. With a reason, the journal keeps that.
	Notes   []Note
	Warning string
	Reason  Reason
}

// Output is a stage's answer.
type Output struct {
	wishes map[mark]Wish
	// Stakes holds taints that rules keep on besides those that they declare.
	Stakes []Stake
	// FollowsMarks is whether the answer may change with our own marks, even if it has no wants and no waits.
	FollowsMarks bool
	// records is what the ledger is to hold for rules, and entries what it is to hold for taints.
	records []record
	entries map[mark]ledger.Entry
	// KeptOff, which only one stage sets, is all that the ledger is to hold of taints that are kept off.
	KeptOff map[mark]ledger.Absent
	// Overlaps describes wants that give way to a rule or a guard.
	Overlaps []string
	// withheld holds limited taints that are due, but that backfill is not to give yet.
	withheld []withheld
	// Needs holds the permits that are not for a taint, and counts what the node is to the limiters of those.
	Needs  []Need
	counts []Count
	// waits is what the node is waiting for, and recheck when time alone next changes the answer.
	waits   []Wait
	recheck time.Time
	// interrupted holds the ids of stored waits that have been broken off.
	interrupted []string
	Problems    []Status
}

type withheld struct {
	mark mark
	by   policy.Clause
}

func (p *Output) Wish(m mark, w Wish) {
	earlier := p.wishes[m]
	if w.Verb == earlier.Verb {
		w.Notes = slices.Concat(earlier.Notes, w.Notes)
	}
	if w.Verb >= earlier.Verb {
		p.wishes = put(p.wishes, m, w)
	}
}

func (p *Output) Count(rule policy.Clause, as State, counts bool) {
	if counts {
		p.counts = appendNew(p.counts, Count{rule, as})
	}
}

// Keep stores a record, unless it is in no phase.
func (p *Output) Keep(r record) {
	if r.Phase != "" {
		p.records = append(p.records, r)
	}
}

// Await stores a record, and says that its rule is waiting.
func (p *Output) Await(r record, w Wait, now time.Time) {
	w.State, w.Rule, w.phase, w.Since = cmp.Or(w.State, Waiting), ruleNamed(r.Rule), Phase(r.Phase), r.Since
	p.Keep(r)
	p.waits = append(p.waits, w)
	p.LookAgain(w.Until, now)
}

func (p *Output) LookAgain(at, now time.Time) {
	if at.After(now) {
		p.recheck = times.Earliest(p.recheck, at)
	}
}

// add joins a later stage's answer to p.
func (p *Output) add(later *Output) {
	for m, w := range later.wishes {
		p.wishes = put(p.wishes, m, w)
	}
	for m, e := range later.entries {
		p.entries = put(p.entries, m, e)
	}
	if later.KeptOff != nil {
		p.KeptOff = later.KeptOff
	}
	p.FollowsMarks = p.FollowsMarks || later.FollowsMarks
	p.Overlaps = append(p.Overlaps, later.Overlaps...)
	p.records = append(p.records, later.records...)
	p.withheld = append(p.withheld, later.withheld...)
	p.Needs = append(p.Needs, later.Needs...)
	p.counts = append(p.counts, later.counts...)
	p.waits = append(p.waits, later.waits...)
	p.recheck = times.Earliest(p.recheck, later.recheck)
	p.interrupted = append(p.interrupted, later.interrupted...)
	p.Problems = append(p.Problems, later.Problems...)
}
