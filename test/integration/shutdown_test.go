package integration

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// The API server sends a call on an idle connection that the replica has just given up, before it has heard so.
func TestACallThatCrossesAShutdownIsNotLost(t *testing.T) {
	f := &fleet{H: own(t)}
	f.Must(f.Install())
	f.service = newService(t, f.WebhookPort)
	f.start(0, "--backfill=false")
	f.Await(f.Reached)
	f.Policy(protected)
	f.Register("before", "pool=gpu") // This leaves an idle connection to the only replica.
	f.start(1, "--backfill=false")

	f.expectNoFailedCall(func() {
		heard, sent := f.service.fromReplicas.Load(), f.service.fromAPIServer.Load()
		f.service.delayed.Lock()
		f.Must(f.replicas[0].Cmd.Process.Signal(syscall.SIGTERM))
		harness.Eventually(f.H, true, func() bool { return f.service.fromReplicas.Load() > heard })
		go func() {
			defer f.service.delayed.Unlock()
			_ = wait.PollUntilContextCancel(t.Context(), time.Millisecond, true, func(context.Context) (bool, error) {
				return f.service.fromAPIServer.Load() > sent, nil
			})
		}()
		require.Contains(t, harness.TaintsOf(f.Register("crossing", "pool=gpu")), gpu)
	})
}
