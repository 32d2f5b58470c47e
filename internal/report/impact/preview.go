package impact

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/state/sources"
	"github.com/taintkeeper/taintkeeper/internal/state/workloads"
	"github.com/taintkeeper/taintkeeper/internal/tolerations"
	"github.com/taintkeeper/taintkeeper/policy"
)

const seePlan = "; run taintkeeper plan"

// Review is the report in a few lines, for the webhook to give to whoever edits the policy.
type Review struct {
	Warnings []string
	// ToConfirm says why the edit must be confirmed. It is empty if it need not be.
	ToConfirm []string
}

// Unfinished is the Review of an edit whose effects could not be worked out in time.
func Unfinished(current *policy.Policy, hash string) Review {
	r := Review{Warnings: []string{"the policy could not be checked in time" + seePlan}}
	if _, careful := current.ConfirmAbove(); careful && hash != current.Hash() {
		r.ToConfirm = []string{"it could not be fully previewed in time"}
	}
	return r
}

// Preview reviews an edit from what a replica holds. It returns soon after ctx ends, and says so if its counts are then partial.
func Preview(ctx context.Context, s *state.State, p, current *policy.Policy, own *corev1.PodSpec) Review {
	review := Unfinished(current, p.Hash())
	if !s.Nodes.Serves(p) {
		partial := "the policy is valid; counts would be partial, as what it reads of nodes is not cached yet" + seePlan
		review.Warnings = append([]string{partial}, few(p.Warnings(), 4)...)
		return review
	}
	world, watched := s.World(), &noting{Sources: s.Sources, Workloads: s.Workloads}
	world.Sources, world.Workloads = watched, watched
	lacking := append(s.Workloads.Lacking(ctx, p.Needs()), tolerations.NotEnforced(ctx, s.Cluster, p, true)...)
	total := len(s.Nodes.Names())
	report := New(ctx, p, world, s.Nodes)
	report.Compare(ctx, current, world, s.Nodes)

	lines := append([]string{report.Summary()}, lacking...)
	switch {
	case watched.unread:
		lines = append(lines, "these counts are partial: a source or DaemonSet is new and has not been read yet"+seePlan)
	case ctx.Err() != nil && report.Counts.Nodes < total:
		lines = append(lines, fmt.Sprintf("these counts are partial: time ran out after %d of %d nodes%s", report.Counts.Nodes, total, seePlan))
	case ctx.Err() != nil:
		lines = append(lines, "time ran out before protection was compared on every node"+seePlan)
	default:
		review.ToConfirm = nil
	}
	review.ToConfirm = append(review.ToConfirm, report.ToConfirm...)
	var weakened []string
	for _, w := range report.Weakened {
		weakened = append(weakened, "weakened: "+w.String())
	}
	lines = slices.Concat(lines, few(weakened, 3), few(report.Evictions(), 3))
	if ctx.Err() == nil {
		lines = slices.Concat(lines, report.Placement(own, s.Nodes), few(report.workloadWarnings(ctx, s), 3))
		// The replicas may not read Karpenter's pools, so this covers only the cluster autoscaler.
		report.Warnings = append(report.Warnings, report.autoscalers(ctx, s.Nodes, nil, nil)...)
	}
	review.Warnings = slices.Concat(lines, few(report.Warnings, 4))
	return review
}

// workloadWarnings reads only the pods that would be evicted. The replicas may read
// workloads only with the chart value rbac.preview, so failing to is no surprise.
func (report *Report) workloadWarnings(ctx context.Context, s *state.State) (lines []string) {
	if len(report.Nodes) == 0 {
		return nil
	}
	// Without this the API server would read every pod from etcd, for each node.
	cached := metav1.ListOptions{ResourceVersion: "0"}
	a := NewAssessor(report, s.Nodes, s.Cluster.Namespace)
	err := a.readControllers(ctx, s.Cluster, cached)
	for _, n := range report.Nodes {
		if m := a.fleet.byName[n.Name]; m != nil && len(m.evicting) > 0 && len(a.budgets) > 0 && err == nil {
			cached.FieldSelector = "spec.nodeName=" + n.Name
			err = a.readPods(ctx, s.Cluster, cached)
		}
	}
	found := a.PodImpact()
	for _, b := range found.Budgets {
		lines = append(lines, b.String())
	}
	for _, d := range found.DaemonSets {
		lines = append(lines, d.String())
	}
	if err != nil && len(report.Evictions()) > 0 {
		lines = append(lines, "pods, disruption budgets and DaemonSets were not all checked"+seePlan)
	}
	return lines
}

func few(lines []string, n int) []string {
	if len(lines) <= n {
		return lines
	}
	return append(slices.Clip(lines[:n]), fmt.Sprintf("and %d more like these; run taintkeeper plan", len(lines)-n))
}

// noting notes whether the policy has a source that is not being watched.
type noting struct {
	policy.Sources
	policy.Workloads
	unread bool
}

func (n *noting) Naming(source policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	objects, err := n.Sources.Naming(source, node)
	n.unread = n.unread || errors.Is(err, sources.ErrUnread)
	return objects, err
}

func (n *noting) DaemonSet(name, node string) (policy.Daemon, error) {
	d, err := n.Workloads.DaemonSet(name, node)
	n.unread = n.unread || errors.Is(err, workloads.ErrUnread)
	return d, err
}

// MayDrain has the preview count what a drain would do. Whether it may is asked apart.
func (*noting) MayDrain() error { return nil }
