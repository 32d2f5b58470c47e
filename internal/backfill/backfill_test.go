package backfill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// These tests are of what backfill does with each kind of answer, on a fake clock.
// test/integration shows that an API server gives those answers.

const taintAll = "rules: [{name: r, allNodes: true, taints: 'k:NoSchedule'}]"

// cluster has the nodes a, b and c, and a policy in force.
type cluster struct {
	*fake.Clientset
	*state.State
	t *testing.T
	// admit stands for the webhooks. It gets the stored node and the patched one.
	admit func(old, patched *corev1.Node) (*corev1.Node, error)

	mu      sync.Mutex
	version int
	// writes holds the name of each node that was patched, and when. Dry runs are left out.
	writes []string
	times  []time.Time
}

// noOtherKinds answers the clients that the fake one does not stand in for.
type noOtherKinds struct{}

func (noOtherKinds) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader(""))}, nil
}

func in(t *testing.T, text string, test func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		text = "apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text
		c := &cluster{t: t, version: 100, Clientset: fake.NewClientset(&appsv1.ControllerRevision{
			ObjectMeta: metav1.ObjectMeta{Namespace: "own", Name: names.MainRevisions + "1", ResourceVersion: "10"}, Revision: 1,
			Data: runtime.RawExtension{Raw: fmt.Appendf(nil, `{"version": 1, "policies": [{"hash": %q}], "data": {"p.yaml": %q}}`,
				policy.Hash(map[string][]byte{"p.yaml": []byte(text)}), text)},
		})}
		for _, name := range []string{"a", "b", "c"} {
			require.NoError(t, c.Tracker().Add(&corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: "1", Labels: map[string]string{"name": name}},
			}))
		}
		c.admit = c.webhook
		c.PrependReactor("patch", "nodes", c.patch)
		var err error
		c.State, err = state.Open(t.Context(), kube.Cluster{Interface: c.Clientset, Namespace: "own", Config: &rest.Config{Transport: noOtherKinds{}}}, "")
		require.NoError(t, err)
		require.NoError(t, c.ReadNodes(t.Context(), c.Policy()))
		require.NoError(t, c.RequirePolicy())
		test(c)
	})
}

func (c *cluster) webhook(old, patched *corev1.Node) (*corev1.Node, error) {
	return planner.Mutate(c.Policy(), c.World(), planner.Write{Old: old, New: patched}).Node, nil
}

var nodeResource = corev1.SchemeGroupVersion.WithResource("nodes")

func (c *cluster) patch(a k8stesting.Action) (bool, runtime.Object, error) {
	action, _ := a.(k8stesting.PatchActionImpl)
	stored, err := c.Tracker().Get(nodeResource, "", action.Name)
	if err != nil {
		return true, nil, err
	}
	old, _ := stored.(*corev1.Node)
	node := old.DeepCopy()
	if err := json.Unmarshal(action.Patch, node); err != nil {
		return true, nil, err
	}
	if node.Annotations[names.Touch] == "" {
		delete(node.Annotations, names.Touch)
	}
	if node, err = c.admit(old, node); err != nil || action.PatchOptions.DryRun != nil {
		return true, node, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version++
	c.writes, c.times, node.ResourceVersion = append(c.writes, node.Name), append(c.times, time.Now()), fmt.Sprint(c.version)
	return true, node, c.Tracker().Update(nodeResource, node, "")
}

func (c *cluster) once(o Options) (*Outcome, error) {
	o.Concurrency = 1
	return Once(c.t.Context(), c.State, o, func(Outcome) {})
}

// stored returns each node's name, with its taints and any touch that was left on it.
func (c *cluster) stored() (all []string) {
	list, err := c.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	for _, node := range list.Items {
		line := node.Name
		for _, t := range node.Spec.Taints {
			line += " " + taint.Text(t)
		}
		if _, left := node.Annotations[names.Touch]; left {
			line += " touched"
		}
		all = append(all, line)
	}
	return all
}

var untouched = []string{"a", "b", "c"}

func TestEachNodeIsWrittenOnce(t *testing.T) {
	in(t, taintAll, func(c *cluster) {
		outcome, err := c.once(Options{})
		require.NoError(t, err)
		require.Equal(t, []string{"a k:NoSchedule", "b k:NoSchedule", "c k:NoSchedule"}, c.stored())
		require.Equal(t, []int{3, 3}, []int{outcome.Selected, outcome.Changed})

		outcome, err = c.once(Options{})
		require.NoError(t, err)
		require.Zero(t, outcome.Changed)
		require.Len(t, c.writes, 3)
	})
}

func TestASelectorLimitsTheWritesButNotAHold(t *testing.T) {
	onlyB := Options{Selector: labels.SelectorFromSet(labels.Set{"name": "b"})}
	in(t, taintAll, func(c *cluster) {
		outcome, err := c.once(onlyB)
		require.NoError(t, err)
		require.Equal(t, []string{"a", "b k:NoSchedule", "c"}, c.stored())
		require.Equal(t, 1, outcome.Selected)
	})
	in(t, "rules: [{name: r, allNodes: true, taints: 'k:NoSchedule', maxNodes: 2}]", func(c *cluster) {
		outcome, err := c.once(onlyB)
		require.NoError(t, err)
		require.Equal(t, untouched, c.stored())
		require.Equal(t, 1, outcome.Held)
	})
}

func TestAPauseEndsARunWithNoWrite(t *testing.T) {
	in(t, "paused: true\n"+taintAll, func(c *cluster) {
		outcome, err := c.once(Options{})
		require.NoError(t, err)
		require.Empty(t, c.writes)
		require.Equal(t, 3, outcome.Paused)
	})
}

func TestTouchesArePaced(t *testing.T) {
	gaps := func(c *cluster) []time.Duration {
		require.Len(t, c.times, 3)
		return []time.Duration{c.times[1].Sub(c.times[0]), c.times[2].Sub(c.times[1])}
	}
	in(t, taintAll, func(c *cluster) {
		_, err := c.once(Options{QPS: 0.5})
		require.NoError(t, err)
		require.Equal(t, []time.Duration{2 * time.Second, 2 * time.Second}, gaps(c))
	})
	in(t, "evictionInterval: 1m\nrules: [{name: r, allNodes: true, taints: 'k:NoExecute', maxEvictingNodes: 3}]", func(c *cluster) {
		_, err := c.once(Options{})
		require.NoError(t, err)
		require.Equal(t, []time.Duration{time.Minute, time.Minute}, gaps(c))
	})
}

func TestNoTouchIsStoredWhereNoWebhookIsInstalled(t *testing.T) {
	in(t, taintAll, func(c *cluster) {
		c.admit = func(_, patched *corev1.Node) (*corev1.Node, error) { return patched, nil }
		_, err := c.once(Options{})
		require.ErrorIs(t, err, ErrUnreachable)
		require.Empty(t, c.writes)
	})
}

func TestATouchIsTakenBackIfTheWebhookGoesInTheMiddleOfARun(t *testing.T) {
	in(t, taintAll, func(c *cluster) {
		c.admit = func(old, patched *corev1.Node) (*corev1.Node, error) {
			if len(c.writes) > 0 {
				return patched, nil
			}
			return c.webhook(old, patched)
		}
		_, err := c.once(Options{})
		require.ErrorIs(t, err, ErrUnreachable)
		require.Len(t, c.writes, 3, "one touch that worked, one that was stored, and its removal")
		require.NotContains(t, fmt.Sprint(c.stored()), "touched")
	})
}

func TestWhatTheLockSaysOfAnOutageEndsARun(t *testing.T) {
	unhandled := apierrors.NewConflict(corev1.Resource("nodes"), "n", errors.New("no webhook handled it"))
	unhandled.ErrStatus.Details = (&kube.Denial{Reason: string(planner.Unhandled)}).Details()
	for _, answer := range []error{unhandled, apierrors.NewInternalError(errors.New(names.LockFailure + ": refused"))} {
		in(t, taintAll, func(c *cluster) {
			c.admit = func(_, _ *corev1.Node) (*corev1.Node, error) { return nil, answer }
			_, err := c.once(Options{})
			require.ErrorIs(t, err, ErrUnreachable)
			require.Equal(t, errors.Is(answer, unhandled), ReachLock(t.Context(), c.CoreV1().Nodes(), "a") == nil)
		})
	}
}

func TestOneNodesTroubleHoldsUpNoOther(t *testing.T) {
	for cause, refusal := range map[string]error{
		"the platform says no":               apierrors.NewForbidden(corev1.Resource("nodes"), "a", errors.New("the platform says no")),
		"the webhook did not do what is due": nil,
	} {
		in(t, taintAll, func(c *cluster) {
			c.admit = func(old, patched *corev1.Node) (*corev1.Node, error) {
				if old.Name == "a" {
					return old.DeepCopy(), refusal
				}
				return c.webhook(old, patched)
			}
			outcome, err := c.once(Options{})
			require.NoError(t, err)
			require.Equal(t, []string{"a", "b k:NoSchedule", "c k:NoSchedule"}, c.stored())
			require.Len(t, outcome.Failed, 1)
			require.ErrorContains(t, outcome.Failed["a"], cause)
		})
	}
}

func TestAFailureThatPassesIsTriedAgain(t *testing.T) {
	in(t, taintAll, func(c *cluster) {
		over := time.Now().Add(time.Second)
		c.admit = func(old, patched *corev1.Node) (*corev1.Node, error) {
			if time.Now().Before(over) {
				return nil, apierrors.NewServiceUnavailable("restarting")
			}
			return c.webhook(old, patched)
		}
		outcome, err := c.once(Options{})
		require.NoError(t, err)
		require.Equal(t, []int{3, 0}, []int{outcome.Changed, len(outcome.Failed)})
	})
}

func TestANodeThatHasJustGoneIsNoFailure(t *testing.T) {
	in(t, taintAll, func(c *cluster) {
		c.admit = func(old, patched *corev1.Node) (*corev1.Node, error) {
			if old.Name == "b" { // The watch has yet to tell.
				return nil, apierrors.NewNotFound(corev1.Resource("nodes"), old.Name)
			}
			return c.webhook(old, patched)
		}
		outcome, err := c.once(Options{})
		require.NoError(t, err)
		require.Equal(t, []int{2, 0}, []int{outcome.Changed, len(outcome.Failed)})
	})
}

// lead runs backfill as the leader does, for a while.
func (c *cluster) lead(o Options, length time.Duration) (last schedule.Progress) {
	ctx, cancel := context.WithTimeout(c.t.Context(), length)
	defer cancel()
	o.Report = func(_ *policy.Policy, p schedule.Progress) bool { last = p; return true }
	Run(ctx, c.State, o)
	return last
}

func TestTheLeaderComesBackWhenAWaitEnds(t *testing.T) {
	in(t, "rules: [{name: r, nodeNames: a, when: 'true', for: 10m, taints: 'k:NoSchedule'}]", func(c *cluster) {
		start := time.Now()
		c.lead(Options{Concurrency: 1}, time.Hour)
		require.Equal(t, []string{"a k:NoSchedule", "b", "c"}, c.stored())
		require.Equal(t, []time.Time{start, start.Add(10 * time.Minute)}, c.times)
	})
}

func TestWithBackfillOffFindingsAreToldOnceAndNothingIsWritten(t *testing.T) {
	in(t, "rules: [{name: r, allNodes: true, taints: 'k:NoSchedule'}, {name: trial, nodeNames: b, mode: Warn, taints: 'w:NoSchedule'}]", func(c *cluster) {
		var told []string
		time.AfterFunc(time.Second, c.Changes.AddAll)
		last := c.lead(Options{Found: func(_ *policy.Policy, node *corev1.Node, what audit.Decision, changes []planner.Change) {
			told = append(told, fmt.Sprint(node.Name, " ", what, " ", changes))
		}}, time.Minute)
		require.Equal(t, []string{"b warned [add taint w:NoSchedule]"}, told)
		require.Equal(t, 3, last.Total[planner.Due])
		require.Empty(t, c.writes)
	})
}
