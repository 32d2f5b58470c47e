package server

import (
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheOldestStrangersAreClosed(t *testing.T) {
	var s strangers
	var all []net.Conn
	for i := range maxStrangers + 3 {
		connection, _ := net.Pipe()
		all = append(all, connection)
		s.track(connection, http.StateNew)
		if i == 0 {
			s.forget(connection) // It has shown a secret.
		}
	}
	var closed []int
	for i, connection := range all {
		if connection.SetDeadline(time.Time{}) != nil {
			closed = append(closed, i)
		}
	}
	require.Equal(t, []int{1, 2}, closed)
}
