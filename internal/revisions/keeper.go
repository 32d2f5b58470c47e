package revisions

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// teamWorkers is how many teams are checked at once. The main policy has a worker of its own.
	teamWorkers = 4
	// Each edit has every node planned anew. So past a burst, one team's edits are taken up only every editGap.
	editBurst = 30
	editGap   = 2 * time.Second
	// maxVersions bounds how many versions of the main ConfigMap wait their turn.
	maxVersions = 16
)

// KeeperOptions connects a Keeper to the rest of a replica.
type KeeperOptions struct {
	// Judge says why an edit must be confirmed. Its answer means nothing once ctx has ended.
	Judge func(ctx context.Context, edited, current *policy.Policy) []string
	// CandidateChanged is called when the Store's Candidate has.
	CandidateChanged func()
	// Nodes waits for the nodes, for a limited time.
	Nodes func(context.Context) iter.Seq[*corev1.Node]
}

// Keeper checks each scope's ConfigMap, and keeps its record and the status ConfigMap stored.
// Every replica has one, so an edit needs no leader.
type Keeper struct {
	KeeperOptions
	store                *Store
	mainQueue, teamQueue workqueue.TypedRateLimitingInterface[string]
	// unsaid is raised when the status may no longer say what it should.
	unsaid kube.Signal
	report atomic.Pointer[string]

	mu     sync.Mutex
	scopes map[string]*scopeCheck
}

// scopeCheck is how far one scope has been checked. The Keeper's mutex guards it.
type scopeCheck struct {
	// versions holds the main ConfigMap's versions in order, from the one that is being dealt with.
	// A confirmed edit or a pause then counts even if another edit follows at once.
	versions []*corev1.ConfigMap
	authors  authors
	edits    *rate.Limiter
	// counted is the resourceVersion that edits last counted.
	counted uint64
	// interrupt gives up on the edit that is being judged.
	interrupt context.CancelFunc
	// problem is why the ConfigMap is not in force, once it has been checked.
	problem error
	checked bool
}

// NewKeeper returns a Keeper that does nothing until it is run. It must be called before the Store is followed.
func NewKeeper(store *Store, o KeeperOptions) *Keeper {
	newQueue := func() workqueue.TypedRateLimitingInterface[string] {
		return workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](200*time.Millisecond, 4*time.Second))
	}
	store.keeper = &Keeper{
		KeeperOptions: o, store: store, mainQueue: newQueue(), teamQueue: newQueue(),
		unsaid: kube.NewSignal(), scopes: map[string]*scopeCheck{},
	}
	store.keeper.report.Store(new(""))
	return store.keeper
}

// Run returns when ctx ends. configMaps is every namespace's ConfigMaps, of which it watches only the metadata:
// anybody who has a namespace can make one that has the name of a policy.
func (k *Keeper) Run(ctx context.Context, configMaps kube.Collection[*metav1.PartialObjectMetadataList]) {
	var group sync.WaitGroup
	defer group.Wait()
	defer k.mainQueue.ShutDown()
	defer k.teamQueue.ShutDown()
	if !k.store.AwaitSynced(ctx) {
		return
	}
	k.recallFromLedgers(ctx)
	group.Go(func() { k.keepStatus(ctx) })
	failed := kube.LogFailures(k.store.Log, "cannot check or store a policy; retrying")
	for _, queue := range append(slices.Repeat([]workqueue.TypedRateLimitingInterface[string]{k.teamQueue},
		teamWorkers), k.mainQueue) {
		group.Go(func() { k.work(ctx, queue, failed) })
	}
	kube.NewCache((*metav1.PartialObjectMetadata).GetNamespace, kube.CacheOptions[string]{
		Open: kube.Named(configMaps, names.PolicyConfigMap).Open, Changed: k.teamChanged,
		Failed: kube.LogFailures(k.store.Log, "cannot watch the teams' ConfigMaps; their edits wait"),
	}).Run(ctx)
}

// AwaitChecked waits until the main ConfigMap has been checked, and that of each team whose record is lost.
func (k *Keeper) AwaitChecked(ctx context.Context) {
	k.store.news.Await(ctx, func() bool {
		return !slices.ContainsFunc(append(k.store.Policy().LostTeams(), Main), func(scope string) (unchecked bool) {
			k.with(scope, func(p *scopeCheck) { unchecked = !p.checked })
			return unchecked
		})
	})
}

// Record is told of each audit record, to learn who made an edit.
func (k *Keeper) Record(r audit.Record) {
	if r.Decision == audit.PolicyChanged && r.Object != "" && !r.DryRun {
		k.with(r.Team, func(p *scopeCheck) { p.authors.admit(r) })
	}
}

func (k *Keeper) with(scope string, use func(*scopeCheck)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.scopes[scope] == nil {
		k.scopes[scope] = &scopeCheck{edits: rate.NewLimiter(rate.Every(editGap), editBurst), interrupt: func() {}}
	}
	use(k.scopes[scope])
}

// enqueue has a scope checked from the start.
func (k *Keeper) enqueue(scope string) {
	k.with(scope, func(p *scopeCheck) { p.interrupt() })
	if scope == Main {
		k.mainQueue.Add(scope)
	} else {
		k.teamQueue.Add(scope)
	}
}

func (k *Keeper) mainChanged(configMap *corev1.ConfigMap) {
	k.with(Main, func(p *scopeCheck) {
		p.versions = append(p.versions[max(len(p.versions)-maxVersions, 0):], configMap)
	})
	k.enqueue(Main)
}

func (k *Keeper) teamChanged(old, now *string) {
	namespace := cmp.Or(old, now)
	for name, grant := range k.store.Policy().Teams {
		if namespace == nil || *namespace == grant.Namespace {
			k.enqueue(name)
		}
	}
}

// storeChanged has each scope checked whose records or grant have changed.
func (k *Keeper) storeChanged(was, is *snapshot) {
	k.unsaid.Raise()
	mainBecameKnown := was.whole.ID == "" && is.whole.ID != ""
	for scope := range sets.KeySet(is.stored).Union(sets.KeySet(is.held)).Union(sets.KeySet(was.held)) {
		sameGrant := was.whole.Teams[scope].Same(is.whole.Teams[scope])
		if mainBecameKnown || !sameGrant || !slices.Equal(was.stored[scope], is.stored[scope]) {
			k.enqueue(scope)
		}
	}
}

func (k *Keeper) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string], failed func(error)) {
	for scope, ended := queue.Get(); !ended; scope, ended = queue.Get() {
		if err := k.check(ctx, scope); err == nil || ctx.Err() != nil {
			queue.Forget(scope)
		} else {
			failed(err)
			queue.AddRateLimited(scope)
		}
		queue.Done(scope)
	}
}
