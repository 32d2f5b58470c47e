package server

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/wait"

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
	kube.FollowOne(ctx, s.Cluster.AppsV1().Deployments(s.Cluster.Namespace), names.App, func(deployment *appsv1.Deployment) {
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
		if found, err := replicas.ConfigurationFaults(ctx, s.Cluster); err == nil { // The certs.Manager logs a failure to read them.
			faults.Store(&found)
		}
	}, period)
}
