// Package forecast says what backfill will do under a policy, before it does.
package forecast

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/survey"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Nodes is a cluster's nodes, from a cache or a file.
type Nodes interface {
	// Names returns the names in order.
	Names() []string
	// Get returns what the policy reads of a node, or nil if it has gone.
	Get(name string, p *policy.Policy) *corev1.Node
}

// Snapshot is Nodes that are held whole.
type Snapshot map[string]*corev1.Node

// Names implements Nodes.
func (s Snapshot) Names() []string { return slices.Sorted(maps.Keys(s)) }

// Get implements Nodes.
func (s Snapshot) Get(name string, _ *policy.Policy) *corev1.Node { return s[name] }

// Forecast is what "taintkeeper plan -o json" prints.
type Forecast struct {
	// Nodes holds those whose taints or labels would change, or are held.
	Nodes []Node `json:"nodes"`
	// LedgerOnly names the nodes on which only ownership or protection would change.
	LedgerOnly []string `json:"ledgerOnly"`
	Warnings   []string `json:"warnings"`
	// Impact is nil if the pods are not known.
	*Impact

	Survey *survey.Survey `json:"-"`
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
	Changes     []policy.Change `json:"changes"`
	HeldChanges []policy.Change `json:"heldChanges"`
	// Paced is whether the node waits for its turn to get NoExecute.
	Paced bool `json:"paced"`
}

// Survey plans every node. If ctx ends first, it covers those that it got to.
func Survey(ctx context.Context, p *policy.Policy, world policy.World, nodes Nodes) (*survey.Survey, map[string]*policy.Plan) {
	plans := map[string]*policy.Plan{}
	for _, name := range nodes.Names() {
		if ctx.Err() != nil {
			break
		}
		if node := nodes.Get(name, p); node != nil {
			plans[name] = new(p.Plan(world, node))
		}
	}
	return survey.New(p, plans), plans
}

// New forecasts a whole run of backfill, paced evictions included.
func New(ctx context.Context, p *policy.Policy, world policy.World, nodes Nodes) *Forecast {
	s, plans := Survey(ctx, p, world, nodes)
	f := &Forecast{Nodes: []Node{}, LedgerOnly: []string{}, Survey: s}
	lint := linter{}
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		plan := plans[name]
		lint.plan(name, plan)
		paced, held := s.Split(plan.Evictions)
		changes := slices.Concat(plan.Changes, paced)
		if len(changes)+len(held) == 0 {
			if plan.Write {
				f.LedgerOnly = append(f.LedgerOnly, name)
			}
			continue
		}
		// Past the deadline the sum of the two lists will do for a count.
		if ctx.Err() == nil {
			if node := nodes.Get(name, p); node != nil {
				if len(paced) > 0 {
					changes = p.Plan(world, node, paced...).Changes
				}
				lint.pools(node, slices.Concat(changes, held))
			}
		}
		f.Nodes = append(f.Nodes, newNode(name, changes, held, len(paced) > 0))
	}
	f.Warnings = lint.warnings(s)
	return f
}

// Narrow leaves out the nodes that are not wanted.
func (f *Forecast) Narrow(wanted func(node string) bool) {
	f.Nodes = slices.DeleteFunc(f.Nodes, func(n Node) bool { return !wanted(n.Name) })
	f.LedgerOnly = slices.DeleteFunc(f.LedgerOnly, func(name string) bool { return !wanted(name) })
}

func newNode(name string, changes, held []policy.Change, paced bool) Node {
	n := Node{
		Name: name, Add: []string{}, Remove: []string{}, Held: []string{}, AddLabels: []string{}, RemoveLabels: []string{},
		Changes: append([]policy.Change{}, changes...), HeldChanges: append([]policy.Change{}, held...), Paced: paced,
	}
	for _, c := range changes {
		add, remove := &n.Add, &n.Remove
		if c.Label != "" {
			add, remove = &n.AddLabels, &n.RemoveLabels
		}
		if c.Action == policy.Remove {
			*remove = append(*remove, c.Taint+c.Label)
			continue
		}
		*add = append(*add, c.Taint+c.Label)
		if c.From != "" {
			*remove = append(*remove, c.From)
		}
	}
	for _, c := range held {
		n.Held = append(n.Held, c.Taint)
	}
	return n
}
