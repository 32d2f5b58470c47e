package names

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManifestsUseTheSameNames(t *testing.T) {
	manifests, err := os.ReadFile("../../deploy/install.yaml")
	require.NoError(t, err)
	for _, name := range []string{
		Namespace, Gate, TolerationWarnings, PolicyConfigMap, StatusConfigMap, HistoryConfigMap, JournalConfigMap, Secret, EvictionLease,
		Ledger, Protected, Guarded, Touch, strings.Split(LockFailure, `"`)[1],
	} {
		assert.True(t, bytes.Contains(manifests, []byte(name)), name)
	}
}
