package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/pods"
)

// replicaState is this replica's answer to "taintkeeper status". The chart sets the two variables.
func (s *server) replicaState() replicas.State {
	host, _ := os.Hostname() // The name is only for people to read.
	p, reading := s.Policy(), s.Sources.IsReading() || s.Workloads.IsReading()
	state := replicas.State{
		Name: cmp.Or(os.Getenv("POD_NAME"), fmt.Sprintf("%s/%d", host, os.Getpid())), Node: os.Getenv("NODE_NAME"),
		Policy: p.Hash, Paused: p.Paused, StalenessSeconds: int64(s.Policies.Staleness().Seconds()),
		Sources: replicas.SourceFailures(s.Sources.Failures()), Workloads: s.Workloads.FailureTexts(),
		Reading: reading,
	}
	if p.ID != p.Hash {
		state.Whole = p.ID
	}
	return state
}

// followDeployment learns how many replicas are wanted, and where they may run.
func (s *server) followDeployment(ctx context.Context) {
	kube.FollowOne(ctx, s.Cluster.AppsV1().Deployments(s.Cluster.Namespace),
		names.App, func(deployment *appsv1.Deployment) {
			s.pod.Store(pods.OwnIn(deployment))
			s.admissionPolicies.Wake.Raise()
			if deployment != nil {
				metrics.ReplicasWanted.Set(float64(*deployment.Spec.Replicas))
			}
		}, kube.LogFailures(s.Log, "cannot watch the Deployment; the chart's default tolerations are assumed"))
}

// checkConfigurations keeps what is wrong with the webhook configurations up to date, until ctx ends.
func (s *server) checkConfigurations(ctx context.Context, faults *atomic.Pointer[[]string]) {
	const period = 5 * time.Second
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, period)
		defer cancel()
		// The certs.Manager logs a failure to read them.
		if found, err := replicas.ConfigurationFaults(ctx, s.Cluster); err == nil {
			faults.Store(&found)
		}
	}, period)
}

// beat keeps the heartbeat until ctx ends. Every replica does, so that it goes on while none is leader.
func (s *server) beat(ctx context.Context) {
	failed := kube.LogFailures(s.Log, "cannot store the heartbeat, so the audit trail will show a gap")
	for wait := time.Second; kube.Sleep(ctx, wait); {
		bounded, cancel := context.WithTimeout(ctx, kube.PageTimeout)
		var err error
		wait, err = replicas.Beat(bounded, s.Cluster, s.probe, s.certs.ReplacePaths)
		cancel()
		if ctx.Err() == nil {
			failed(err)
		}
	}
}

// probe makes the dry runs that the replicas' own permissions allow.
func (s *server) probe(ctx context.Context) []replicas.Probe {
	nodes, node := s.Cluster.CoreV1().Nodes(), s.Nodes.Any()
	try := func(webhook string, reach func(context.Context, corev1client.NodeInterface, string) error) replicas.Probe {
		if node == "" {
			return replicas.WithNoNode(webhook)
		}
		switch err := reach(ctx, nodes, node); {
		case err == nil:
			return replicas.Probe{Webhook: webhook, Result: replicas.Reached}
		case errors.Is(err, backfill.ErrUnreachable):
			// The error itself may hold the lock's secret path, and viewers read this.
			return replicas.Probe{
				Webhook: webhook, Result: replicas.Failed, Detail: "a replica's dry run got no answer from it",
			}
		default:
			return replicas.Probe{
				Webhook: webhook, Result: replicas.Skipped,
				Detail: "a replica's dry run failed for another reason: " + string(apierrors.ReasonForError(err)),
			}
		}
	}
	return []replicas.Probe{try("mutating", backfill.Reach), try("validating", backfill.ReachLock)}
}
