package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
	"github.com/taintkeeper/taintkeeper/webhook"
)

const review = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",
	"request":{"uid":"u","kind":{"kind":"Node"},"operation":"CREATE","object":{"metadata":{"name":"n"}}}}`

// replica serves the mutating webhook on loopback, at the path /secret.
type replica struct {
	*drainingServer
	t       *testing.T
	address string
	// judged counts the calls that reached the planner.
	judged atomic.Int64
	stop   context.CancelFunc
	ended  chan error
}

func startReplica(t *testing.T) *replica {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	r := &replica{t: t, address: lender.Listener.Addr().String(), ended: make(chan error, 1)}
	r.drainingServer = newDrainingServer(webhook.Options{
		Policy: policy.None, Log: slog.New(slog.DiscardHandler),
		World: func() planner.World { r.judged.Add(1); return planner.World{} },
	}, func(path string) (string, bool) { return "create", path == "/secret" })
	var ctx context.Context
	ctx, r.stop = context.WithCancel(t.Context())
	go func() { r.ended <- r.serve(ctx, r.address, lender.TLS) }()
	require.Eventually(t, r.listening.Load, time.Minute, time.Millisecond)
	return r
}

// connection is one of an API server's.
type connection struct {
	net.Conn
	t       *testing.T
	answers *bufio.Reader
}

func (r *replica) dial() connection {
	c, err := tls.Dial("tcp", r.address, &tls.Config{InsecureSkipVerify: true})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return connection{c, r.t, bufio.NewReader(c)}
}

func (r *replica) awaitConnection(state http.ConnState) {
	require.Eventually(r.t, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, is := range r.connections {
			return is == state
		}
		return false
	}, time.Minute, time.Millisecond)
}

func call(path string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", path, len(review), review)
}

func (c connection) send(text string) connection {
	_, err := io.WriteString(c, text)
	require.NoError(c.t, err)
	return c
}

// answer returns the status, and any advice to retry or to hang up.
func (c connection) answer() string {
	response, err := http.ReadResponse(c.answers, nil)
	require.NoError(c.t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	require.NoError(c.t, err)
	text := fmt.Sprint(response.StatusCode)
	if response.Header.Get("Retry-After") == "0" {
		text += " retry"
	}
	if response.Close {
		text += " close"
	}
	return text
}

func TestOnlyASecretPathIsAnswered(t *testing.T) {
	r := startReplica(t)
	require.True(t, strings.HasPrefix(r.dial().send(call("/mutate-node")).answer(), "404"))
	require.Zero(t, r.judged.Load())
	require.Equal(t, "200", r.dial().send(call("/secret")).answer())
}

func TestADrainingReplicaAnswersAndThenHangsUp(t *testing.T) {
	r := startReplica(t)
	c := r.dial()
	require.Equal(t, "200", c.send(call("/secret")).answer())
	r.draining.Store(true)
	require.Equal(t, "200 close", c.send(call("/secret")).answer())
}

func TestShutdownDismissesAConnectionThatWasNeverUsed(t *testing.T) {
	t.Parallel()
	r := startReplica(t)
	c := r.dial()
	r.stop()
	require.Equal(t, "503 retry close", c.answer())
	require.NoError(t, <-r.ended, "it ends although this client never hangs up")
}

func TestACallOnADismissedConnectionIsToBeRepeatedAndIsNotJudged(t *testing.T) {
	r := startReplica(t)
	c := r.dial()
	require.Equal(t, "200", c.send(call("/secret")).answer())
	r.awaitConnection(http.StateIdle)
	judged := r.judged.Load()
	r.stop()
	require.Equal(t, "503 retry close", c.answer())
	require.Equal(t, "503 retry", c.send(call("/secret")).answer())
	require.Equal(t, judged, r.judged.Load())
}

func TestACallThatIsUnderWayAtShutdownIsAnswered(t *testing.T) {
	r := startReplica(t)
	start, rest := call("/secret")[:len(call("/secret"))-10], review[len(review)-10:]
	c := r.dial().send(start)
	r.awaitConnection(http.StateActive)
	r.stop()
	require.Eventually(t, func() bool { r.mu.Lock(); defer r.mu.Unlock(); return r.stopping }, time.Minute, time.Millisecond)
	require.Equal(t, "200", c.send(rest).answer())
	require.Equal(t, "503 retry close", c.answer(), "the connection is dismissed once it is idle")
	require.NoError(t, c.Close())
	require.NoError(t, <-r.ended)
}

func TestAnAddressThatIsTakenNamesItsFlag(t *testing.T) {
	taken := httptest.NewTLSServer(nil)
	defer taken.Close()
	address := taken.Listener.Addr().String()
	require.ErrorContains(t, (&drainingServer{}).serve(t.Context(), address, taken.TLS), "--webhook-address: ")
	require.ErrorContains(t, serveHTTP(t.Context(), "--health-address", address, nil), "--health-address: ")
}

func TestAWebhookAddressNeedsAPort(t *testing.T) {
	for _, address := range []string{"", "9443", ":0", ":https", ":65536"} {
		s := &server{Options: Options{WebhookAddress: address}}
		require.ErrorContains(t, s.setUpWebhooks(), "is not HOST:PORT", address)
	}
}
