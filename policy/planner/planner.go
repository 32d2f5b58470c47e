// Package planner decides what a write to a Node stores, and whether it may.
//
// Every question is answered by the same four steps, which plan runs in order:
//
//  1. evaluate: which rules and guards have a say in each taint and label?
//  2. judge: may the actor make the edits in this write?
//  3. transition: where does each taint and label go from here?
//  4. writeLedger: what must the node remember?
//
// Each step takes values and returns values. A taint or label is called a mark.
package planner

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// World is what planning needs to know besides the policy and the node.
type World struct {
	Now time.Time
	// Sources may be nil, which freezes every rule that has a source.
	Sources policy.Sources
	// Workloads may be nil, which freezes every rule that waits for a DaemonSet or a CSI driver.
	Workloads policy.Workloads
	// Pools may be nil, which means that there are none.
	Pools NodePools
	// LostRevisions lists revisions of the policy that some ledgers name, but that
	// this cluster does not have, as after a restore. They count as older than any.
	// It may be nil, and is a pointer so that Worlds can be compared.
	LostRevisions *[]uint64
}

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
func (w Write) mutable() bool {
	if w.Old == nil {
		return true
	}
	return w.Subresource == "" && !w.byNode()
}

// request is one question to the planner. No step changes it.
type request struct {
	policy *policy.Policy
	world  World
	write  Write
	// touch is set when everything that is due is to be done.
	touch *touch
	// timed is set when the write asks that its edit have an end.
	timed *TimedRequest
	// unchanged says that the write brings the stored node, which spares one evaluation.
	unchanged bool
	// enforceWarn makes Warn rules act, to learn what they would do.
	enforceWarn bool
	// noRoom says that the ledger was found not to fit in the node's annotations.
	noRoom bool
	budget *when.Budget
	pool   poolClaim
}

func newRequest(p *policy.Policy, world World, w Write) request {
	return request{policy: p, world: world, write: w, timed: timedIn(w), budget: new(when.Budget), pool: poolClaimOn(w.New, world.Pools)}
}

func (r request) enforces(h *policy.Header) bool { return !h.Warn || r.enforceWarn }

// state is a node's marks together with its ledger.
type state struct {
	marks  marks
	ledger ledger.Ledger
}

// outcome is all that planning finds.
type outcome struct {
	request
	may permissions
	// stored is the node before the write, and next is the node to store.
	stored, next state
	// before and after are the evaluations of those two.
	before, after evaluation
	judgement
	moves
	progress

	annotations   map[string]string
	ledgerChanged bool
}

// maxPasses bounds how often marks are moved. A further pass is needed only if
// the last one changed what selection sees, by removing a mark that was not ours
// at first, so chains are short.
const maxPasses = 16

var errNoRoom = errors.New("the ledger does not fit in the node's annotations, so new taints go unrecorded")

// run plans a request. An oversized annotation would make the node invalid, and
// stop it from registering, so if the ledger does not fit it plans again without.
func run(r request) outcome {
	o := plan(r)
	if o.ledgerChanged && !fits(o.annotations) {
		r.noRoom = true
		return plan(r)
	}
	return o
}

func plan(r request) outcome {
	o := begin(r)
	o.next, o.judgement = judge(r, o.stored, o.before)
	if o.refused() {
		// Fixing a forbidden write would hide it from the validating webhook,
		// which alone can deny and record it.
		o.after, o.annotations = o.before, withStoredLedger(r.write)
		if o.timedRefused {
			o.annotations[names.Touch] = r.write.New.Annotations[names.Touch]
		}
		return o
	}

	o.next, o.moves = openGate(o.next, o.undone)
	for pass := range maxPasses {
		all, seen := o.next.marks, o.next.visible()
		if o.after = o.before; pass > 0 || !r.unchanged {
			o.after = evaluate(r, r.write.New, o.next)
		}
		o.next, o.moves = moveAll(o, pass == 0)
		o.next, o.moves = removeUndeclared(o)
		// Whether a DaemonSet is awaited depends on our own marks too.
		if awaitedChanged := len(o.after.untils) > 0 && !o.next.marks.same(all); !awaitedChanged && o.next.visible().same(seen) {
			break
		}
	}
	o.progress = trackProgress(o)
	o.next.ledger.Rules = o.records
	o.next.ledger.Guarded = guardedAdditions(o)
	o.annotations, o.ledgerChanged = writeLedger(o)
	return o
}

// begin reads and evaluates the stored node, and works out what the write may do.
func begin(r request) outcome {
	o := outcome{request: r}
	if old := r.write.Old; old == nil {
		o.stored.ledger = broughtLedger(r.write)
	} else {
		o.stored = state{marksOf(old), storedLedger(old, r.world)}
		o.before = evaluate(r, old, o.stored)
	}
	if r.noRoom {
		o.stored.ledger.Problem = errNoRoom
	}
	o.may = permissionsOf(r, o.stored.ledger)
	return o
}

func storedLedger(node *corev1.Node, world World) ledger.Ledger {
	l := ledger.Read(node)
	if world.LostRevisions != nil && slices.Contains(*world.LostRevisions, l.Stamp.Revision) {
		l.Stamp.Revision = 0
	}
	return l
}

func broughtLedger(w Write) ledger.Ledger {
	l := ledger.Brought(w.New)
	if w.byNode() {
		// No label of ours is ever in a kubelet's request, and a false record would hide one from selection.
		maps.DeleteFunc(l.Entries, func(m mark, _ ledger.Entry) bool { return policy.IsLabel(m) })
	}
	return l
}

// node returns the node as it is to be stored.
func (o outcome) node() *corev1.Node {
	node := *o.write.New
	node.Spec.Taints, node.Labels, node.Annotations = o.next.marks.taints, o.next.marks.labels, o.annotations
	return &node
}
