package teams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/workqueue"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/archive"
	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
	"github.com/taintkeeper/taintkeeper/internal/common/policystore"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// workers is how many teams are checked at once.
	workers = 4
	// Each edit has every node planned anew. So past a burst, one team's edits are taken up only every editGap.
	editBurst = 30
	editGap   = 2 * time.Second
)

// Keeper checks the teams' ConfigMaps, and stores each edit that is valid, and safe or confirmed. Every replica has one.
type Keeper struct {
	store *Store
	// policy returns the whole policy in force.
	policy func() *policy.Policy
	// judge says why an edit must be confirmed, and refused is told when one must.
	judge   func(ctx context.Context, edited, current *policy.Policy) []string
	refused func()
	queue   workqueue.TypedRateLimitingInterface[string]
	again   kube.Signal

	mu sync.Mutex
	// versions holds, by namespace, the resourceVersion of the ConfigMap. It is nil before the first list.
	versions map[string]string
	teams    map[string]*progress
}

// progress is how far one team has been checked. The Keeper's mutex guards authors and refusal.
type progress struct {
	checked inputs
	edits   *rate.Limiter
	authors archive.Authors
	refusal *policystore.Verdict
}

// inputs is all that decides whether a team must be checked again.
type inputs struct {
	version       string
	grant, number uint64
}

// NewKeeper returns a Keeper that does nothing until it is run.
func NewKeeper(store *Store, whole func() *policy.Policy, judge func(ctx context.Context, edited, current *policy.Policy) []string, refused func()) *Keeper {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[string](200*time.Millisecond, 10*time.Second)
	return &Keeper{
		store: store, policy: whole, judge: judge, refused: refused, queue: workqueue.NewTypedRateLimitingQueue(retries),
		again: kube.NewSignal(), teams: map[string]*progress{},
	}
}

// Run returns when ctx ends.
func (k *Keeper) Run(ctx context.Context, client metadata.Interface) {
	var group sync.WaitGroup
	defer group.Wait()
	defer k.queue.ShutDown()
	configMaps := client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	to := versionMirror{k, kube.LogFailures(k.store.Log, "cannot watch the teams' ConfigMaps; their edits wait")}
	group.Go(func() {
		followAfresh(ctx, k.again, func(ctx context.Context) { kube.Follow(ctx, configMaps, Named, to) })
	})
	failed := kube.LogFailures(k.store.Log, "cannot check or store a team's policy; retrying")
	for range workers {
		group.Go(func() { k.work(ctx, failed) })
	}
	for k.store.news.Wait(ctx, time.Hour) {
		for team := range sets.KeySet(k.policy().Teams).Union(sets.KeySet(k.store.current.Load().teams)) {
			k.queue.Add(team)
		}
	}
}

// Review has every team looked at, as after an edit of the grants.
func (k *Keeper) Review() {
	k.store.news.Raise()
	k.mu.Lock()
	defer k.mu.Unlock()
	for team := range k.teams {
		k.queue.Add(team)
	}
}

// Relist makes the Keeper read the ConfigMaps' versions again.
func (k *Keeper) Relist() { k.again.Raise() }

// Record is told of each audit record, to learn who made an edit.
func (k *Keeper) Record(r audit.Record) {
	if r.Team == "" || r.Decision != audit.PolicyChanged || r.DryRun {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.progressOf(r.Team).authors.Admit(r)
}

// Refusals returns, by team, the verdicts on edits that need confirming.
func (k *Keeper) Refusals() map[string]*policystore.Verdict {
	k.mu.Lock()
	defer k.mu.Unlock()
	all := map[string]*policystore.Verdict{}
	for team, p := range k.teams {
		if p.refusal != nil {
			all[team] = p.refusal
		}
	}
	return all
}

// progressOf needs the mutex.
func (k *Keeper) progressOf(team string) *progress {
	if k.teams[team] == nil {
		k.teams[team] = &progress{edits: rate.NewLimiter(rate.Every(editGap), editBurst)}
	}
	return k.teams[team]
}

func (k *Keeper) work(ctx context.Context, failed func(error)) {
	for team, ended := k.queue.Get(); !ended; team, ended = k.queue.Get() {
		if err := k.check(ctx, team); err == nil || ctx.Err() != nil {
			k.queue.Forget(team)
		} else {
			failed(fmt.Errorf("team %s: %w", team, err))
			k.queue.AddRateLimited(team)
		}
		k.queue.Done(team)
	}
}

func (k *Keeper) check(ctx context.Context, team string) error {
	// The ConfigMap is read after the records, so it is never older than the last of them.
	h, current := k.store.current.Load().teams[team], k.policy().For(team)
	grant := current.Teams[team]
	if grant == nil {
		return k.forget(ctx, team, h, current.Revision)
	}
	k.mu.Lock()
	p, listed := k.progressOf(team), k.versions != nil
	now := inputs{k.versions[grant.Namespace], grant.Digest, h.number()}
	k.mu.Unlock()
	if now == p.checked || !listed || !k.store.Synced() {
		return nil
	}
	configMap, err := ReadConfigMap(ctx, k.store.Cluster, grant)
	if err != nil {
		return err
	}
	k.mu.Lock()
	p.authors.See(configMap)
	k.mu.Unlock()

	var problem error
	if files := filesOf(configMap); configMap != nil && policy.Hash(files) != current.Hash {
		if !p.edits.Allow() {
			k.queue.AddAfter(team, editGap)
			return nil
		}
		problem = k.objection(ctx, configMap, current)
		if problem == nil {
			err = k.accept(ctx, p, h, current, configMap)
		}
	} else if configMap == nil && h.inForce != nil {
		problem = policystore.ErrMissing
	}
	if err := cmp.Or(ctx.Err(), err, k.tidy(ctx, p, h, current.Seeing(configMap))); err != nil {
		return err
	}
	p.checked = now
	k.report(team, p, problem)
	return nil
}

// objection says why the ConfigMap may not replace the team's policy in force, or returns nil.
func (k *Keeper) objection(ctx context.Context, configMap *corev1.ConfigMap, current *policy.Policy) error {
	edited, err := current.Edited(policy.Files(configMap))
	if err != nil || current.Confirms(configMap, edited.Hash) || current.Undoes(edited.Hash, time.Now()) {
		return err
	}
	reasons := k.judge(ctx, edited, current)
	if len(reasons) == 0 {
		return ctx.Err()
	}
	return &policystore.Verdict{Policy: edited.Hash, Revision: kube.Revision(configMap), Reasons: reasons}
}

func (k *Keeper) report(team string, p *progress, problem error) {
	verdict, _ := errors.AsType[*policystore.Verdict](problem)
	k.mu.Lock()
	p.refusal = verdict
	k.mu.Unlock()
	metrics.SetBool(metrics.TeamPolicyValid.WithLabelValues(team), problem == nil)
	if problem != nil {
		k.store.Log.Warn("a team's ConfigMap is not in force; its last good policy, if any, is", "team", team, "error", plaintext.Clip(problem.Error(), 1000))
		k.refused()
	}
}
