package watches

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

func TestADaemonSetIsUsableAgainAsSoonAsItsCauseHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "sys", Name: "agent", UID: "1"}, Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{
			MatchLabels: map[string]string{"app": "agent"},
		}}}
		client := fake.NewSimpleClientset()
		var refused atomic.Bool
		var events atomic.Pointer[apiwatch.RaceFreeFakeWatcher]
		client.PrependWatchReactor("daemonsets", func(clienttesting.Action) (bool, apiwatch.Interface, error) {
			if refused.Load() {
				return true, nil, apierrors.NewTooManyRequests("refused", 1)
			}
			events.Store(apiwatch.NewRaceFreeFake())
			return true, events.Load(), nil
		})
		s := NewWorkloads(t.Context(), kube.Cluster{Interface: client}, func(string) {})
		s.Use(&policy.Policy{Derived: policy.Derived{Needs: policy.Needs{DaemonSets: []string{"sys/agent"}}}})
		after := func(d time.Duration) error {
			time.Sleep(d)
			synctest.Wait()
			_, err := s.DaemonSet("sys/agent", &corev1.Node{})
			return err
		}

		require.ErrorIs(t, after(2*time.Second), errMissing)
		events.Load().Add(set)
		require.NoError(t, after(2*time.Second))
		refused.Store(true)
		events.Load().Stop()
		require.NoError(t, after(kube.Grace-time.Millisecond))
		require.ErrorContains(t, after(5*time.Second), "refused")
		refused.Store(false)
		require.NoError(t, after(7*time.Second))
	})
}

func TestAPodOrACSINodeOfAnEarlierNodeDoesNotCount(t *testing.T) {
	at := func(second int64) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: "n", CreationTimestamp: metav1.Unix(second, 0)}
	}
	pod := &corev1.Pod{ObjectMeta: at(100), Spec: corev1.PodSpec{NodeName: "n"}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	set := TrimDaemonSet(&appsv1.DaemonSet{})
	csiNode := TrimCSINode(&storagev1.CSINode{ObjectMeta: at(100), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "disk"}}}})
	for created, want := range map[int64]int{100: 1, 101: 0} {
		require.Len(t, set.On(&corev1.Node{ObjectMeta: at(created)}, []Pod{TrimPod(pod)}).Ready, want)
		require.Len(t, csiNode.DriversOn(&corev1.Node{ObjectMeta: at(created)}), want)
	}
}
