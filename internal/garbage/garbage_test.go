package server

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGarbageGetsAFixedRoomUntilTheHeapIsLarge(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 200, 5: 160, 20: 40, 25: 35, 200: 35} {
		assert.Equal(t, want, gcPercent(liveMiB<<20), liveMiB)
	}
}
