// Package planner decides what a write to a Node stores, and whether it may.
//
// Every question is answered by the same four steps, which plan runs in order:
//
//  1. evaluate: which rules and guards have a say in each taint and label, and what do the behaviors want?
//  2. judge: may the actor make the edits in this write?
//  3. move: where does each taint and label go from here?
//  4. writeLedger: what must the node remember?
//
// Each step takes values and returns values. A taint or label is called a mark.
// The package is pure: time and the rest of the cluster come in through [World], and no argument is changed.
package planner

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// World is what planning needs to know besides the policy and the node.
type World struct {
	Now time.Time
	// Sources may be nil, which freezes every rule that has a source.
	Sources policy.Sources
	// Workloads may be nil. A wait for a DaemonSet or a CSI driver then goes on.
	Workloads policy.Workloads
	// Pools may be nil, which means that there are none.
	Pools NodePools
	// Gate may be nil, which means that the gate holds just the nodes of the closing rules.
	Gate Gate
	// GateCovers selects the nodes that the gate's binding covers. If it is nil, no plan says that a node is gated.
	GateCovers labels.Selector
	// LostRevisions lists revisions of the policy that some ledgers name, but that this cluster does not have, as after
	// a restore. A lost revision counts as older than every other.
	LostRevisions []uint64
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

// mutable reports whether the write can take a mutation. NodeRestriction refuses a kubelet's update that changes
// taints. nodes/status drops a patch's taints but stores its ledger, which would then be wrong.
func (w Write) mutable() bool {
	if w.Old == nil {
		return true
	}
	return w.Subresource == "" && !w.byNode()
}

// request is one question to the planner. No step changes it.
type request struct {
	evaluator
	write Write
	// touch is set when everything that is due is to be done.
	touch *Touch
	// noRoom says that the ledger was found not to fit in the node's annotations.
	noRoom bool
}

func newRequest(p *policy.Policy, world World, w Write, t *Touch) request {
	if world.Workloads == nil {
		world.Workloads = noWorkloads{}
	}
	return request{evaluator: evaluator{policy: p, world: world, budget: new(when.Budget)}, write: w, touch: t}
}

// touchOf returns the request to touch a stored node.
func touchOf(p *policy.Policy, world World, node *corev1.Node, t *Touch) request {
	return newRequest(p, world, Write{Old: node, New: node}, t)
}

// state is a node's marks together with its ledger.
type state struct {
	marks  Marks
	ledger ledger.Ledger
}

// outcome is what the four steps return.
type outcome struct {
	// before is the stored node, and after the node to store.
	before, after *version
	may           Permissions
	judged        judgement
	moved         moves
	// left holds the protected taints that are newly known to be left behind by a relabel.
	left []Change

	annotations   map[string]string
	ledgerChanged bool
}

// maxPasses bounds how often marks are moved. A pass is followed by another only if it changed what selection or a
// behavior sees, so there are seldom more than three.
const maxPasses = 16

var errUnsettled = fmt.Errorf(
	"after %d passes the rules still change each other's marks, so the result may not be final", maxPasses)

var errNoRoom = errors.New("the ledger does not fit in the node's annotations, so new taints go unrecorded")

var errNoRoomForTeams = errors.New(
	"the node's annotations have no more room for teams, so their rules change nothing there")

// run plans a request. An oversized annotation would make the node invalid, and stop it from registering.
// So if the ledger does not fit, run plans again with no teams, and then with no ledger.
func run(r request) *outcome {
	o := plan(r)
	grows := o.after.ledger.Len() > o.before.ledger.Len()
	// The rest of the room is the main policy's.
	if len(r.policy.Teams) > 0 && o.ledgerChanged && grows && crowded(o.annotations) {
		r.policy = r.policy.WithoutTeams()
		if without := plan(r); without.after.ledger.Len() < o.after.ledger.Len() {
			o = without
			o.after.steps.damaged(errNoRoomForTeams)
		}
	}
	if o.ledgerChanged && !fits(o.annotations) {
		r.noRoom = true
		return plan(r)
	}
	return o
}

func plan(r request) *outcome {
	before, how := begin(r)
	next, judged := judge(newAuthorizer(r, before, how))
	o := &outcome{before: before, may: how.May, judged: judged}
	if judged.refused() {
		// Fixing a forbidden write would hide it from the validating webhook, which alone can deny and record it.
		o.after, o.annotations = &version{next, before.evaluation}, withStoredLedger(r.write)
		if judged.timedRefused {
			o.annotations[names.Touch] = r.write.New.Annotations[names.Touch]
		}
		return o
	}

	next, o.moved = startMoves(next, judged.undone)
	how.edited, how.Released = judged.free, judged.released
	m := mover{
		policy: r.policy, now: r.world.Now, node: r.write.New,
		pool: poolClaimOn(r.write.New, r.world.Pools), before: before, how: how,
	}
	for pass := range maxPasses {
		// A touch that is only planned brings the stored node, which has been evaluated.
		from, isStored := before, r.write.New == r.write.Old && next.marks.Same(before.marks)
		if pass > 0 || !isStored {
			from = r.evaluate(r.write.New, next, how)
		}
		next, o.moved = m.move(from, o.moved, pass == 0)
		o.after = &version{next, from.evaluation}
		if !from.isOutdatedBy(next) {
			break
		}
		if pass == maxPasses-1 {
			o.after.steps.damaged(errUnsettled)
		}
	}
	o.after.ledger = ledgerToStore(r.policy, before.ledger, o.after, how.May)
	o.after.ledger, o.left = withCauses(r, before, o.after)
	o.annotations, o.ledgerChanged = writeLedger(r, o)
	return o
}

// begin reads and evaluates the stored node, and works out what the write may do.
func begin(r request) (*version, circumstances) {
	var stored state
	if old := r.write.Old; old == nil {
		stored.ledger = broughtLedger(r.write)
	} else {
		stored = state{marksOf(old), storedLedger(old, r.world)}
	}
	if r.noRoom {
		stored.ledger.Problem = errNoRoom
	}
	may := permissionsOf(r.policy, r.write, r.touch, stored.ledger)
	how := circumstances{Stored: stored.marks, May: may, actor: r.write.Actor, touch: r.touch}
	if r.write.Old == nil {
		return &version{stored, &evaluation{}}, how
	}
	return r.evaluate(r.write.Old, stored, how), how
}

func storedLedger(node *corev1.Node, world World) ledger.Ledger {
	l := ledger.Read(node)
	if slices.Contains(world.LostRevisions, l.Stamp.Revision) {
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

// nodeWith returns a node with other marks and annotations.
func nodeWith(node *corev1.Node, s Marks, annotations map[string]string) *corev1.Node {
	changed := *node
	changed.Spec.Taints, changed.Labels, changed.Annotations = s.Taints, s.Labels, annotations
	return &changed
}

// noWorkloads stands in where a World has none.
type noWorkloads struct{}

var errNoWorkloads = errors.New("pods and CSINodes are not available")

func (noWorkloads) DaemonSet(string, *corev1.Node) (policy.Daemon, error) {
	return policy.Daemon{}, errNoWorkloads
}
func (noWorkloads) CSIDrivers(*corev1.Node) ([]string, error) { return nil, errNoWorkloads }
func (noWorkloads) MayDrain() error                           { return nil }
