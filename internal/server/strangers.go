package server

import (
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
)

// Any pod can connect to a replica's ports. These bound what that can cost, at about 100 KB for a connection.
const (
	maxStrangers = 256
	maxHeader    = 16 << 10
)

// strangers holds, oldest first, the connections on which nobody has shown a secret. Past maxStrangers the oldest
// is closed. A cap on all connections would let idle ones keep the API server, or the kubelet's probes, out.
type strangers struct {
	mu  sync.Mutex
	all []net.Conn
}

// track is for [http.Server.ConnState].
func (s *strangers) track(connection net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		s.forget(connection)
	}
	if state != http.StateNew {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, connection)
	if len(s.all) <= maxStrangers {
		return
	}
	oldest := s.all[0]
	s.all = slices.Delete(s.all, 0, 1)
	if secured, ok := oldest.(*tls.Conn); ok {
		oldest = secured.NetConn() // Closing TLS would wait for a write.
	}
	_ = oldest.Close() // It may be closed already.
}

func (s *strangers) forget(connection net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(other net.Conn) bool { return other == connection })
}
