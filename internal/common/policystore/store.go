// Package policystore decides which policy is in force: the one in the policy
// ConfigMap if that is valid and safe or confirmed, and otherwise the last good one,
// which it saves in the status ConfigMap.
package policystore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Options connects a Store to the rest of the process.
type Options struct {
	Cluster kube.Cluster
	Log     *slog.Logger
	// Changed is called when the policy in force, the candidate or the lost revisions have changed.
	Changed func()
	// Stored, if set, is told of each version of the policy ConfigMap, and with nil that there is none.
	Stored func(*corev1.ConfigMap)
	// WentBack is called when the cluster turns out to have been restored.
	WentBack func()
	// LedgerRevisions returns the revisions of the policy that the nodes' ledgers name.
	LedgerRevisions func() []uint64
	// Judge says why a candidate must be confirmed before it replaces the current policy. Only a replica has it.
	Judge func(ctx context.Context, candidate, current *policy.Policy) []string
}

// Store follows the two ConfigMaps. One goroutine changes it, and readers take no lock.
type Store struct {
	Options
	current atomic.Pointer[snapshot]
	report  atomic.Pointer[string]
	// unsaved is raised when the status may no longer say what it should.
	unsaved kube.Signal
}

type snapshot struct {
	decision
	synced bool
	// confirmed is when the API server last agreed with the decision, and savedSeen when the saved policy last changed.
	confirmed, savedSeen time.Time
	lost                 []uint64
}

// New returns a Store with no policy in force.
func New(o Options) *Store {
	s := &Store{Options: o, unsaved: kube.NewSignal()}
	s.current.Store(&snapshot{confirmed: time.Now()})
	s.report.Store(new(""))
	return s
}

// Policy returns the policy in force, which is [policy.None] if there has never been one.
func (s *Store) Policy() *policy.Policy { return s.current.Load().inForce() }

// Candidate returns the policy that is being judged, or nil.
func (s *Store) Candidate() *policy.Policy { return s.current.Load().unjudged() }

func (d decision) unjudged() *policy.Policy {
	if errors.Is(d.problem, ErrUnjudged) {
		return d.candidate.policy
	}
	return nil
}

// InForce returns the text of the policy in force, which is empty if there has never been one.
func (s *Store) InForce() Version {
	if good := s.current.Load().good; good != nil {
		return good.Version
	}
	return Version{}
}

// ConfigMap returns the policy ConfigMap as it was last read, or nil. It must not be changed.
func (s *Store) ConfigMap() *corev1.ConfigMap { return s.current.Load().policy }

// Problem says why the policy ConfigMap is not in force, or is nil if it is.
func (s *Store) Problem() error { return s.current.Load().problem }

// Synced reports whether both ConfigMaps have been looked for.
func (s *Store) Synced() bool { return s.current.Load().synced }

// Staleness is the time since the API server last agreed with what the Store holds.
func (s *Store) Staleness() time.Duration { return time.Since(s.current.Load().confirmed) }

// LostRevisions is for [planner.World].
func (s *Store) LostRevisions() []uint64 { return s.current.Load().lost }

// Load reads both ConfigMaps once.
func (s *Store) Load(ctx context.Context) error {
	get := func(name string) (*corev1.ConfigMap, error) {
		configMap, err := s.Cluster.CoreV1().ConfigMaps(s.Cluster.Namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", s.Cluster.Namespace, name, err)
		}
		return configMap, nil
	}
	var now stored
	var err error
	now.policy, err = get(names.PolicyConfigMap)
	if err != nil {
		return err
	}
	now.status, err = get(names.StatusConfigMap)
	if err != nil {
		return err
	}
	s.adopt(now, nil)
	return nil
}

// AssumeCurrent is for a command that has just read the policy and then the nodes.
func (s *Store) AssumeCurrent() { s.confirm(time.Now(), s.LedgerRevisions()) }

// adopt decides anew. verdict is nil unless one has just come.
func (s *Store) adopt(now stored, verdict *Verdict) {
	previous := s.current.Load()
	if s.Stored != nil && now.policy != previous.policy {
		s.Stored(now.policy)
	}
	next := *previous
	next.verdict = cmp.Or(verdict, next.verdict)
	next.decision, next.synced = decide(next.decision, now), true
	if !bytes.Equal(savedBytes(previous.status), savedBytes(now.status)) {
		next.savedSeen = time.Now()
	}
	s.current.Store(&next)
	s.unsaved.Raise()
	if previous.wentBackTo(now) {
		s.Log.Warn("the cluster's resourceVersions have gone back, as after a restore; reading everything again")
		s.WentBack()
	}
	judgesAnother := (next.unjudged() == nil) != (previous.unjudged() == nil) || !next.candidate.same(previous.candidate)
	if !next.good.same(previous.good) || judgesAnother {
		s.Changed()
	}
	s.logChanges(previous.decision, next.decision)
}

func (s *Store) logChanges(was, is decision) {
	p := is.inForce()
	if is.unjudged() != nil {
		is.problem = nil // It is not yet known whether there is one.
	} else {
		metrics.SetBool(metrics.PolicyValid, is.problem == nil)
	}
	metrics.SetBool(metrics.PolicyPaused, p.Paused)
	if p.Hash != was.inForce().Hash {
		s.Log.Info("policy in force", "policy", p.Hash, "rules", len(p.Names()), "paused", p.Paused)
	}
	if is.problem != nil && errorText(is.problem) != errorText(was.problem) {
		s.Log.Warn("the policy ConfigMap is not in force; the last good policy, if any, is", "error", errorText(is.problem))
		if is.policy != nil {
			metrics.PolicyReloadErrors.Inc()
		}
	}
	if is.savedProblem != nil && was.savedProblem == nil {
		s.Log.Error("the saved policy is of no use", "error", errorText(is.savedProblem))
	}
}

// confirm notes that at the given time the policy in force was the cluster's latest.
// A ledger that named a later revision before that is from a history that the cluster does not have.
func (s *Store) confirm(at time.Time, ledgerRevisions []uint64) {
	next := *s.current.Load()
	was := next.lost
	next.confirmed, next.lost = at, nil
	if good := next.good; good != nil {
		next.lost = slices.DeleteFunc(ledgerRevisions, func(revision uint64) bool { return revision <= good.Revision })
	}
	s.current.Store(&next)
	s.unsaved.Raise()
	if slices.ContainsFunc(next.lost, func(revision uint64) bool { return !slices.Contains(was, revision) }) {
		s.Changed()
	}
}

// Paused reports whether "taintkeeper pause" is in force, as opposed to a pause in the policy's own text.
func (s *Store) Paused() bool {
	good := s.current.Load().good
	return good != nil && good.paused
}

// SavedPaused reports whether a process that starts now would find a pause, were the ConfigMap's annotation gone.
func (s *Store) SavedPaused() bool { return wasPaused(decision{}, s.current.Load().stored) }
