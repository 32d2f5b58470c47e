package checkup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	// catchUp is how long replicas get to take up an edit that was made just now.
	catchUp = 2 * time.Second
	// staleAfter is many times the period at which a replica confirms its policy.
	staleAfter = 30 * time.Second
)

// ReplicasWorld waits for the sources of the policy in force, and returns the world as the replicas
// have it. They do the work, so a source that they cannot read is unreadable, whatever the caller may read.
func ReplicasWorld(ctx context.Context, s *state.State) (func() planner.World, Hidden) {
	s.ReadSources(ctx, s.Policy())
	var view replicas.View
	if needs := s.Policy().Needs; len(s.Policy().Sources())+len(needs.DaemonSets) > 0 || needs.CSINodes || needs.Drain {
		view = askReplicas(ctx, s, func() {})
	}
	return func() planner.World { return view.Limit(s.World()) }, hiddenIn(s, view)
}

// askReplicas returns what the replicas hold. For a caller who may not ask them,
// it has the sources that the leader last said it cannot read.
// It may load the state anew, and first calls awaitOthers, which returns once nobody else uses the state.
func askReplicas(ctx context.Context, s *state.State, awaitOthers func()) (view replicas.View) {
	cluster, ready, id := s.Cluster, 0, s.Policy().ID
	if deployment, err := replicas.Deployment(ctx, cluster); err == nil {
		ready = int(deployment.Status.ReadyReplicas)
	}
	behind := func(r replicas.State) bool { return r.ID() != id || r.Reading }
	// Running out of time is an answer too: the view then shows who is behind.
	_ = wait.PollUntilContextTimeout(ctx, catchUp/8, catchUp, true, func(context.Context) (bool, error) {
		view = replicas.Ask(ctx, cluster, ready)
		report := s.Report()
		awaitsReport := id != "" && (report == nil || report.Reading)
		if apierrors.IsForbidden(view.Err) && awaitsReport {
			awaitOthers()
			return false, s.Load(ctx) // The leader's report has to do, once there is one.
		}
		return !slices.ContainsFunc(view.States, behind), nil
	})
	if report := s.Report(); report != nil && len(view.States) == 0 {
		view.Failures, view.Workloads = report.Sources, report.Workloads
	}
	return view
}

func (c *checker) checkReplicas(p *policy.Policy, view replicas.View, report *replicas.Report) {
	c.Replicas = append([]replicas.State{}, view.States...)
	remedy := "check that the pods can reach the API server, " +
		"which a NetworkPolicy may prevent, then read their logs: " +
		c.logs()
	for _, r := range view.States {
		who, since := "replica "+r.Name, duration.HumanDuration(r.Staleness())
		if r.Node != "" {
			who += " on node " + r.Node
		}
		switch {
		case r.Policy != c.Policy:
			c.problem(fmt.Sprintf("%s enforces policy %q, not %q; it last confirmed its policy %s ago",
				who, r.Policy, c.Policy, since),
				remedy)
		case r.ID() != p.ID:
			c.problem(who+" does not have the latest policy of every team", remedy)
		case r.Staleness() > staleAfter:
			c.problem(fmt.Sprintf("%s has not confirmed its policy for %s, and would miss an edit", who, since), remedy)
		}
	}
	if apierrors.IsForbidden(view.Err) {
		c.warnf("you may not ask the replicas which policy they hold; " +
			"that takes the right to create ConfigMaps in their namespace")
		if report == nil && c.Policy != "" {
			c.symptom(fmt.Sprintf("no replica has reported on policy %q", c.Policy),
				"if it was edited just now, try again; otherwise "+remedy)
		}
	}
}

// checkLeader reports whether there may be one. It must be certain unless a replica has just answered.
func (c *checker) checkLeader(ctx context.Context, certain bool) bool {
	switch err := replicas.AwaitLeader(ctx, c.cluster, certain); {
	case errors.Is(err, replicas.ErrNoLeader):
		c.symptom("no replica is leader, so no node is backfilled, and no wait, timed taint or release ends",
			"a running replica takes over within 20 seconds; if none does, delete the Lease: "+
				c.kubectl("delete lease "+names.App))
		return false
	case err != nil:
		c.problem("it is not known whether a replica is leader: "+err.Error(),
			"check that you have both roles named taintkeeper-viewer")
	}
	return true
}

func (c *checker) checkDeployment(ctx context.Context, o impact.Outlook, view replicas.View) {
	deployment, err := replicas.Deployment(ctx, c.cluster)
	if err != nil {
		c.warnf("the number of replicas was not checked: %v", err)
	}
	// Where no controller runs the Deployment, its status says nothing of the replicas.
	observed := deployment != nil && deployment.Status.ObservedGeneration > 0
	if missing := pods.MissingTolerations(o.Own, forecast.All(c.nodes)); missing != "" {
		const problem = "no node can take a new taintkeeper pod, because of taints that the pods do not tolerate"
		if remedy := "add this toleration to the chart's values, and upgrade: " + missing; observed {
			c.problem(problem, remedy)
		} else {
			c.warnf("%s; %s", problem, remedy)
		}
	} else if lines := o.Placement(); lines != nil {
		c.warnf("%s", strings.Join(lines, " "))
	}
	if observed {
		c.checkPods(ctx, deployment, view)
	}
}

func (c *checker) checkPods(ctx context.Context, deployment *appsv1.Deployment, view replicas.View) {
	ready, wanted := int(deployment.Status.ReadyReplicas), int(*deployment.Spec.Replicas)
	describe := "see why with " + c.kubectl("describe pods -l "+names.PodSelector)
	if ready < wanted {
		c.symptom(fmt.Sprintf("only %d of %d replicas are ready", ready, wanted), describe)
	} else if slices.ContainsFunc(deployment.Status.Conditions, stuck) {
		c.problem("the Deployment's rollout is stuck, and old replicas are still serving", describe)
	}
	if answered := len(view.States); answered > 0 && answered < ready {
		c.warnf("only %d of the %d ready replicas answered through the Service", answered, ready)
	}

	pods, err := c.cluster.CoreV1().Pods(c.cluster.Namespace).List(ctx,
		metav1.ListOptions{LabelSelector: names.PodSelector})
	if err != nil {
		c.warnf("where the replicas run was not checked: %v", err)
		return
	}
	hosts, placed := sets.New[string](), 0
	for _, pod := range pods.Items {
		if pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
			hosts.Insert(pod.Spec.NodeName)
			placed++
		}
	}
	if placed > 1 && hosts.Len() == 1 {
		c.warnf("all replicas are on node %s, so its failure would be an outage; to spread them: %s",
			sets.List(hosts)[0], c.kubectl("rollout restart deployment "+names.App))
	}
}

func stuck(c appsv1.DeploymentCondition) bool {
	return c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse
}
