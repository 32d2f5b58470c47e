package policystore

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

const (
	// confirmPeriod is how often the API server is asked for the ConfigMaps' versions. A watch cannot
	// show that it is alive: one that is cut off, or is ahead of a restored etcd, is as silent as one with no news.
	confirmPeriod = 5 * time.Second
	// watchLag is how long a watch gets to bring a version that the API server is known to have.
	watchLag = 500 * time.Millisecond
)

// Follow keeps the policy in force up to date until ctx ends.
func (s *Store) Follow(ctx context.Context, versions metadata.Interface) {
	failed := kube.LogFailures(s.Log, "cannot watch the policy; the last one stays in force")
	for ctx.Err() == nil {
		s.followWhileTrusted(ctx, versions, failed)
	}
}

// check is the API server's answer to which versions it has.
type check struct {
	asked time.Time
	// held and ledgerRevisions are from before it was asked.
	held            stored
	ledgerRevisions []uint64
	policy, status  uint64
}

// followWhileTrusted reads both ConfigMaps afresh, and returns when the watches are found to be wrong.
func (s *Store) followWhileTrusted(ctx context.Context, versions metadata.Interface, failed func(error)) {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	watch := func(name string) <-chan *corev1.ConfigMap {
		news := make(chan *corev1.ConfigMap)
		group.Go(func() {
			kube.FollowOne(ctx, s.Cluster.CoreV1().ConfigMaps(s.Cluster.Namespace), name, func(c *corev1.ConfigMap) { send(ctx, news, c) }, failed)
		})
		return news
	}
	policies, statuses, checks := watch(names.PolicyConfigMap), watch(names.StatusConfigMap), make(chan check)
	now := stored{receive(ctx, policies), receive(ctx, statuses)}
	if ctx.Err() != nil {
		return
	}
	s.adopt(now, nil)
	judge := judging{verdicts: make(chan *Verdict), group: &group, cancel: func() {}}
	group.Go(func() { s.keepChecking(ctx, versions, checks) })

	for {
		judge.follow(ctx, s.current.Load().decision, s.Judge)
		was := now
		var verdict *Verdict
		select {
		case <-ctx.Done():
			return
		case now.policy = <-policies:
		case now.status = <-statuses:
		case verdict = <-judge.verdicts:
		case c := <-checks:
			if !c.agreesWith(s.current.Load().decision) {
				return
			}
			s.confirm(c.asked, c.ledgerRevisions)
			continue
		}
		if was.wentBackTo(now) {
			return // The other ConfigMap is of the old history too.
		}
		s.adopt(now, verdict)
	}
}

func (c check) agreesWith(d decision) bool {
	// A watch may have brought a later version meanwhile, or a deletion.
	agrees := func(answer uint64, before, now *corev1.ConfigMap) bool {
		if wentBack(revisionOf(before), answer) {
			return false
		}
		moved := revisionOf(before) != revisionOf(now)
		if answer == 0 || now == nil {
			return moved || answer == revisionOf(now)
		}
		return answer <= revisionOf(now)
	}
	return agrees(c.policy, c.held.policy, d.policy) && agrees(c.status, c.held.status, d.status)
}

func (s *Store) keepChecking(ctx context.Context, versions metadata.Interface, checks chan<- check) {
	configMaps := versions.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(s.Cluster.Namespace)
	ask := func(name string) (uint64, error) {
		ctx, cancel := context.WithTimeout(ctx, confirmPeriod)
		defer cancel()
		object, err := configMaps.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		return kube.Revision(object), nil
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		c := check{asked: time.Now(), held: s.current.Load().stored, ledgerRevisions: s.LedgerRevisions()}
		var policyErr, statusErr error
		c.policy, policyErr = ask(names.PolicyConfigMap)
		c.status, statusErr = ask(names.StatusConfigMap)
		if policyErr != nil || statusErr != nil {
			return // Staleness grows, which is how this is reported.
		}
		if !c.agreesWith(s.current.Load().decision) {
			kube.Sleep(ctx, watchLag)
		}
		send(ctx, checks, c)
	}, confirmPeriod)
}

func send[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}

func receive[T any](ctx context.Context, from <-chan T) (value T) {
	select {
	case value = <-from:
	case <-ctx.Done():
	}
	return value
}
