// Package impact says what backfill will do under a policy, before it does.
package impact

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/common/schedule"
	"github.com/taintkeeper/taintkeeper/internal/common/watches"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Nodes is a cluster's nodes, from a cache or a file.
type Nodes interface {
	// Names returns the names in order.
	Names() []string
	// Get returns what the policy reads of a node, or nil if it has gone.
	Get(name string, p *policy.Policy) *corev1.Node
}

// All yields each node's metadata and spec, in order.
func All(nodes Nodes) iter.Seq[*corev1.Node] { return Each(context.Background(), nodes, policy.None()) }

// Each yields what the policy reads of each node, in order, until ctx ends.
func Each(ctx context.Context, nodes Nodes, p *policy.Policy) iter.Seq[*corev1.Node] {
	return func(yield func(*corev1.Node) bool) {
		for _, name := range nodes.Names() {
			if ctx.Err() != nil {
				return
			}
			if node := nodes.Get(name, p); node != nil && !yield(node) {
				return
			}
		}
	}
}

// Snapshot is Nodes that are held whole.
type Snapshot map[string]*corev1.Node

// Names implements Nodes.
func (s Snapshot) Names() []string { return slices.Sorted(maps.Keys(s)) }

// Get implements Nodes.
func (s Snapshot) Get(name string, _ *policy.Policy) *corev1.Node { return s[name] }

// Report is what "taintkeeper plan -o json" prints.
type Report struct {
	// Hash is the planned policy's, and Current that of the policy that it was compared with, if any.
	Hash     string     `json:"policy"`
	Current  string     `json:"current,omitempty"`
	Weakened []Weakened `json:"weakened"`
	// ToConfirm says why the edit is risky, and so must be confirmed.
	ToConfirm []string `json:"toConfirm,omitempty"`
	// Nodes holds those whose taints or labels would change, or are held.
	Nodes []Node `json:"nodes"`
	// Waits holds what rules would be waiting for, by node.
	Waits map[string][]planner.Wait `json:"waits,omitempty"`
	// Rolls has one for each rule with maxUnavailable. Nodes has only those nodes of a roll that change now.
	Rolls []schedule.Roll `json:"rolls,omitempty"`
	// LedgerOnly names the nodes on which only ownership or protection would change.
	LedgerOnly []string `json:"ledgerOnly"`
	Warnings   []string `json:"warnings"`
	// PodImpact is nil if the pods are not known.
	*PodImpact

	Policy *policy.Policy   `json:"-"`
	Counts schedule.Summary `json:"-"`
	// running counts the nodes that are neither initializing nor unfinished.
	running int
	scope   scope
}

// Node is what will happen to one node. A change of value is a removal and an addition.
type Node struct {
	Name         string   `json:"name"`
	Add          []string `json:"add"`
	Remove       []string `json:"remove"`
	Held         []string `json:"held"`
	AddLabels    []string `json:"addLabels"`
	RemoveLabels []string `json:"removeLabels"`
	// These say the same, with the rule behind each change.
	Changes     []planner.Change `json:"changes"`
	HeldChanges []planner.Change `json:"heldChanges"`
	// Paced is whether the node waits for its turn to get NoExecute.
	Paced bool `json:"paced"`

	isNew bool
}

// New predicts a whole run of backfill, paced evictions included. If ctx ends
// first, it covers the nodes that it got to.
func New(ctx context.Context, p *policy.Policy, world planner.World, nodes Nodes) *Report {
	return predict(ctx, p, world, nodes, p.Warnings()) // Those can take a while too, so they come before the deadline.
}

func predict(ctx context.Context, p *policy.Policy, world planner.World, nodes Nodes, own []string) *Report {
	in := scopeOf(p, nodes)
	cluster := in.plan(ctx, p, world)
	r := &Report{Hash: p.Hash, Weakened: []Weakened{}, Nodes: []Node{}, LedgerOnly: []string{}, Waits: map[string][]planner.Wait{}, Policy: p, Counts: cluster.Summary, Rolls: cluster.Rolls}
	r.scope, r.running = in, in.others
	lint := linter{}
	for _, n := range cluster.Plans {
		lint.plan(n.Name, n.Plan)
		if !isNew(n.Plan) {
			r.running++
		}
		if len(n.Plan.Waits) > 0 {
			r.Waits[n.Name] = n.Plan.Waits
		}
		if len(n.Changes)+len(n.Held) == 0 {
			if n.Plan.Write {
				r.LedgerOnly = append(r.LedgerOnly, n.Name)
			}
			continue
		}
		r.Nodes = append(r.Nodes, newNode(n))
	}
	r.Warnings = lint.warnings(r, append(own, Intolerant(p.Shown(), world)...))
	return r
}

func isNew(plan planner.Plan) bool { return plan.Initializing || plan.Finishing }

// changesOf returns what will happen to a node.
func (report *Report) changesOf(name string) Node {
	i, changes := slices.BinarySearchFunc(report.Nodes, name, func(n Node, name string) int { return strings.Compare(n.Name, name) })
	if !changes {
		return Node{}
	}
	return report.Nodes[i]
}

// autoscalers warns where one would disagree with the policy. unread says why Karpenter's pools are not known.
func (report *Report) autoscalers(ctx context.Context, pools watches.PoolList, unread error) []string {
	edits := func(name string) []planner.Change {
		n := report.changesOf(name)
		return slices.Concat(n.Changes, n.HeldChanges)
	}
	return Autoscalers{Policy: report.Policy.Shown(), Nodes: Each(ctx, report.scope, report.Policy), Changes: edits, Pools: pools, Unread: unread}.Warnings()
}

// Narrow leaves out the nodes that the selector does not match.
func (report *Report) Narrow(nodes Nodes, selector labels.Selector) {
	wanted := func(name string) bool {
		node := nodes.Get(name, policy.None())
		return node != nil && selector.Matches(labels.Set(node.Labels))
	}
	report.Nodes = slices.DeleteFunc(report.Nodes, func(n Node) bool { return !wanted(n.Name) })
	report.LedgerOnly = slices.DeleteFunc(report.LedgerOnly, func(name string) bool { return !wanted(name) })
}

func newNode(plan schedule.NodePlan) Node {
	n := Node{
		Name: plan.Name, Add: []string{}, Remove: []string{}, Held: []string{}, AddLabels: []string{}, RemoveLabels: []string{},
		Changes: append([]planner.Change{}, plan.Changes...), HeldChanges: append([]planner.Change{}, plan.Held...),
		Paced: plan.Paced, isNew: isNew(plan.Plan),
	}
	for _, c := range plan.Changes {
		add, remove := &n.Add, &n.Remove
		if c.IsLabel() {
			add, remove = &n.AddLabels, &n.RemoveLabels
		}
		if c.Action == planner.Remove {
			*remove = append(*remove, c.Text())
			continue
		}
		*add = append(*add, c.Text())
		if c.Replaces {
			*remove = append(*remove, c.PreviousText())
		}
	}
	for _, c := range plan.Held {
		n.Held = append(n.Held, c.Text())
	}
	return n
}
