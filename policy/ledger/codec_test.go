package ledger

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

var gpu, dimm = taint.ID{Key: "gpu", Effect: "NoSchedule"}, taint.ID{Key: "dimm", Effect: "NoSchedule"}

func decode(text string) Ledger { return Decode(map[string]string{names.Ledger: text}) }

func encode(l Ledger) string {
	text, _ := l.Encode()
	return text
}

// Every later release must read testdata/v2.json. Never edit it: add another.
func TestVersion2OpensWhole(t *testing.T) {
	golden, err := os.ReadFile("testdata/v2.json")
	require.NoError(t, err)
	l, ten := decode(string(golden)), time.Date(2030, 1, 1, 10, 0, 0, 0, time.UTC)
	require.NoError(t, l.Problem)
	require.Equal(t, Record{Rule: "agents", Phase: "waiting", Since: ten.Add(-time.Hour), Memory: []byte(`{"bootID":"b1"}`)}, l.Rules["a"])
	require.Equal(t, Exception{By: "dev", At: ten, Until: ten.Add(2 * time.Hour), Reason: "bad DIMM"}, l.Entries[dimm].Timer)
	require.Equal(t, Released, l.Entries[gpu].State)
	require.Equal(t, strings.TrimSpace(string(golden)), encode(l))
}

func TestUnknownFieldsAreKeptAtEveryLevel(t *testing.T) {
	for _, text := range []string{
		`{"version":2,"node":"uid","next":[1]}`,
		`{"version":1,"node":"uid","labels":{"a":{"origin":"added","next":{"a":"b"}}}}`,
		`{"version":2,"node":"uid","taints":{"gpu:NoSchedule":{"release":{"by":"ops","at":"2030-01-01T10:00:00Z","next":null}}}}`,
		`{"version":2,"node":"uid","rules":{"a":{"rule":"a","phase":"next","next":1.10}}}`,
	} {
		require.Equal(t, text, encode(decode(text).Clone()))
	}
}

func TestOneBadEntrySpoilsNoOther(t *testing.T) {
	for _, bad := range []string{
		`"x:NoSchedule":7`, `"x:NoSchedule":{"origin":"stolen"}`, `"x:NoSchedule":{"previous":"not valid"}`,
		`"x:NoSchedule":{"release":{"at":"noon"}}`, `"x":{}`, `"karpenter.sh/disrupted:NoSchedule":{"origin":"added"}`,
	} {
		l := decode(`{"version":1,"taints":{` + bad + `,"gpu:NoSchedule":{"origin":"added"}}}`)
		require.ErrorContains(t, l.Problem, "the ledger's entry for "+bad[:2], bad)
		require.Equal(t, map[taint.ID]Entry{gpu: {Origin: Added}}, l.Entries, bad)
	}
}
