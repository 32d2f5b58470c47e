package watches

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// machines is a source's cluster. It also hears what the Sources that follow it tell.
type machines struct {
	mu      sync.Mutex
	items   []unstructured.Unstructured
	err     error
	hangs   bool
	watcher *apiwatch.RaceFreeFakeWatcher
	heard   []string
	policy  *policy.Policy
}

func machine(name, node string, taints ...any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": name}, "node": node, "taints": taints}}
}

func (m *machines) with(change func()) {
	m.mu.Lock()
	change()
	m.mu.Unlock()
	synctest.Wait()
}

func (m *machines) List(ctx context.Context, _ metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	m.mu.Lock()
	list, hangs := &unstructured.UnstructuredList{Items: m.items}, m.hangs
	m.mu.Unlock()
	if hangs {
		<-ctx.Done()
	}
	return list, ctx.Err()
}

func (m *machines) Watch(context.Context, metav1.ListOptions) (apiwatch.Interface, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watcher = apiwatch.NewRaceFreeFake()
	return m.watcher, m.err
}

func (m *machines) changed(_ policy.Source, target string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.heard = append(m.heard, cmp.Or(target, "all"))
}

// follow returns Sources, and a function that gives the objects that name a node, or why it cannot.
func (m *machines) follow(t *testing.T) (*Sources, func(node string) string) {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy,
		rules: [{name: r, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node, taintsFrom: taints}}]}`)})
	require.NoError(t, err)
	s := NewSources(t.Context(), func(context.Context, policy.Source, func()) (Objects, error) { return m, nil }, slog.New(slog.DiscardHandler), m.changed)
	m.policy = p
	s.Use(p)
	synctest.Wait()
	return s, func(node string) (text string) {
		objects, err := s.Naming(p.Sources()[0], &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}})
		if err != nil {
			return err.Error()
		}
		for _, object := range objects {
			text += object.Name
		}
		return text
	}
}

func TestAnEventNamesOnlyItsOwnNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &machines{items: []unstructured.Unstructured{*machine("c", "n1"), *machine("a", "n1")}}
		s, naming := m.follow(t)
		m.with(func() { m.watcher.Add(machine("b", "n1", "not a taint")) })
		require.Equal(t, "abc", naming("n1"))
		require.Len(t, s.Problems(), 1)
		m.with(func() { m.watcher.Modify(machine("a", "n1")) }) // Nothing that the policy reads has changed.
		m.with(func() { m.watcher.Add(machine("d", "")) })
		m.with(func() { m.watcher.Delete(machine("b", "n1")) })
		m.with(func() { m.watcher.Modify(machine("c", "n2")) })
		require.Equal(t, []string{"a", "c"}, []string{naming("n1"), naming("n2")})
		require.Empty(t, s.Problems())
		require.ElementsMatch(t, []string{"all", "n1", "n1", "n1", "n2"}, m.heard)
	})
}

func TestObjectsAreTrustedThroughAShortFailureOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &machines{items: []unstructured.Unstructured{*machine("a", "n")}}
		s, naming := m.follow(t)
		m.with(func() { m.err = apierrors.NewTooManyRequests("refused", 1); m.watcher.Stop() })
		time.Sleep(kube.Grace - time.Millisecond)
		require.Equal(t, "a", naming("n"))
		time.Sleep(5 * time.Second)
		require.Equal(t, "watching: refused", naming("n"))
		require.Equal(t, []string{"source M cannot be read: watching: refused"}, s.Problems())

		m.with(func() { m.err = nil })
		time.Sleep(7 * time.Second)
		require.Equal(t, "a", naming("n"))
	})
}

func TestAListThatHangsEndsTheWaitAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, start := &machines{items: []unstructured.Unstructured{*machine("a", "n")}, hangs: true}, time.Now()
		s, naming := m.follow(t)
		require.Equal(t, kube.ErrUnread.Error(), naming("n"))
		s.Await(t.Context(), m.policy)
		require.Zero(t, time.Since(start), "an edit does not wait for what the policy in force reads")
		s.Await(t.Context(), policy.None())
		require.InDelta(t, kube.PageTimeout, time.Since(start), float64(20*time.Millisecond))
		require.Contains(t, naming("n"), "deadline exceeded")

		m.with(func() { m.hangs = false })
		time.Sleep(time.Second)
		require.Equal(t, "a", naming("n"))
	})
}
