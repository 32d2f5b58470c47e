// Package mutants checks the tests of the five promises: each must fail when the planner breaks its promise.
package mutants

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

// A mutant replaces one piece of a file in policy/planner.
type mutant struct{ test, file, from, to string }

var mutants = map[string]mutant{
	"a new node waits for its NoExecute": {"TestPromise1", "permissions.go", "grantAll:     isNew,", ""},
	"the earlier rule wins":              {"TestPromise1", "claims.go", "for i := range slices.Backward(d.claims) {", "for i := range d.claims {"},
	"nothing protects":                   {"TestPromise2", "claims.go", "\treturn distinct(all)\n", "\treturn distinct(all)[:0]\n"},
	"a relabel lifts protection":         {"TestPromise2", "relabel.go", "if c.rule.Protected || guarded {", "if false && guarded {"},
	"a seal counts for nothing":          {"TestPromise3", "validate.go", "sealed = sealed && changed && w.mutable()", "sealed = false"},
	"an old value is not given back":     {"TestPromise4", "transition.go", "p = p.set(previous, by)", "p = p.set(value{}, by)"},
	"any write may bring NoExecute":      {"TestPromise5", "permissions.go", "grantAll:     isNew,", "grantAll: true,"},
}

func TestEachPromiseHasATestThatCanFail(t *testing.T) {
	for name, m := range mutants {
		t.Run(name, func(t *testing.T) {
			dir, original := t.TempDir(), filepath.Join(cluster.Root(), "policy", "planner", m.file)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), m.from), "the planner has changed; break it in another way")

			broken, overlay := filepath.Join(dir, m.file), filepath.Join(dir, "overlay.json")
			require.NoError(t, os.WriteFile(broken, []byte(strings.Replace(string(source), m.from, m.to, 1)), 0o600))
			replace, err := json.Marshal(map[string]any{"Replace": map[string]string{original: broken}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replace, 0o600))

			out, _, _ := cluster.Streams(exec.Command("go", "-C", cluster.Root(), "test", "-vet=off", "-overlay", overlay, "-run", m.test,
				"./policy/planner", "-rapid.nofailfile", "-rapid.shrinktime=0s"))
			require.Contains(t, out, "--- FAIL: "+m.test)
		})
	}
}
