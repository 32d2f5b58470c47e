// Package store decides which policy is in force: the one in the policy
// ConfigMap if that is valid, and otherwise the last good one, which it saves
// in the status ConfigMap.
package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/metrics"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// ErrMissing is the problem when there is no policy ConfigMap.
var ErrMissing = errors.New("there is no ConfigMap " + names.PolicyConfigMap)

// Store follows the two ConfigMaps.
type Store struct {
	cluster kube.Cluster
	log     *slog.Logger
	inForce atomic.Pointer[policy.Policy]
	// unsaved is raised when the status may no longer say what it should.
	unsaved kube.Signal

	mu          sync.Mutex
	subscribers []func(*policy.Policy)
	good        *version
	problem     error
	status      *corev1.ConfigMap
	report      string
	// These say which of the two ConfigMaps have been looked for.
	heardPolicy, heardStatus bool
}

// New returns a Store with no policy in force.
func New(cluster kube.Cluster, log *slog.Logger) *Store {
	s := &Store{cluster: cluster, log: log, unsaved: kube.NewSignal()}
	s.inForce.Store(policy.None())
	return s
}

// Policy returns the policy in force, which is [policy.None] if there has never been one.
func (s *Store) Policy() *policy.Policy { return s.inForce.Load() }

// Problem says why the policy ConfigMap is not in force, or is nil if it is.
func (s *Store) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// Synced reports whether both ConfigMaps have been looked for.
func (s *Store) Synced() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heardPolicy && s.heardStatus
}

// Subscribe calls changed with the policy in force, and then with each new one.
// It must not call back into the Store, except for Policy.
func (s *Store) Subscribe(changed func(*policy.Policy)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = append(s.subscribers, changed)
	changed(s.Policy())
}

// Load reads both ConfigMaps once.
func (s *Store) Load(ctx context.Context) error {
	for _, one := range []struct {
		name string
		use  func(*corev1.ConfigMap)
	}{{names.PolicyConfigMap, s.onPolicy}, {names.StatusConfigMap, s.onStatus}} {
		configMap, err := s.cluster.CoreV1().ConfigMaps(s.cluster.Namespace).Get(ctx, one.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			configMap = nil
		} else if err != nil {
			return fmt.Errorf("reading ConfigMap %s/%s: %w", s.cluster.Namespace, one.name, err)
		}
		one.use(configMap)
	}
	return nil
}

// Follow keeps the policy in force up to date until ctx ends.
func (s *Store) Follow(ctx context.Context) {
	configMaps := s.cluster.CoreV1().ConfigMaps(s.cluster.Namespace)
	failed := kube.LogFailures(s.log, "cannot watch the policy; the last one stays in force")
	var group sync.WaitGroup
	group.Go(func() { kube.FollowOne(ctx, configMaps, names.PolicyConfigMap, s.onPolicy, failed) })
	group.Go(func() { kube.FollowOne(ctx, configMaps, names.StatusConfigMap, s.onStatus, failed) })
	group.Wait()
}

func (s *Store) onPolicy(configMap *corev1.ConfigMap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.unsaved.Raise()
	s.heardPolicy = true

	problem := ErrMissing
	if configMap != nil {
		problem = s.adopt(policy.Files(configMap), kube.Revision(configMap))
	}
	if problem != nil && errorText(problem) != errorText(s.problem) {
		s.log.Warn("the policy ConfigMap is not in force; the last good policy, if any, is", "error", errorText(problem))
		if configMap != nil {
			metrics.PolicyReloadErrors.Inc()
		}
	}
	s.problem = problem
	metrics.SetBool(metrics.PolicyValid, problem == nil)
	s.fallBack()
}

func (s *Store) onStatus(status *corev1.ConfigMap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.unsaved.Raise()
	s.heardStatus, s.status = true, status
	s.fallBack()
}

// fallBack takes the saved policy while the ConfigMap is of no use, unless this
// process has seen a later one itself.
func (s *Store) fallBack() {
	if s.problem == nil {
		return
	}
	files, revision, err := unpack(s.status)
	if files != nil && (s.good == nil || revision > s.good.revision) {
		err = s.adopt(files, revision)
	}
	if err != nil {
		s.log.Error("the saved policy is of no use", "error", errorText(err))
	}
}

func (s *Store) adopt(files map[string][]byte, revision uint64) error {
	switch {
	case s.good.holds(files) && s.good.revision == revision:
		return nil
	case s.good.holds(files):
		s.good = s.good.at(revision)
	default:
		next, err := parse(files, revision)
		if err != nil {
			return err
		}
		s.good = next
		s.log.Info("policy in force", "policy", next.policy.Hash(), "rules", len(next.policy.Names()), "paused", next.policy.Paused())
	}
	s.inForce.Store(s.good.policy)
	metrics.SetBool(metrics.PolicyPaused, s.good.policy.Paused())
	for _, changed := range s.subscribers {
		changed(s.good.policy)
	}
	return nil
}
