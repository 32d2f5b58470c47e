package impact

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// DaemonSet is one that can put a pod on some nodes now, and could not afterwards.
type DaemonSet struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Nodes     []string `json:"nodes"`
	// Cause is what keeps it off the first of them.
	Cause string `json:"cause"`
}

func (d DaemonSet) String() string {
	return fmt.Sprintf("DaemonSet %s/%s is shut out of %s by %s",
		d.Namespace, d.Name, plaintext.Count(len(d.Nodes), "node"), d.Cause)
}

// shutOut returns the DaemonSets that lose any of the nodes. It goes through those once.
func shutOut(ctx context.Context, from Objects, nodes iter.Seq[*member]) ([]DaemonSet, error) {
	all, specs := []DaemonSet{}, []corev1.PodSpec{}
	err := from.DaemonSets(ctx, func(set *appsv1.DaemonSet) error {
		all = append(all, DaemonSet{Namespace: set.Namespace, Name: set.Name})
		specs = append(specs, set.Spec.Template.Spec)
		return nil
	})
	if len(all) == 0 {
		return all, err
	}
	for m := range nodes {
		for i := range all {
			d, spec := &all[i], &specs[i]
			if m.after == m.before || pods.Fits(spec, m.after) || !pods.Fits(spec, m.before) {
				continue
			}
			cause := "a change of labels"
			if taints := pods.Untolerated(spec.Tolerations, m.after.Spec.Taints); len(taints) > 0 {
				cause = taint.Text(taints[0])
			}
			d.Nodes, d.Cause = append(d.Nodes, m.after.Name), cmp.Or(d.Cause, cause)
		}
	}
	return slices.DeleteFunc(all, func(d DaemonSet) bool { return d.Nodes == nil }), err
}
