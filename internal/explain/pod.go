package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/parallel"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// PodExplanation says which taints keep a pod off the nodes that it could otherwise use.
type PodExplanation struct {
	// Pod is NAMESPACE/NAME of the pod, or of a workload of another Kind.
	Pod  string `json:"pod"`
	Kind string `json:"kind"`
	// Node is the one that it is on, if any.
	Node string `json:"node,omitempty"`
	// Selected counts the nodes that its node selector and affinity match, and
	// Open those of them that no taint keeps it off.
	Selected  int        `json:"selected"`
	Open      int        `json:"open"`
	Obstacles []Obstacle `json:"obstacles"`
	// Scheduler is why the scheduler last found no node for a pod.
	Scheduler string   `json:"scheduler,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
}

// Obstacle is one taint that the pod does not tolerate.
type Obstacle struct {
	// Rule names the rule that sets the taint, and Owner the other system that does.
	Rule        string   `json:"rule,omitempty"`
	Description string   `json:"description,omitempty"`
	Owner       string   `json:"owner,omitempty"`
	Taint       string   `json:"taint"`
	Nodes       []string `json:"nodes"`
	// Toleration is nil for a taint that is meant to pass, such as a cordon's.
	Toleration *corev1.Toleration `json:"toleration,omitempty"`
	// Refusal is what toleratedBy would say of that toleration, if anything.
	Refusal string `json:"refusal,omitempty"`
}

// ExplainPod groups the taints by rule, for a pod or for those of another kind of workload.
func (v *View) ExplainPod(ctx context.Context, kind *workloads.Kind, namespace, name string) (*PodExplanation, error) {
	workload, err := v.workload(ctx, kind, namespace, name)
	if err == nil {
		err = v.readNodes(ctx)
	}
	if err != nil {
		return nil, err
	}
	spec, judge := workload.PodSpec(), tolerations.NewJudge(v.policy, v.Namespace)
	x := &PodExplanation{Kind: kind.Name, Pod: namespace + "/" + name, Node: spec.NodeName, Obstacles: []Obstacle{}}
	for _, c := range workload.Status.Conditions {
		if string(c.Type) == string(corev1.PodScheduled) {
			x.Scheduler = c.Message
		}
	}
	unread := v.Inform(ctx, judge)
	if unread != nil {
		x.Warnings = append(x.Warnings, "toleratedBy and RuntimeClasses are not taken into account: "+unread.Error())
	}
	if kind != workloads.Pod {
		spec = judge.AsAdmitted(spec)
	}
	if kind.Name == "DaemonSet" {
		spec.Tolerations = slices.Concat(spec.Tolerations, pods.DaemonTolerations)
	}
	outlook := impact.Outlook{Forecast: &forecast.Forecast{}}
	if v.proposed {
		outlook = v.Outlook(ctx, v.policy)
	}
	for _, found := range parallel.Map(v.Nodes.Names(), func(name string) *candidate {
		if ctx.Err() != nil {
			return nil
		}
		return v.candidate(spec, name, outlook.Of(name).Changes)
	}) {
		if found != nil {
			x.add(v, found)
		}
	}
	slices.SortFunc(x.Obstacles, func(a, b Obstacle) int {
		return cmp.Or(cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Taint, b.Taint))
	})
	if own := judge.Refusal(namespace, workload.PodSpec(), true); own != "" && unread == nil && kind != workloads.Pod {
		x.Warnings = append(x.Warnings, "its pods break toleratedBy: "+own)
	}
	for i, o := range x.Obstacles {
		if o.Toleration == nil || unread != nil {
			continue
		}
		if broken := judge.Broken(namespace, spec.ServiceAccountName, *o.Toleration); broken != nil {
			x.Obstacles[i].Refusal = tolerations.Refusal(*broken)
		}
	}
	return x, ctx.Err()
}

func (v *View) workload(
	ctx context.Context, kind *workloads.Kind, namespace, name string,
) (found *workloads.Workload, err error) {
	err = v.Workloads(ctx, kind, namespace, name, func(w *workloads.Workload) error {
		if w.Name == name && cmp.Or(w.Namespace, metav1.NamespaceDefault) == namespace {
			found = w
		}
		return nil
	})
	if err == nil && found == nil {
		err = fmt.Errorf("there is no %s %q in namespace %q", kind.Name, name, namespace)
	}
	return found, err
}

// withCordon returns a node's taints as the scheduler has them: it heeds a cordon before its taint is there.
func withCordon(node *corev1.Node) []corev1.Taint {
	cordon := taint.ID{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if node.Spec.Unschedulable && taint.Index(node.Spec.Taints, cordon) < 0 {
		return append(slices.Clip(node.Spec.Taints), cordon.With(""))
	}
	return node.Spec.Taints
}

// candidate is a node that a pod selects, with the taints that the pod does not tolerate and an explanation of each.
type candidate struct {
	name      string
	taints    []corev1.Taint
	explained []TaintExplanation
}

// candidate returns nil unless the pod selects the node, once the changes are made.
func (v *View) candidate(spec *corev1.PodSpec, name string, changes []planner.Change) *candidate {
	node := v.Nodes.Get(name, v.policy)
	if node == nil {
		return nil
	}
	end := planner.Applied(node, changes)
	if !pods.Selects(spec, end) {
		return nil
	}
	c := &candidate{name: name, taints: pods.Untolerated(spec.Tolerations, withCordon(end))}
	if len(c.taints) == 0 {
		return c
	}
	stored := explainTaints(planner.PlanNode(v.policy, v.World, node), node)
	for _, t := range c.taints {
		found := TaintExplanation{Taint: taint.Text(t), Owner: taint.Owner(t.Key), passes: taint.Passing(t.Key)}
		isStored := func(s TaintExplanation) bool { return s.Present && s.Taint == found.Taint }
		gives := func(c planner.Change) bool { return c.Text() == found.Taint }
		if i := slices.IndexFunc(stored, isStored); i >= 0 {
			found = stored[i]
		} else if i := slices.IndexFunc(changes, gives); i >= 0 {
			found.Rule = changes[i].By.Name
		}
		c.explained = append(c.explained, found)
	}
	return c
}

func (x *PodExplanation) add(v *View, node *candidate) {
	x.Selected++
	if len(node.taints) == 0 {
		x.Open++
	}
	for i, found := range node.explained {
		at := slices.IndexFunc(x.Obstacles, func(o Obstacle) bool {
			return o.Taint == found.Taint && o.Rule == found.Rule
		})
		if at < 0 {
			at = len(x.Obstacles)
			x.Obstacles = append(x.Obstacles, v.obstacle(node.taints[i], found))
		}
		x.Obstacles[at].Nodes = append(x.Obstacles[at].Nodes, node.name)
	}
}

func (v *View) obstacle(t corev1.Taint, found TaintExplanation) Obstacle {
	o := Obstacle{Rule: found.Rule, Taint: found.Taint}
	if rule := v.policy.Rules.Named(o.Rule); rule != nil {
		o.Description, found.passes = rule.Description, found.passes || rule.Places != nil
	} else if o.Rule == "" {
		o.Owner = cmp.Or(found.Owner, "somebody else")
	}
	if !found.passes {
		o.Toleration = new(tolerations.For(t))
	}
	return o
}
