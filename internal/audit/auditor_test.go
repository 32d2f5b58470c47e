package audit

import (
	"fmt"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
)

func TestAStormOfDenialsHidesNoOtherUsersEvent(t *testing.T) {
	for name, nodes := range map[string]int{"on one node": 1, "across the cluster": 3000} {
		synctest.Test(t, func(t *testing.T) {
			client, told := fake.NewSimpleClientset(), sync.Map{}
			client.PrependReactor("*", "events", func(a k8stesting.Action) (bool, runtime.Object, error) {
				time.Sleep(10 * time.Millisecond)
				if create, isCreate := a.(k8stesting.CreateAction); isCreate {
					event, _ := create.GetObject().(*corev1.Event)
					told.Store(event.Message, true)
					return true, event, nil
				}
				return true, &corev1.Event{}, nil
			})
			auditor := NewAuditor(t.Context(), NewLog(io.Discard, nil), client.CoreV1())
			for i := range 3000 {
				auditor.Record(Record{Decision: Denied, User: "storm", Node: fmt.Sprint("n", i%nodes), Message: fmt.Sprint(i)})
				time.Sleep(100 * time.Microsecond)
			}
			auditor.Record(Record{Decision: Denied, User: "ann", Node: "n0", Message: "no"})
			time.Sleep(time.Minute)
			_, found := told.Load("Denied an update by ann: no")
			require.True(t, found, name)
		})
	}
}
