package impact

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/common/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/replicas"
	"github.com/taintkeeper/taintkeeper/internal/common/state"
	"github.com/taintkeeper/taintkeeper/internal/common/watches"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const seePlan = "; run taintkeeper plan"

// Review is the report in a few lines, for the webhook to give to whoever edits the policy.
type Review struct {
	Warnings []string
	// ToConfirm says why the edit must be confirmed. It is empty if it need not be.
	ToConfirm []string
	// Lacking says what the edit needs that this installation has turned off.
	Lacking []string
}

// Unfinished is the Review of an edit whose effects could not be worked out in time.
func Unfinished(current *policy.Policy, hash string) Review {
	r := Review{Warnings: []string{"the policy could not be checked in time, so it is checked as it loads" + seePlan}}
	if current.ConfirmAbove != nil && hash != current.Hash && !current.Undoes(hash, time.Now()) {
		r.ToConfirm = []string{"it could not be fully previewed in time"}
	}
	return r
}

// Preview reviews an edit from what a replica holds. It returns soon after ctx ends, and says so if its counts are then partial.
func Preview(ctx context.Context, s *state.State, p, current *policy.Policy, own *corev1.PodSpec) Review {
	p, current = policy.Apart(p, current)
	review := Unfinished(current, p.Hash)
	var lines []string
	review.Lacking, lines = lacking(ctx, s, p.Shown(), current)
	if !s.Nodes.Serves(p) {
		if len(planner.WeakenedTerms(current, p)) > 0 && !current.Undoes(p.Hash, time.Now()) {
			review.ToConfirm = append(review.ToConfirm, "it weakens protection")
		}
		partial := "the policy is valid; counts would be partial, as what it reads of nodes is not cached yet" + seePlan
		review.Warnings = slices.Concat([]string{partial}, lines, few(p.Warnings(), 4))
		return review
	}
	s.Pools.Refresh()
	pools, _ := s.Pools.Await(ctx) // The leader reports it if they cannot be read.
	world, watched := notingWorld(s)
	report := New(ctx, p, world, s.Nodes)
	total := len(report.scope.names)
	report.Compare(ctx, current, Cluster{world, s.Nodes, own, pools})
	report.CheckEdit(ctx, current)

	lines = slices.Insert(lines, 0, report.Summary())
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
		report.Warnings = append(report.Warnings, report.autoscalers(ctx, pools, nil)...)
	}
	review.Warnings = slices.Concat(lines, few(report.Warnings, 4))
	return review
}

// Judge says why a policy that has been stored must be confirmed before it replaces the current one. Unlike
// Preview it waits for all that the policy reads, which the state must be watching. Its answer means nothing once ctx has ended.
func Judge(ctx context.Context, s *state.State, p, current *policy.Policy) []string {
	p, current = policy.Apart(p, current)
	awaited := p
	if p.Team != "" { // Nothing is watched for a team's edit, so it is judged by what is held.
		awaited = current
	}
	for !s.Nodes.Serves(awaited) || !s.Nodes.Serves(current) {
		if !kube.Sleep(ctx, 10*time.Millisecond) {
			return nil
		}
	}
	s.AwaitSources(ctx)
	pools := awaitPools(ctx, s)
	deployment, _ := replicas.Deployment(ctx, s.Cluster) // Without it, the chart's defaults are assumed.
	world, watched := notingWorld(s)
	report := predict(ctx, p, world, s.Nodes, nil)
	report.Compare(ctx, current, Cluster{world, s.Nodes, pods.OwnIn(deployment), pools})
	if watched.unread {
		return append(report.ToConfirm, Unfinished(current, p.Hash).ToConfirm...)
	}
	return report.ToConfirm
}

// awaitPools waits out a failure to read Karpenter's pools, if it has any node.
func awaitPools(ctx context.Context, s *state.State) watches.PoolList {
	for {
		pools, err := s.Pools.Await(ctx)
		if err == nil || !hasKarpenterNode(s.Nodes) || !kube.Sleep(ctx, time.Second) {
			return pools
		}
	}
}

func hasKarpenterNode(nodes Nodes) bool {
	for node := range All(nodes) {
		if node.Labels[taint.KarpenterPoolLabel] != "" {
			return true
		}
	}
	return false
}

// lacking finds the rules that need a chart value which is off. Those that are in force already get only a warning.
func lacking(ctx context.Context, s *state.State, p, current *policy.Policy) (refusals, warnings []string) {
	for _, f := range []struct {
		field, value string
		uses         func(*policy.Rule) bool
		off          func() bool
	}{
		{"until", "rbac.until", func(r *policy.Rule) bool { return r.Until.Watches() }, func() bool { return s.Workloads.MayNotAwait(ctx) }},
		{"NoExecute without \"drain: false\"", "rbac.drain", func(r *policy.Rule) bool { return r.Drain != nil }, func() bool { return s.Workloads.MayNotDrain(ctx) }},
		{"NoExecute with maxUnavailable", "rbac.drain", func(r *policy.Rule) bool { return r.Rolls() && r.Evicts() }, func() bool { return s.Workloads.MayNotDrain(ctx) }},
		{"toleratedBy", "tolerationPolicy.enabled", func(r *policy.Rule) bool { return r.ToleratedBy != nil },
			func() bool { return admissionpolicy.NotEnforced(ctx, s.Cluster, p) }},
	} {
		rules := p.Using(f.uses)
		if len(rules) == 0 || !f.off() {
			continue
		}
		const format = "%s in rule %q needs the chart value %s: true"
		if added := sets.New(rules...).Delete(current.Using(f.uses)...); added.Len() > 0 {
			refusals = append(refusals, fmt.Sprintf(format, f.field, sets.List(added)[0], f.value))
		} else {
			warnings = append(warnings, fmt.Sprintf(format, f.field, rules[0], f.value))
		}
	}
	return refusals, warnings
}

// workloadWarnings reads only the nodes that change, and the pods that would be evicted. With the chart value
// rbac.preview off the replicas may not read workloads, so failing to is no surprise.
func (report *Report) workloadWarnings(ctx context.Context, s *state.State) (lines []string) {
	if len(report.Nodes) == 0 {
		return nil
	}
	// Without this the API server would read every pod from etcd, for each node.
	cached := metav1.ListOptions{ResourceVersion: "0"}
	changing := scope{Nodes: s.Nodes}
	for _, n := range report.Nodes {
		changing.names = append(changing.names, n.Name)
	}
	a := NewAssessor(report, changing, s.Cluster.Namespace)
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

func notingWorld(s *state.State) (planner.World, *noting) {
	world, watched := s.World(), &noting{Sources: s.Sources, Workloads: s.Workloads}
	world.Sources, world.Workloads = watched, watched
	return world, watched
}

func (n *noting) Naming(source policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	objects, err := n.Sources.Naming(source, node)
	n.unread = n.unread || errors.Is(err, watches.ErrUnread)
	return objects, err
}

func (n *noting) DaemonSet(name string, node *corev1.Node) (policy.Daemon, error) {
	d, err := n.Workloads.DaemonSet(name, node)
	n.unread = n.unread || errors.Is(err, watches.ErrUnread)
	return d, err
}

// MayDrain has the preview count what a drain would do. Whether it may is asked apart.
func (*noting) MayDrain() error { return nil }
