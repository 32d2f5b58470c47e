package server

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"
)

// drainingServer lets go of the API server's connections before it stops. The API
// server keeps them open, and does not retry a call that one of them loses.
type drainingServer struct {
	ctrlwebhook.Server
	// draining closes each connection after its next answer.
	draining atomic.Bool
	// unused holds, by remote address, new connections that have had no request yet.
	unused sync.Map
}

func (d *drainingServer) Register(path string, hook http.Handler) {
	d.Server.Register(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.unused.Delete(r.RemoteAddr)
		if d.draining.Load() {
			w.Header().Set("Connection", "close")
		}
		hook.ServeHTTP(w, r)
	}))
}

// noteConnection is for [tls.Config.GetConfigForClient], the only place where
// controller-runtime's server shows a connection.
func (d *drainingServer) noteConnection(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	connection, address := hello.Conn, hello.Conn.RemoteAddr().String()
	d.unused.Store(address, connection)
	time.AfterFunc(10*time.Second, func() { d.unused.CompareAndDelete(address, connection) })
	return nil, nil
}

// closeUnused covers a gap in net/http's shutdown, which leaves a connection that
// has never been used open until it is 5 s old, and drops any request that comes on it.
func (d *drainingServer) closeUnused() {
	for _, value := range d.unused.Range {
		if connection, ok := value.(net.Conn); ok {
			_ = connection.Close()
		}
	}
}
