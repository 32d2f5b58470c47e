package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/webhook"
)

const (
	// idleTimeout is longer than the API server's own 90 s, so that it is the one that closes an idle connection.
	idleTimeout = 2 * time.Minute
	// hangUpWait is how long the API server gets to close the connections that were dismissed.
	hangUpWait = 2 * time.Second
	// longestCall is the most that Kubernetes allows as a webhook's timeout.
	longestCall = 30 * time.Second

	// callAgain is the one kind of answer after which the API server repeats a call.
	callAgain = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 0\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
	// dismissed is the state of a connection that has been sent callAgain.
	dismissed http.ConnState = -1
)

// drainingServer serves the webhooks, and stops without losing a call.
//
// The API server may send a call on an idle connection just as it is closed, and does not repeat
// that call. So an idle connection is dismissed instead: it is sent callAgain, unasked. The API
// server then closes it, and repeats on another connection any call that was on its way.
//
// controller-runtime's server does not show its connections, so it cannot do this. Serving with it, the
// call in TestACallThatCrossesAShutdownIsNotLost was lost in 10 runs of 10, and its node was born untainted.
type drainingServer struct {
	entrance *webhook.Entrance
	// entry returns the webhook entry that a secret path is for.
	entry     func(path string) (string, bool)
	strangers strangers

	listening atomic.Bool
	// draining closes each connection after its next answer.
	draining atomic.Bool

	mu          sync.Mutex
	stopping    bool
	connections map[net.Conn]http.ConnState
}

func newDrainingServer(o webhook.Options, entry func(path string) (string, bool)) *drainingServer {
	return &drainingServer{
		entrance: webhook.NewEntrance(webhook.Handlers(o)), entry: entry, connections: map[net.Conn]http.ConnState{},
	}
}

type connectionKey struct{}

// serve answers calls until ctx ends, and then lets go of every connection.
func (d *drainingServer) serve(ctx context.Context, address string, config *tls.Config) error {
	listener, err := tls.Listen("tcp", address, config)
	if err != nil {
		return fmt.Errorf("--webhook-address: %w", err)
	}
	server := &http.Server{
		Handler: http.HandlerFunc(d.answer), ConnState: d.track, IdleTimeout: idleTimeout,
		ReadHeaderTimeout: idleTimeout, MaxHeaderBytes: maxHeader,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, c)
		},
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	d.listening.Store(true)
	if err := server.Serve(listener); ctx.Err() == nil {
		return fmt.Errorf("--webhook-address: %w", err)
	}

	d.dismissIdle()
	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestCall)
	defer cancel()
	// Either way, it is time to end.
	_, _ = kube.Poll(ending, hangUpWait, func() (bool, error) { return d.open() == 0, nil })
	// Nobody waits any more for a call that outlasts it.
	_ = server.Shutdown(ending)
	return nil
}

func (d *drainingServer) answer(w http.ResponseWriter, r *http.Request) {
	entry, fromAPIServer := d.entry(r.URL.Path)
	if !fromAPIServer {
		webhook.Refuse(w, http.StatusNotFound)
		return
	}
	connection, _ := r.Context().Value(connectionKey{}).(net.Conn)
	d.strangers.forget(connection)
	if d.draining.Load() {
		w.Header().Set("Connection", "close")
	}
	if !d.wasDismissed(connection) {
		d.entrance.Serve(entry, w, r)
		return
	}
	// The call will be repeated, so judging it here would audit it twice. This answer says
	// the same as callAgain, since either may be sent first. An unread body would reset the connection.
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Retry-After", "0")
	w.WriteHeader(http.StatusServiceUnavailable)
}

func (d *drainingServer) wasDismissed(connection net.Conn) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.connections[connection] == dismissed
}

func (d *drainingServer) track(connection net.Conn, state http.ConnState) {
	d.strangers.track(connection, state)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case state == http.StateClosed:
		delete(d.connections, connection)
	case d.connections[connection] == dismissed: // It stays so, whatever comes on it.
	case d.stopping && state != http.StateActive:
		d.dismiss(connection)
	default:
		d.connections[connection] = state
	}
}

// dismissIdle also has each busy connection dismissed when it becomes idle.
func (d *drainingServer) dismissIdle() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopping = true
	for connection, state := range d.connections {
		if state != http.StateActive {
			d.dismiss(connection)
		}
	}
}

// dismiss is called with mu held. It does not wait for the write, which may wait for a handshake.
func (d *drainingServer) dismiss(connection net.Conn) {
	d.connections[connection] = dismissed
	go func() { _, _ = io.WriteString(connection, callAgain) }()
}

func (d *drainingServer) open() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.connections)
}
