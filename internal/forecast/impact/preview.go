package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/parallel"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/taint"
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

// Preview reviews an edit from what a replica holds.
// It returns soon after ctx ends, and says so if its counts are then partial.
func Preview(ctx context.Context, s *state.State, p, current *policy.Policy, own *corev1.PodSpec) Review {
	review := Unfinished(current, p.Hash)
	var lines []string
	review.Lacking, lines = lacking(ctx, s, p.Shown(), current)
	lint := p.Warnings() // This can take a while too, so it comes before the deadline.
	if !s.Nodes.Serves(p) {
		if len(planner.WeakenedTerms(current, p)) > 0 && !current.Undoes(p.Hash, time.Now()) {
			review.ToConfirm = append(review.ToConfirm, "it weakens protection")
		}
		partial := "the policy is valid; counts would be partial, as what it reads of nodes is not cached yet" + seePlan
		review.Warnings = slices.Concat([]string{partial}, lines, few(lint, 4))
		return review
	}
	s.Pools.Refresh()
	c, watched := replicaCluster(ctx, s, own)
	r := Compare(ctx, p, current, c)
	lines = slices.Insert(lines, 0, r.Summary())
	switch seen, total := len(r.Edited.Outcomes), len(r.Edited.scope.names); {
	case watched.unread.Load():
		lines = append(lines,
			"these counts are partial: a source or DaemonSet is new and has not been read yet"+seePlan)
	case ctx.Err() != nil && seen < total:
		lines = append(lines,
			fmt.Sprintf("these counts are partial: time ran out after %d of %d nodes%s", seen, total, seePlan))
	case ctx.Err() != nil:
		lines = append(lines, "these counts are partial: time ran out before all later changes were known"+seePlan)
	default:
		review.ToConfirm = nil
	}
	review.ToConfirm = append(review.ToConfirm, r.ToConfirm...)
	var weakened, ofWorkloads []string
	for _, w := range r.Weakened {
		weakened = append(weakened, "weakened: "+w.String())
	}
	parallel.All(func() { r.Advise(ctx, lint) }, func() { ofWorkloads = r.workloadWarnings(ctx) })
	review.Warnings = slices.Concat(lines, few(weakened, 3),
		few(r.Evictions(), 3), few(ofWorkloads, 3), few(r.Warnings, 6))
	return review
}

// Judge says why a policy that has been stored must be confirmed before it replaces the current one. Unlike Preview it
// waits for what the edit begins to read, which the state must be watching. Its answer means nothing once ctx has
// ended.
func Judge(ctx context.Context, s *state.State, p, current *policy.Policy) []string {
	awaited := p
	if p.Team != "" { // Nothing is watched for a team's edit, so it is judged by what is held.
		awaited = current
	}
	if !s.Nodes.Await(ctx, func() bool { return s.Nodes.Serves(awaited) && s.Nodes.Serves(current) }) {
		return nil
	}
	s.AwaitSources(ctx, current)
	// A failure to read Karpenter's pools is waited out, if Karpenter has any node.
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		_, err := s.Pools.Await(ctx)
		return err == nil || !hasKarpenterNode(s.Nodes), nil
	})
	c, watched := replicaCluster(ctx, s, nil)
	reasons := Compare(ctx, p, current, c).ToConfirm
	if watched.unread.Load() {
		return append(reasons, Unfinished(current, p.Hash).ToConfirm...)
	}
	return reasons
}

func hasKarpenterNode(nodes forecast.Nodes) bool {
	for node := range forecast.All(nodes) {
		if node.Labels[taint.KarpenterPoolLabel] != "" {
			return true
		}
	}
	return false
}

// lacking finds the rules that need a chart value which is off. A rule that is in force already gets only a warning.
func lacking(ctx context.Context, s *state.State, p, current *policy.Policy) (refusals, warnings []string) {
	isOff := map[string]func(context.Context) bool{
		policy.RightToAwait: s.Workloads.MayNotAwait, policy.RightToDrain: s.Workloads.MayNotDrain,
		policy.RightToRestrict: func(ctx context.Context) bool {
			return admissionpolicy.NotEnforced(ctx, s.Cluster, p)
		},
	}
	checked := sets.New[policy.Right]()
	for _, rule := range p.Rules.All {
		for _, right := range rule.Rights {
			if checked.Has(right) {
				continue
			}
			checked.Insert(right)
			if !isOff[right.Value](ctx) {
				continue
			}
			const format = "%s in rule %q needs the chart value %s: true"
			needs := func(r *policy.Rule) bool { return slices.Contains(r.Rights, right) }
			if added := sets.New(p.Using(needs)...).Delete(current.Using(needs)...); added.Len() > 0 {
				refusals = append(refusals, fmt.Sprintf(format, right.Use, sets.List(added)[0], right.Value))
			} else {
				warnings = append(warnings, fmt.Sprintf(format, right.Use, rule.Clause.Name, right.Value))
			}
		}
	}
	return refusals, warnings
}

// workloadWarnings reads only the nodes that change, and the pods that would be evicted. With the chart value
// rbac.preview off the replicas may not read workloads, so failing to is no surprise.
func (r *Report) workloadWarnings(ctx context.Context) (lines []string) {
	if len(r.Nodes) == 0 || ctx.Err() != nil {
		return nil
	}
	changing, evicting := scope{Nodes: r.Edited.Nodes}, scope{Nodes: r.Edited.Nodes}
	for _, n := range r.Nodes {
		changing.names = append(changing.names, n.Name)
		_, evictions := r.course(n.Name)
		if slices.ContainsFunc(evictions, func(e eviction) bool { return e.state == planner.Due }) {
			evicting.names = append(evicting.names, n.Name)
		}
	}
	daemonSets, err := shutOut(ctx, r.Edited.Objects, members(changing, r.course))
	broken, stopping, budgetsErr := readBudgets(ctx, r.Edited.Objects, evicting, r.course)
	for _, b := range append(broken, stopping...) {
		lines = append(lines, b.String())
	}
	for _, d := range daemonSets {
		lines = append(lines, d.String())
	}
	if cmp.Or(budgetsErr, err) != nil && len(r.Evictions()) > 0 {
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

// replicaCluster is the cluster as a replica holds it. The leader reports it if the pools cannot be read.
func replicaCluster(ctx context.Context, s *state.State, own *corev1.PodSpec) (Cluster, *unreadTracker) {
	c := ClusterOf(ctx, s, own)
	c.Objects, c.PoolsUnread = Live{Cluster: s.Cluster, Cached: true}, nil
	tracker := track(&c, nil)
	return c, tracker
}
