package webhook

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/policy"
)

// stalling is an Entrance whose handler reads a body to its end.
func stalling(t *testing.T) (address string, reading *atomic.Int32) {
	reading = new(atomic.Int32)
	entrance := NewEntrance(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reading.Add(1)
		defer reading.Add(-1)
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { entrance.Serve(r.URL.Path[1:], w, r) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), reading
}

// announce sends a call's header, and none of its body. The function that it returns waits for the status.
func announce(t *testing.T, address, entry string, size int) func() int {
	connection, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	_, err = fmt.Fprintf(connection, "POST /%s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n", entry, size)
	require.NoError(t, err)
	return func() int {
		response, err := http.ReadResponse(bufio.NewReader(connection), nil)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
}

func TestABodyThatIsTooLargeIsRefusedUnread(t *testing.T) {
	address, _ := stalling(t)
	require.Equal(t, http.StatusRequestEntityTooLarge, announce(t, address, "lock", 38<<20)())
	require.Equal(t, http.StatusRequestEntityTooLarge, announce(t, address, "policy", 17<<20)())
	require.Equal(t, http.StatusNotFound, announce(t, address, "other", 1)())
}

func TestCallsThatStallAreFewAndShortAndKeepNoOtherEntryOut(t *testing.T) {
	address, reading := stalling(t)
	var statuses []func() int
	for range 8 {
		statuses = append(statuses, announce(t, address, "lock", 36<<20))
	}
	for range nodeReviews + 8 {
		statuses = append(statuses, announce(t, address, "lock", 100))
	}
	require.Eventually(t, func() bool { return reading.Load() == nodeReviews+1 }, time.Minute, time.Millisecond)
	require.Equal(t, http.StatusOK, announce(t, address, "create", 0)())
	for _, status := range statuses {
		require.GreaterOrEqual(t, status(), http.StatusBadRequest)
	}
}

func TestAReviewThatRunsOutOfTimeKeepsItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, slow := optionsFor(policy.None()), make(chan struct{})
		o.Review = func(context.Context, *policy.Policy, *policy.Policy) impact.Review { <-slow; return impact.Review{} }
		entrance := NewEntrance(Handlers(o))
		call := func() int {
			body := strings.Replace(reviewOf(`"operation":"CREATE","object":{"data":{"p.yaml":"{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: []}"}}`), "Node", "ConfigMap", 1)
			request, response := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), httptest.NewRecorder()
			request.Header.Set("Content-Type", "application/json")
			entrance.Serve("policy", response, request)
			return response.Code
		}
		for range policyReviews {
			require.Equal(t, http.StatusOK, call())
		}
		require.Equal(t, http.StatusServiceUnavailable, call())
		close(slow)
		require.Equal(t, http.StatusOK, call())
	})
}
