package state

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChangesAreTakenOnceEach(t *testing.T) {
	c := newChanges()
	for _, name := range []string{"b", "a", "b"} {
		c.Add(name)
	}
	names, all := c.Take()
	require.Equal(t, []string{"a", "b"}, names)
	require.False(t, all)
	names, _ = c.Take()
	require.Empty(t, names)
}

func TestChangesThatNobodyTakesDoNotPileUp(t *testing.T) {
	c := newChanges()
	for i := range maxChanges + 2 {
		c.Add(strconv.Itoa(i))
	}
	names, all := c.Take()
	require.Empty(t, names)
	require.True(t, all)
}
