package certs

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAPathOpensOnlyItsOwnEntry(t *testing.T) {
	key := []byte("key")
	k := NewKeeper(Options{})
	k.sealKeys.Store(&[][]byte{key})
	lock := pathOf(key, "lock", 7)
	entry, ok := k.Entry(lock)
	require.True(t, ok)
	require.Equal(t, "lock", entry)
	for _, path := range []string{
		"", "/", "/lock", "/validate-node", lock + "/", lock + "0", lock[1:], pathOf([]byte("other"), "lock", 7),
		strings.Replace(lock, "lock", "update", 1), strings.Replace(lock, "/7-", "/8-", 1), strings.Replace(lock, "/7-", "/07-", 1),
	} {
		_, ok := k.Entry(path)
		require.False(t, ok, path)
	}
}

func TestTheLocksPathIsReplacedAtAStartAndFromTimeToTime(t *testing.T) {
	var l lockPath
	now := time.Unix(1000, 0)
	first := l.next(5000, now)
	require.EqualValues(t, 5001, first)
	require.False(t, l.saw(first, now))
	require.Equal(t, first, l.oldest.Load(), "the path that an outage gave away is never answered")
	require.Equal(t, first, l.next(first, now.Add(lockPeriod-time.Second)))
	require.Greater(t, l.next(first, now.Add(lockPeriod)), first)
	require.Greater(t, l.next(0, now), first)

	// Another replica starts.
	require.Equal(t, first+1, l.next(first+1, now))
	require.True(t, l.saw(first+1, now))
	require.Equal(t, first, l.oldest.Load())
	require.False(t, l.saw(first+1, now.Add(settle)))
	require.Equal(t, first+1, l.oldest.Load())

	l.saw(10, now) // etcd is restored.
	require.EqualValues(t, 10, l.oldest.Load())
}
