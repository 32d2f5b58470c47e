package impact

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// BrokenBy returns the disruption budgets that a NoExecute taint would break, if all of these nodes got it at once.
func BrokenBy(ctx context.Context, cluster kube.Cluster, t corev1.Taint, nodes Snapshot) ([]Budget, error) {
	report := &Report{Policy: policy.None()}
	for _, name := range nodes.Names() {
		if taint.Index(nodes[name].Spec.Taints, taint.IDOf(t)) < 0 {
			report.Nodes = append(report.Nodes, Node{Name: name, Changes: []planner.Change{{Action: planner.Add, Taint: t}}})
		}
	}
	if len(report.Nodes) == 0 {
		return nil, nil
	}
	a := NewAssessor(report, nodes, cluster.Namespace)
	err := kube.Each(ctx, cluster.PolicyV1().PodDisruptionBudgets(""), metav1.ListOptions{}, Infallible(a.AddBudget))
	for _, n := range report.Nodes {
		if err == nil && len(a.budgets) > 0 {
			err = a.readPods(ctx, cluster, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
		}
	}
	return a.brokenBudgets(), err
}
