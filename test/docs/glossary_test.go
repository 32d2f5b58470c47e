package docs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy/planner"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

func TestTheGlossaryHasEveryState(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(cluster.Root(), "docs", "glossary.md"))
	require.NoError(t, err)
	for _, state := range planner.States {
		assert.Contains(t, string(text), "| **"+string(state)+"** |")
	}
}
