package server

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGarbageGetsAFixedRoomUntilTheHeapIsLarge(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 250, 5: 200, 20: 50, 25: 40, 200: 40} {
		assert.Equal(t, want, gcPercent(liveMiB<<20), liveMiB)
	}
}
