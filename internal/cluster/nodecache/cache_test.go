package nodecache

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	k8stesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

func node(name string, revision int, pool string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: "u", ResourceVersion: strconv.Itoa(revision), Labels: map[string]string{"pool": pool}},
		Spec:       corev1.NodeSpec{ProviderID: "metal://" + name},
		Status:     corev1.NodeStatus{Images: []corev1.ContainerImage{{SizeBytes: int64(revision)}}},
	}
}

// cluster lists what it stores, and its watch brings only what a test sends.
type cluster struct {
	*Cache
	client  *fake.Clientset
	watcher *watch.RaceFreeFakeWatcher
	changed []string
	slow    atomic.Bool
}

func follow(t *testing.T, nodes ...runtime.Object) *cluster {
	c := &cluster{client: fake.NewClientset(nodes...)}
	c.client.PrependWatchReactor("nodes", func(k8stesting.Action) (bool, watch.Interface, error) {
		c.watcher = watch.NewRaceFreeFake()
		return true, c.watcher, nil
	})
	c.Cache = New(slowList{c.client.CoreV1().Nodes(), &c.slow}, func(name string) { c.changed = append(c.changed, name) }, nil)
	go c.Run(t.Context())
	synctest.Wait()
	return c
}

func (c *cluster) pool(name string) string {
	synctest.Wait()
	if n := c.Get(name, policy.None()); n != nil {
		return n.Labels["pool"]
	}
	return "gone"
}

func TestOnlyWhatThePlannerReadsIsNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := follow(t, node("a", 1, "x"), node("b", 2, "x"))
		ledgered := node("a", 4, "y")
		ledgered.Annotations = map[string]string{names.Ledger: `{"version":9,"revision":77,"joined":88}`}
		c.watcher.Modify(node("b", 3, "x"))
		c.watcher.Modify(ledgered)
		c.watcher.Delete(node("b", 5, "x"))
		require.Equal(t, "gone", c.pool("b"))
		require.Equal(t, []string{"", "a", "b"}, c.changed)
		revisions, joined := c.Stamps()
		require.Equal(t, []any{sets.New[uint64](77), uint64(88)}, []any{revisions, joined})
		require.Equal(t, []string{"a"}, slices.Concat(c.WithProviderID("metal://a"), c.WithProviderID("metal://b")))
	})
}

func TestALateEventDoesNotUndoTheReplyToAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := follow(t, node("a", 1, "x"))
		c.Observe(node("a", 3, "reply"), false)
		c.Observe(node("deleted", 4, "reply"), false)
		c.watcher.Modify(node("a", 2, "late"))
		require.Equal(t, []string{"reply", "gone"}, []string{c.pool("a"), c.pool("deleted")})
	})
}

func TestImagesAreHeldOnlyForAPolicyThatReadsThem(t *testing.T) {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy,
		rules: [{name: r, allNodes: true, when: 'size(node.status.images) > 0', labels: {a: b}}]}`)})
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		c := follow(t, node("a", 1, "x"))
		require.False(t, c.Serves(p))
		c.Use(p)
		synctest.Wait()
		require.True(t, c.Serves(p))
		require.Len(t, c.Get("a", p).Status.Images, 1)
	})
}

func TestARestoreOfEtcdIsFoundOut(t *testing.T) {
	for name, lost := range map[string]*corev1.Node{"a lost update": node("a", 900, "lost"), "a lost node": node("b", 900, "lost")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := follow(t, node("a", 1, "x"))
				c.watcher.Modify(lost)
				require.Equal(t, "lost", c.pool(lost.Name))
				c.watcher.Stop()
				time.Sleep(time.Second)
				require.Equal(t, []string{"x", "gone"}, []string{c.pool("a"), c.pool("b")})
			})
		})
	}
}

func TestOfALargeStatusOnlyWhatIsReadIsKept(t *testing.T) {
	reading := func(field string) *policy.Policy {
		p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy,
			rules: [{name: r, allNodes: true, taints: 'a:NoSchedule', when: 'size(node.status.` + field + `) > 0'}]}`)})
		require.NoError(t, err)
		return p
	}
	conditions, volumes := reading("conditions"), reading("volumesInUse")
	synctest.Test(t, func(t *testing.T) {
		large := node("large", 2, "x")
		large.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady}}
		large.Status.VolumesInUse = []corev1.UniqueVolumeName{corev1.UniqueVolumeName(strings.Repeat("v", 1<<20))}
		require.True(t, follow(t, node("small", 1, "x")).Serves(volumes))

		c := follow(t, node("small", 1, "x"), large)
		require.Equal(t, []bool{true, false}, []bool{c.Serves(conditions), c.Serves(volumes)})
		require.Equal(t, corev1.NodeStatus{Conditions: large.Status.Conditions}, c.Get("large", volumes).Status)
		c.Use(volumes)
		synctest.Wait()
		require.True(t, c.Serves(volumes))
		require.Len(t, c.Get("large", volumes).Status.VolumesInUse, 1)
	})
}

func TestASlowListAfterARestoreIsLeftToFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := follow(t, node("a", 1, "restored"))
		c.watcher.Modify(node("a", 9, "lost"))
		synctest.Wait()
		c.slow.Store(true)
		time.Sleep(100 * time.Second)
		require.Equal(t, "restored", c.pool("a"))
	})
}

type slowList struct {
	corev1client.NodeInterface
	slow *atomic.Bool
}

func (s slowList) List(ctx context.Context, o metav1.ListOptions) (*corev1.NodeList, error) {
	if s.slow.Load() && !kube.Sleep(ctx, 11*time.Second) {
		return nil, ctx.Err()
	}
	return s.NodeInterface.List(ctx, o)
}

func TestLabelsComeBackAsTheyWereStored(t *testing.T) {
	for _, labels := range []map[string]string{nil, {"bare": ""}, {"a": "", "example.com/b": "x.y-z", "c": ""}} {
		synctest.Test(t, func(t *testing.T) {
			stored := node("a", 1, "")
			stored.Labels = labels
			require.Equal(t, labels, follow(t, stored).Get("a", policy.None()).Labels)
		})
	}
}
