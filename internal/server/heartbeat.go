package server

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
)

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
			return replicas.Probe{Webhook: webhook, Result: replicas.Failed, Detail: "a replica's dry run got no answer from it"}
		default:
			return replicas.Probe{Webhook: webhook, Result: replicas.Skipped, Detail: "a replica's dry run failed for another reason: " + string(apierrors.ReasonForError(err))}
		}
	}
	return []replicas.Probe{try("mutating", backfill.Reach), try("validating", backfill.ReachLock)}
}
