package watches

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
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
				return true, nil, errors.New("refused")
			}
			events.Store(apiwatch.NewRaceFreeFake())
			return true, events.Load(), nil
		})
		s := NewWorkloads(t.Context(), kube.Cluster{Interface: client}, func(string) {})
		s.Use(&policy.Policy{Needs: policy.Needs{DaemonSets: []string{"sys/agent"}}})
		after := func(d time.Duration) error {
			time.Sleep(d)
			synctest.Wait()
			_, err := s.DaemonSet("sys/agent", "n")
			return err
		}

		require.ErrorIs(t, after(2*time.Second), errMissing)
		events.Load().Add(set)
		require.NoError(t, after(2*time.Second))
		refused.Store(true)
		events.Load().Stop()
		require.NoError(t, after(grace-time.Millisecond))
		require.ErrorContains(t, after(5*time.Second), "refused")
		refused.Store(false)
		require.NoError(t, after(7*time.Second))
	})
}
