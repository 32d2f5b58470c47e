// Package state wires up what is planned from: the policy in force, the nodes and
// the sources. "serve" and the commands use it alike, so they see a cluster the same way.
package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/cluster/nodecache"
	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// SourceWait bounds the wait for sources. Those that have not answered by then freeze their rules.
const SourceWait = 30 * time.Second

// State is a cluster as it is held in memory.
type State struct {
	Cluster   kube.Cluster
	Log       *slog.Logger
	Policies  *revisions.Store
	Nodes     *nodecache.Cache
	Sources   *watches.Sources
	Workloads *watches.Workloads
	Pools     *watches.Pools
	// Changes gathers the nodes whose plans may be out of date.
	Changes *Changes
	// PolicyChanged, if it is set before the policy is followed, is told of each change.
	PolicyChanged func()
	// Subject is for a command.
	Subject Subject

	// using keeps the watches from being set for an older policy after a newer one.
	using   sync.Mutex
	reading sync.Once
	// gate is made when it is first needed under a policy.
	gate atomic.Pointer[gateTable]
}

// New returns a State that holds nothing yet. Its watches end with ctx.
func New(ctx context.Context, cluster kube.Cluster, log *slog.Logger) *State {
	s := &State{Cluster: cluster, Log: log, Changes: newChanges()}
	s.Nodes = nodecache.New(cluster.CoreV1().Nodes(), s.Changes.Add, kube.LogFailures(log, "cannot watch nodes"))
	s.Sources = watches.NewSources(ctx, watches.SourcesIn(cluster), log, s.sourceChanged)
	s.Workloads = watches.NewWorkloads(ctx, cluster, s.Changes.Add)
	s.Pools = watches.NewPools(ctx, cluster.Config, s.Changes.AddAll)
	s.Policies = revisions.NewStore(revisions.Options{
		Cluster: cluster, Log: log, Changed: s.policyChanged, Stamps: s.Nodes.Stamps,
	})
	return s
}

func (s *State) policyChanged() {
	s.Watch()
	s.Changes.AddAll()
	if s.PolicyChanged != nil {
		s.PolicyChanged()
	}
}

// Watch has all followed that the policy in force reads, and that an edit reads while a replica is dealing with it.
func (s *State) Watch() {
	s.using.Lock()
	defer s.using.Unlock()
	policies := []*policy.Policy{s.Policy(), cmp.Or(s.Policies.Candidate(), policy.None())}
	s.Sources.Use(policies...)
	s.Workloads.Use(policies...)
	s.Pools.Refresh()
	s.Nodes.Use(policies...)
}

// Policy returns the policy in force, with those of its teams. It is never nil.
func (s *State) Policy() *policy.Policy { return s.Policies.Policy().For(s.Subject.Scope) }

// World returns what planning needs now, besides the policy and the node.
func (s *State) World() planner.World {
	return planner.World{
		Now: time.Now(), Sources: s.Sources, Workloads: s.Workloads,
		Pools: s.Pools, Gate: s, LostRevisions: s.Policies.LostRevisions(),
	}
}

// ReadSources waits, up to SourceWait, for the sources and workloads of policies, which need not be in force.
func (s *State) ReadSources(ctx context.Context, policies ...*policy.Policy) {
	s.Sources.Use(policies...)
	s.Workloads.Use(policies...)
	s.Pools.Refresh()
	s.AwaitSources(ctx, policy.None())
}

// AwaitSources waits, up to SourceWait, until all that is being watched has answered or failed.
// It passes over what the known policy reads.
func (s *State) AwaitSources(ctx context.Context, known *policy.Policy) {
	ctx, cancel := context.WithTimeout(ctx, SourceWait)
	defer cancel()
	s.Sources.Await(ctx, known)
	s.Workloads.Await(ctx, known)
	_, _ = s.Pools.Await(ctx) // Whoever needs the pools learns of a failure then.
}

// ReadNodes waits for all that the policies read of the nodes, and follows them until ctx ends.
// It is for a command.
func (s *State) ReadNodes(ctx context.Context, policies ...*policy.Policy) error {
	s.Nodes.Use(policies...)
	s.reading.Do(func() { go s.Nodes.Run(ctx) })
	var err error
	s.Nodes.Await(ctx, func() bool {
		err = s.Nodes.Err()
		failed := err != nil && !errors.Is(err, kube.ErrUnread) && !apierrors.IsResourceExpired(err)
		return failed || s.Nodes.Serves(policies[0])
	})
	// Somebody who may list nodes but not watch them has all that is needed.
	if !s.Nodes.Serves(policies[0]) {
		return cmp.Or(ctx.Err(), fmt.Errorf("reading nodes: %w", err))
	}
	s.Policies.AssumeCurrent()
	return nil
}

// sourceChanged turns news of a source into the nodes that it concerns.
func (s *State) sourceChanged(source policy.Source, target string) {
	if target == "" || source.NodeNameFrom != "" {
		s.Changes.Add(target)
		return
	}
	for _, name := range s.Nodes.WithProviderID(target) {
		s.Changes.Add(name)
	}
}

type gateTable struct {
	policyID string
	table    func() *admissionpolicy.Table
}

// Table returns the policy in force as the gate and the birth policy test it. It does not say where the gate gives way.
func (s *State) Table() *admissionpolicy.Table {
	p, known := s.Policy(), s.gate.Load()
	if known == nil || known.policyID != p.ID {
		known = &gateTable{
			p.ID, sync.OnceValue(func() *admissionpolicy.Table {
				return admissionpolicy.NewTable(p, &corev1.PodSpec{})
			}),
		}
		s.gate.Store(known)
	}
	return known.table()
}

// Widens implements [planner.Gate].
func (s *State) Widens(name string, set labels.Set) bool { return s.Table().Widens(name, set) }
