package policy

import (
	"errors"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Write is one request to store a Node.
type Write struct {
	// Old is the stored node, or nil for a create.
	Old *corev1.Node
	// New is the node that the request would store.
	New   *corev1.Node
	Actor authenticationv1.UserInfo
	// Subresource is "status" for a write through nodes/status.
	Subresource string
}

// byNode reports whether a kubelet makes the write, by NodeRestriction's test.
func (w Write) byNode() bool {
	return strings.HasPrefix(w.Actor.Username, "system:node:") && slices.Contains(w.Actor.Groups, "system:nodes")
}

// mutable reports whether the write can take a mutation. NodeRestriction refuses
// a kubelet's update that changes taints, and nodes/status drops the taints of a
// patch but stores its ledger, which would then lie.
func (w Write) mutable() bool { return w.Old == nil || w.Subresource == "" && !w.byNode() }

// job is what a planner is asked to do.
type job struct {
	policy *Policy
	world  World
	write  Write
	// touch is set when everything that is due is to be done.
	touch *touch
	// rehearsal makes Warn rules act, to learn what they would do.
	rehearsal bool
}

// planner holds the state of one job. Its steps are those of plan.
type planner struct {
	job

	stored       marks // as the API server has them
	marks        marks // as they will be stored
	ledger       ledger
	initializing bool
	// unrecorded is set where the ledger cannot be written. Missing taints are
	// then still added, but nothing is done that would have to be undone.
	unrecorded bool

	// before and after are the outlook on the stored node and on the one to be stored.
	before, after *outlook
	// edited holds the marks that the write changed and that may be put back.
	edited map[mark]edit
	// handled holds those of them that have been dealt with.
	handled map[mark]bool

	violations []violation
	// blame names the rule behind each mark that the planner changed.
	blame    map[mark]string
	released []Change
	// lifted holds the protected taints that an allowed actor relabelled away.
	lifted []mark
	// deferred holds NoExecute taints that wait for backfill to pace them.
	deferred map[mark]Change
	warnings []string
	sawWarn  bool

	annotations   map[string]string
	ledgerChanged bool
}

// maxPasses bounds how often marks are settled. A further pass is needed only if
// the last one changed what selection sees, by removing a mark that was not ours
// at first, so chains are short.
const maxPasses = 16

var errLedgerTooLarge = errors.New("the ledger does not fit in the node's annotations, so new taints go unrecorded")

func (j job) start() *planner {
	s := &planner{
		job: j, marks: marksOf(j.write.New), before: &outlook{},
		edited: map[mark]edit{}, handled: map[mark]bool{}, blame: map[mark]string{}, deferred: map[mark]Change{},
	}
	if old := j.write.Old; old == nil {
		s.ledger = ledger{entries: map[mark]entry{}, initializing: true}
	} else {
		s.stored, s.ledger = marksOf(old), readLedger(old)
	}
	s.initializing = s.ledger.initializing
	s.unrecorded = j.policy.hash == "" || errors.Is(s.ledger.problem, errNewerLedger)
	return s
}

func (j job) run() *planner {
	s := j.start()
	if s.plan(); s.fits() {
		return s
	}
	// An oversized annotation would make the node invalid, and stop it from registering.
	s = j.start()
	s.unrecorded, s.ledger.problem = true, errLedgerTooLarge
	s.plan()
	return s
}

func (s *planner) plan() {
	if s.write.Old != nil {
		s.before = s.look(s.write.Old, s.stored)
		if s.judgeEdits(); len(s.violations) > 0 {
			// Mending a forbidden write would hide it from the validating webhook,
			// which alone can deny and record it.
			s.after = s.before
			s.keepLedger()
			return
		}
		s.acceptEdits()
		s.carryWitnesses()
	}
	s.openGate()
	for pass := range maxPasses {
		seen := s.marks.visible(&s.ledger)
		s.after = s.before
		if pass > 0 || s.write.New != s.write.Old {
			s.after = s.look(s.write.New, s.marks)
		}
		s.settle()
		s.removeUndeclared()
		if s.marks.visible(&s.ledger).same(seen) {
			break
		}
	}
	s.warnOfWhatIsLeft()
	s.writeLedger()
}

// openGate takes off the gate's taint: the node is now getting what it waited for.
func (s *planner) openGate() {
	for _, t := range s.marks.taints {
		if t.Key == names.PendingTaint {
			s.remove(taint.IDOf(t), "gate")
		}
	}
}

func (s *planner) set(m mark, value, rule string) {
	s.marks, s.blame[m] = s.marks.with(m, value), rule
}

func (s *planner) remove(m mark, rule string) {
	s.marks, s.blame[m] = s.marks.without(m), rule
}

// node returns the node as it is to be stored.
func (s *planner) node() *corev1.Node {
	node := *s.write.New
	node.Spec.Taints, node.Labels, node.Annotations = s.marks.taints, s.marks.labels, s.annotations
	return &node
}
