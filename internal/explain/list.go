package explain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// ListOptions says which nodes to list.
type ListOptions struct {
	Selector labels.Selector
	// Each of these is empty for all nodes.
	Names, States, Taints []string
	// Pods is whether to fill in Row.Intolerant.
	Pods bool
}

func (o ListOptions) selects(node *corev1.Node) bool {
	tainted := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return slices.ContainsFunc(o.Taints, func(name string) bool { return taint.Named(t, name) })
	})
	wanted, named := tainted || len(o.Taints) == 0, len(o.Names) == 0 || slices.Contains(o.Names, node.Name)
	return wanted && named && o.Selector.Matches(labels.Set(node.Labels))
}

// List is what "taintkeeper nodes -o json" prints.
type List struct {
	Nodes    []Row    `json:"nodes"`
	Warnings []string `json:"warnings,omitempty"`
}

// Row is one node.
type Row struct {
	Name    string           `json:"name"`
	Taints  []string         `json:"taints"`
	States  []string         `json:"states"`
	Details []planner.Status `json:"details"`
	// Intolerant names the pods on the node that do not tolerate its protected taints.
	Intolerant []string `json:"intolerantPods,omitempty"`

	protected []corev1.Taint
}

// List describes the nodes, in order.
func (v *View) List(ctx context.Context, o ListOptions) (*List, error) {
	if err := v.readNodes(ctx); err != nil {
		return nil, err
	}
	for _, name := range o.Names {
		if v.Nodes.Get(name, policy.None()) == nil {
			return nil, v.noSuchNode(name)
		}
	}
	list := &List{Nodes: []Row{}, Warnings: v.warnings}
	for _, outcome := range forecast.Start(ctx, v.policy, v.World, 0, v.Nodes, 0).Outcomes {
		node := v.Nodes.Get(outcome.Name, policy.None())
		if node == nil || !o.selects(node) {
			continue
		}
		if row := v.rowOf(node, outcome); len(o.States) == 0 || sets.New(row.States...).HasAny(o.States...) {
			list.Nodes = append(list.Nodes, row)
		}
	}
	if o.Pods {
		if err := v.findIntolerant(ctx, list.Nodes); err != nil {
			list.Warnings = append(list.Warnings,
				"pods cannot be read, so those that do not tolerate a node's taints are not shown: "+err.Error())
		}
	}
	return list, ctx.Err()
}

func (v *View) rowOf(node *corev1.Node, outcome *forecast.Outcome) Row {
	row := Row{Name: node.Name, Taints: []string{}, States: []string{}, Details: v.details(outcome)}
	for _, s := range row.Details {
		if slices.Contains(planner.States, s.State) && !slices.Contains(row.States, string(s.State)) {
			row.States = append(row.States, string(s.State))
		}
	}
	for _, t := range node.Spec.Taints {
		row.Taints = append(row.Taints, taint.Text(t))
		if outcome.Protection[0].Covers(t) {
			row.protected = append(row.protected, t)
		}
	}
	return row
}

// fewNodes is up to how many it is cheaper to ask for each one's pods than for all pods.
const fewNodes = 20

func (v *View) findIntolerant(ctx context.Context, rows []Row) error {
	byName := map[string]*Row{}
	for i := range rows {
		if len(rows[i].protected) > 0 {
			byName[rows[i].Name] = &rows[i]
		}
	}
	check := func(pod *corev1.Pod) error {
		row := byName[pod.Spec.NodeName]
		if row != nil && !pods.Mirror(pod) && !pods.Finished(pod) &&
			len(pods.Untolerated(pod.Spec.Tolerations, row.protected)) > 0 {
			row.Intolerant = append(row.Intolerant, pod.Namespace+"/"+pod.Name)
		}
		return nil
	}
	if len(byName) > fewNodes {
		return v.Pods(ctx, "", "", check)
	}
	for name := range byName {
		if err := v.Pods(ctx, "", name, check); err != nil {
			return err
		}
	}
	return nil
}
