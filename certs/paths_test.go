package certs

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAPathOpensOnlyItsOwnEntry(t *testing.T) {
	key := []byte("key")
	k := NewManager(Options{})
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

func at(seconds int64) time.Time { return time.Unix(1_000_000+seconds, 0) }

// replace is what a replica does when the paths are due.
func replace(p *paths, stored generation, now time.Time) generation {
	p.saw([]generation{stored}, now)
	fresh := p.next(now)
	p.saw([]generation{fresh}, now)
	return fresh
}

func answers(p *paths, g generation) bool { return g.written() >= p.oldest.Load() }

func TestReplacedPathsAreAnsweredOnlyForAWhile(t *testing.T) {
	var running paths
	first := running.next(at(0))
	second := replace(&running, first, at(100))
	require.True(t, answers(&running, first))
	require.Equal(t, time.Second, running.saw([]generation{second}, at(119)))
	require.True(t, answers(&running, first))
	running.saw([]generation{second}, at(120))
	require.False(t, answers(&running, first))
	require.True(t, answers(&running, second))

	require.False(t, running.areDue(at(100).Add(pathPeriod-time.Second)))
	require.True(t, running.areDue(at(100).Add(pathPeriod)))
	replace(&running, second, at(2000))
	require.False(t, answers(&running, first), "a later overlap brings no older path back")
}

func TestAReplicaThatStartsAnswersWhatAnAPIServerMayStillCall(t *testing.T) {
	first := new(paths).next(at(0))
	second := replace(new(paths), first, at(100))
	var soon, late paths
	third := replace(&soon, second, at(100))
	require.Greater(t, third, second)
	require.True(t, answers(&soon, first))
	replace(&late, third, at(200))
	require.True(t, answers(&late, third))
	require.False(t, answers(&late, second))
}

func TestWhateverIsStoredIsAnswered(t *testing.T) {
	var p paths
	old := new(paths).next(at(0))
	fresh := replace(&p, old, at(100))
	p.saw([]generation{fresh}, at(200))
	require.False(t, answers(&p, old))

	p.saw([]generation{fresh, old}, at(300)) // One configuration is restored.
	require.False(t, p.areDue(at(300)), "whatever put it back must not be fought in a tight loop")
	p.saw([]generation{fresh, old}, at(400))
	require.True(t, answers(&p, old))
	require.True(t, p.areDue(at(400)))
	require.Greater(t, p.next(at(-5000)), fresh, "even with a clock that is behind")
}
