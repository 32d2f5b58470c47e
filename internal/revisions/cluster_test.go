package revisions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

const own = "taintkeeper-system"

// cluster is an API server that counts resourceVersions, and the replicas that run against it.
type cluster struct {
	*fake.Clientset
	t       *testing.T
	version atomic.Int64
	// nodes is what a replica's node cache has. risky is what judging finds of any edit.
	nodes  atomic.Pointer[[]*corev1.Node]
	risky  atomic.Bool
	judged atomic.Int64
	// refuses is a verb that fails for ControllerRevisions.
	refuses atomic.Pointer[string]
	// silent drops every watch's events. behind is a resource that a cache cannot list.
	silent atomic.Bool
	behind atomic.Pointer[string]
}

// in runs a test in a bubble.
func in(t *testing.T, test func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{Clientset: fake.NewClientset(), t: t}
		c.version.Store(1000)
		c.nodes.Store(new([]*corev1.Node))
		c.risky.Store(true)
		c.PrependReactor("*", "*", c.react)
		c.PrependWatchReactor("*", func(a k8stesting.Action) (bool, watch.Interface, error) {
			w, err := c.Tracker().Watch(a.GetResource(), a.GetNamespace())
			selector := a.(k8stesting.WatchAction).GetWatchRestrictions().Fields //nolint:errcheck // It is a watch.
			return true, filtered(w, func(e watch.Event) (watch.Event, bool) {
				return e, selects(selector, e.Object) && !c.silent.Load()
			}), err
		})
		test(c)
	})
}

// filtered is watch.Filter, but ends when it is stopped even if nobody reads it.
func filtered(w watch.Interface, filter watch.FilterFunc) watch.Interface {
	events := make(chan watch.Event, 100)
	out := watch.NewProxyWatcher(events)
	go func() {
		defer w.Stop()
		for {
			select {
			case <-out.StopChan():
				return
			case e := <-w.ResultChan():
				if e, wanted := filter(e); wanted {
					events <- e
				}
			}
		}
	}()
	return out
}

func selects(selector fields.Selector, object runtime.Object) bool {
	o, _ := meta.Accessor(object)
	return selector.Matches(fields.Set{"metadata.name": o.GetName()})
}

func (c *cluster) react(a k8stesting.Action) (bool, runtime.Object, error) {
	if a.Matches(ptr.Deref(c.refuses.Load(), ""), "controllerrevisions") {
		return true, nil, errors.New("over quota")
	}
	if a.Matches("list", ptr.Deref(c.behind.Load(), "")) && a.(k8stesting.ListAction).GetListRestrictions().Labels.Empty() { //nolint:errcheck // It is a list.
		return true, nil, errors.New("not up yet")
	}
	if written, ok := a.(k8stesting.CreateAction); ok { // An update is one too.
		o, _ := meta.Accessor(written.GetObject())
		o.SetResourceVersion(fmt.Sprint(c.version.Add(1)))
	}
	_, object, err := k8stesting.ObjectReaction(c.Tracker())(a)
	if listed, ok := a.(k8stesting.ListAction); ok {
		items, _ := meta.ExtractList(object)
		_ = meta.SetList(object, slices.DeleteFunc(items, func(item runtime.Object) bool { return !selects(listed.GetListRestrictions().Fields, item) }))
		position, _ := meta.ListAccessor(object)
		position.SetResourceVersion(fmt.Sprint(c.version.Load()))
	}
	return true, object, err
}

// metadataOf is the ConfigMaps of every namespace, as a metadata client gives them.
type metadataOf struct{ *cluster }

func (m metadataOf) List(context.Context, metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	return &metav1.PartialObjectMetadataList{}, nil // After a list, every team is checked.
}

func (m metadataOf) Watch(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
	w, err := m.CoreV1().ConfigMaps("").Watch(ctx, o)
	return filtered(w, func(e watch.Event) (watch.Event, bool) {
		o, _ := meta.Accessor(e.Object)
		return watch.Event{Type: e.Type, Object: meta.AsPartialObjectMetadata(o)}, true
	}), err
}

func (c *cluster) newStore() *Store {
	return NewStore(Options{
		Cluster: kube.Cluster{Interface: c, Namespace: own}, Log: slog.New(slog.DiscardHandler), Changed: func() {},
		Stamps: func() (revisions sets.Set[uint64], joined uint64) {
			revisions = sets.New[uint64]()
			for _, node := range *c.nodes.Load() {
				stamp := ledger.Decode(node.Annotations).Stamp
				revisions, joined = revisions.Insert(stamp.Revision), max(joined, stamp.Joined)
			}
			return revisions, joined
		},
	})
}

type replica struct {
	*Store
	stop func()
}

func (c *cluster) start() replica {
	ctx, cancel := context.WithCancel(c.t.Context())
	s := c.newStore()
	k := NewKeeper(s, KeeperOptions{
		CandidateChanged: func() {},
		Nodes:            func(context.Context) iter.Seq[*corev1.Node] { return slices.Values(*c.nodes.Load()) },
		Judge: func(context.Context, *policy.Policy, *policy.Policy) []string {
			if c.judged.Add(1); c.risky.Load() {
				return []string{"it is risky"}
			}
			return nil
		},
	})
	var group sync.WaitGroup
	group.Go(func() { s.Follow(ctx) })
	group.Go(func() { k.Run(ctx, metadataOf{c}) })
	c.t.Cleanup(group.Wait)
	k.AwaitChecked(ctx)
	time.Sleep(time.Minute + 10*time.Second) // The fake loses what happens between a list and its watch, so each cache lists again.
	return replica{s, func() { cancel(); group.Wait() }}
}

// command returns what a command would read now.
func (c *cluster) command() *Store {
	s := c.newStore()
	require.NoError(c.t, s.Load(c.t.Context()))
	return s
}

func settle() { time.Sleep(2 * time.Second) }

// text is a scope's policy with one rule of this name, and is invalid if that is empty. The main one grants ml and web.
func text(scope, rule string) map[string]string {
	more, key := "", scope+"/a"
	if scope == Main {
		more, key = "teams: [{name: ml, namespace: ml, allNodes: true, keys: 'ml/*'}, {name: web, namespace: web, allNodes: true, keys: 'web/*'}], ", "a"
	}
	return map[string]string{"p.yaml": "{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, " + more + "rules: [{name: " + rule + ", allNodes: true, labels: {" + key + ": b}}]}"}
}

func hashOf(scope, rule string) string {
	return policy.Hash(policy.Text{Data: text(scope, rule)}.Files())
}

func configMapOf(scope, rule string, annotations ...string) *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap, Namespace: cmp.Or(scope, own)}, Data: text(scope, rule)}
	for pair := range slices.Chunk(annotations, 2) {
		metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, pair[0], pair[1])
	}
	return configMap
}

// store does not wait for the replicas.
func (c *cluster) store(configMap *corev1.ConfigMap) {
	_, err := c.CoreV1().ConfigMaps(configMap.Namespace).Update(c.t.Context(), configMap, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = c.CoreV1().ConfigMaps(configMap.Namespace).Create(c.t.Context(), configMap, metav1.CreateOptions{})
	}
	require.NoError(c.t, err)
}

func (c *cluster) write(scope, rule string, annotations ...string) {
	c.store(configMapOf(scope, rule, annotations...))
	settle()
}

func (c *cluster) confirm(scope, rule string) {
	c.write(scope, rule, names.Confirm, hashOf(scope, rule))
}

func (c *cluster) delete(namespace, name string) {
	require.NoError(c.t, c.CoreV1().ConfigMaps(cmp.Or(namespace, own)).Delete(c.t.Context(), name, metav1.DeleteOptions{}))
	settle()
}

func (c *cluster) records() []appsv1.ControllerRevision {
	list, err := c.AppsV1().ControllerRevisions(own).List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	return list.Items
}

func (c *cluster) deleteRecords() {
	for _, r := range c.records() {
		require.NoError(c.t, c.AppsV1().ControllerRevisions(own).Delete(c.t.Context(), r.Name, metav1.DeleteOptions{}))
	}
	settle()
}

// backUp returns what puts a scope's ConfigMap and all records back with their resourceVersions. No watch is told.
func (c *cluster) backUp(scope string) (restore func()) {
	records := c.records()
	configMap, err := c.CoreV1().ConfigMaps(cmp.Or(scope, own)).Get(c.t.Context(), names.PolicyConfigMap, metav1.GetOptions{})
	require.NoError(c.t, err)
	return func() {
		c.silent.Store(true)
		defer c.silent.Store(false)
		for _, r := range c.records() {
			require.NoError(c.t, c.Tracker().Delete(kube.ControllerRevisions, own, r.Name))
		}
		for _, r := range records {
			require.NoError(c.t, c.Tracker().Add(&r))
		}
		require.NoError(c.t, c.Tracker().Update(corev1.SchemeGroupVersion.WithResource("configmaps"), configMap, configMap.Namespace))
		synctest.Wait()
	}
}

func (c *cluster) status() *corev1.ConfigMap {
	status, err := c.CoreV1().ConfigMaps(own).Get(c.t.Context(), names.StatusConfigMap, metav1.GetOptions{})
	require.NoError(c.t, err)
	return status
}

// rule returns the name of a scope's one rule.
func (s *Store) rule(scope string) string {
	return strings.TrimPrefix(strings.Join(s.Policy().For(scope).Own().Names(), ""), scope+"/")
}

func (c *cluster) problem(scope string) error {
	s := c.command()
	configMap, err := s.ConfigMap(c.t.Context(), scope)
	require.NoError(c.t, err)
	return s.Problem(scope, configMap)
}

// inEachScope runs a test for the main policy and for a team's. The policy with the rule "a" is in force, unconfirmed.
func inEachScope(t *testing.T, test func(t *testing.T, c *cluster, r replica, scope string)) {
	for _, scope := range []string{Main, "ml"} {
		t.Run(cmp.Or(scope, "main"), func(t *testing.T) {
			in(t, func(c *cluster) {
				r := c.start()
				c.risky.Store(false)
				c.write(Main, "a")
				c.write("ml", "a")
				c.risky.Store(true)
				test(c.t, c, r, scope)
			})
		})
	}
}
