// Package revisions says which policy is in force in each scope: the main one, and each team's.
//
// A replica's [Keeper] checks each edit of a scope's ConfigMap, and stores what it decides as a record: a
// ControllerRevision in taintkeeper's namespace, which replaces the one before. A record holds the policy in force, its
// history, a pause and any edit that needs confirming. Replicas and commands alike go by the records, through a
// [Store], so they agree.
package revisions

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Main is the scope of the main policy. Any other scope is a team's name.
const Main = ""

// confirmPeriod is how often a Store makes sure that it is not behind.
const confirmPeriod = 5 * time.Second

// Options connects a Store to the rest of the process.
type Options struct {
	Cluster kube.Cluster
	Log     *slog.Logger
	// Changed is called when some node's plan may have changed.
	Changed func()
	// Stamps returns the revisions of the main policy that the nodes' ledgers name, and the latest one of a team's.
	Stamps func() (revisions sets.Set[uint64], joined uint64)
}

// Store holds the policy in force. Readers take no lock.
type Store struct {
	Options
	records *kube.Cache[*record]
	// configMap is the main policy's. oldHistory is only from an earlier release.
	configMap, status, oldHistory *kube.Cache[*corev1.ConfigMap]

	current atomic.Pointer[snapshot]
	writing sync.Mutex
	news    kube.Notifier
	// keeper is nil in a command. candidate is the main policy's edit that it is dealing with.
	keeper    *Keeper
	candidate atomic.Pointer[policy.Policy]
}

// NewStore returns a Store with no policy in force.
func NewStore(o Options) *Store {
	s := &Store{Options: o}
	s.current.Store(&snapshot{whole: policy.None()})
	failed := kube.LogFailures(o.Log, "cannot watch the policy; the last one stays in force")
	s.records = kube.NewCache(recordOf, kube.CacheOptions[*record]{
		Open:   kube.Select(s.objects(), metav1.ListOptions{}).Open,
		Period: confirmPeriod, Changed: s.recordsChanged, Failed: failed,
	})
	follow := func(name string, period time.Duration, changed func()) *kube.Cache[*corev1.ConfigMap] {
		return kube.NewCache(kube.Whole[corev1.ConfigMap], kube.CacheOptions[*corev1.ConfigMap]{
			Open:   kube.Named(o.Cluster.ConfigMaps(), name).Open,
			Period: period, Failed: failed,
			Changed: func(_, _ **corev1.ConfigMap) { changed() },
		})
	}
	refresh := func() { s.update(func(*snapshot) {}) }
	s.status, s.oldHistory = follow(names.StatusConfigMap, 0, refresh), follow(names.HistoryConfigMap, 0, refresh)
	s.configMap = follow(names.PolicyConfigMap, confirmPeriod, func() {
		refresh()
		if s.keeper != nil {
			s.keeper.mainChanged(s.configMap.Any())
		}
	})
	return s
}

func (s *Store) objects() appsv1client.ControllerRevisionInterface {
	return s.Cluster.AppsV1().ControllerRevisions(s.Cluster.Namespace)
}

// Load reads everything once.
func (s *Store) Load(ctx context.Context) error {
	var group errgroup.Group
	for _, load := range []func(context.Context) error{
		s.records.Load, s.configMap.Load, s.status.Load, s.oldHistory.Load,
	} {
		group.Go(func() error { return load(ctx) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("reading the policy in namespace %s: %w", s.Cluster.Namespace, err)
	}
	return nil
}

// Follow keeps the Store up to date until ctx ends.
func (s *Store) Follow(ctx context.Context) {
	var group wait.Group
	defer group.Wait()
	for _, run := range []func(context.Context){s.records.Run, s.configMap.Run, s.status.Run, s.oldHistory.Run} {
		group.StartWithContext(ctx, run)
	}
	if s.AwaitSynced(ctx) {
		wait.UntilWithContext(ctx, s.compareWithLedgers, confirmPeriod)
	}
}

// AwaitSynced waits until everything has been read, and reports whether it was before ctx ended.
func (s *Store) AwaitSynced(ctx context.Context) bool {
	return s.news.Await(ctx, func() bool { return s.current.Load().held != nil })
}

// compareWithLedgers finds the ledgers that name a later policy than the Store has. If a new
// list does not bring that policy, it is from a history that this cluster does not have.
func (s *Store) compareWithLedgers(ctx context.Context) {
	asked, now := time.Now(), s.current.Load()
	revisions, joined := s.Stamps()
	if joined > now.whole.TeamsSyncedTo || !sets.New(now.lostRevisions...).HasAll(now.laterOf(revisions)...) {
		s.records.Relist()
		s.news.Await(ctx, func() bool { return !s.current.Load().listed.Before(asked) })
	}
	// During an upgrade, a replica of an earlier release may already have put the candidate in force.
	if ctx.Err() == nil && s.Candidate() == nil {
		s.assumeCurrent(revisions, joined)
	}
}

// AssumeCurrent is for a command that has just read the policy and then the nodes.
func (s *Store) AssumeCurrent() { s.assumeCurrent(s.Stamps()) }

func (s *Store) assumeCurrent(revisions sets.Set[uint64], joined uint64) {
	s.update(func(next *snapshot) { next.lostRevisions, next.lostJoined = next.laterOf(revisions), joined })
}

// IsCurrent asks the API server whether a policy that has been in force takes in every record so far.
func (s *Store) IsCurrent(ctx context.Context, p *policy.Policy) (bool, error) {
	records, err := s.Cluster.MetadataOf(kube.ControllerRevisions).Namespace(s.Cluster.Namespace).List(ctx,
		metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(records.Items, func(r metav1.PartialObjectMetadata) bool {
			return kube.Revision(&r) > p.TeamsSyncedTo
		}),
		nil
}

// Policy returns the main policy in force, with those of its teams. It is [policy.None] if there is none.
func (s *Store) Policy() *policy.Policy { return s.current.Load().whole }

// Candidate returns the main policy's edit while a replica is dealing with it, and otherwise nil.
func (s *Store) Candidate() *policy.Policy { return s.candidate.Load() }

// Files returns the text of a scope's policy in force, or nil.
func (s *Store) Files(scope string) map[string][]byte { return s.current.Load().held[scope].files }

// ConfigMap returns a scope's ConfigMap, or nil if there is none.
// The main one is as it was last read, and must not be changed.
func (s *Store) ConfigMap(ctx context.Context, scope string) (*corev1.ConfigMap, error) {
	if scope == Main {
		return s.configMap.Any(), nil
	}
	return s.readConfigMap(ctx, s.Policy().For(scope))
}

// Home returns the namespace of the ConfigMap that has a policy's own text.
func (s *Store) Home(p *policy.Policy) string {
	if grant := p.Teams[p.Team]; grant != nil {
		return grant.Namespace
	}
	return s.Cluster.Namespace
}

func (s *Store) readConfigMap(ctx context.Context, p *policy.Policy) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	configMap, err := s.Cluster.CoreV1().ConfigMaps(s.Home(p)).Get(ctx, names.PolicyConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", s.Home(p), names.PolicyConfigMap, err)
	}
	return configMap, nil
}

// Problem says why a scope's ConfigMap, which may be nil, is not in force, or returns nil if it is.
func (s *Store) Problem(scope string, configMap *corev1.ConfigMap) error {
	now := s.current.Load()
	_, problem := now.held[scope].examine(now.whole.For(scope), configMap)
	return problem
}

// Staleness is the time since the API server last agreed with what the Store holds.
func (s *Store) Staleness() time.Duration {
	return time.Since(times.Earliest(s.records.Confirmed(), s.configMap.Confirmed()))
}

// LostRevisions is for [planner.World].
func (s *Store) LostRevisions() []uint64 { return s.current.Load().lostRevisions }

// Paused reports whether "taintkeeper pause" is in force, as opposed to a pause in the policy's own text.
func (s *Store) Paused() bool { return s.current.Load().paused }

// StaysPaused reports whether there would be a pause, were the ConfigMap's annotation gone.
func (s *Store) StaysPaused() bool { return s.current.Load().held[Main].Paused }

// Report returns the leader's report in the status ConfigMap, or "".
func (s *Store) Report() string { return cmp.Or(s.status.Any(), &corev1.ConfigMap{}).Data[keyReport] }
