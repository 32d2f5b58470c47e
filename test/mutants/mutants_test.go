// Package mutants checks the simulation: it must fail, and name the promise, when the code is broken on purpose.
package mutants

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

// A mutant replaces one piece of a file. The simulation must then fail with the message.
type mutant struct{ message, file, from, to string }

const planner, schedule = "policy/planner/", "internal/common/schedule/"

var mutants = map[string]mutant{
	"a new node waits for its NoExecute": {"promise 1", planner + "permissions.go", "grantAll:     isNew,", ""},
	"an until is over at once":           {"promise 1", planner + "until.go", "len(u.missing) == 0 || gaveUp", "true || gaveUp"},
	"a reboot goes unnoticed":            {"promise 1", planner + "until_boot.go", "b.isNew = follows &&", "b.isNew = false && follows &&"},
	"nothing protects":                   {"promise 2", planner + "protection.go", "\treturn distinct(all)\n", "\treturn distinct(all)[:0]\n"},
	"a relabel lifts protection":         {"promise 2", planner + "relabel.go", "if c.rule.Protected || guardedFor(c.rule) {", "if false && guardedFor(c.rule) {"},
	"a seal counts for nothing":          {"promise 3", planner + "validate.go", "sealed = sealed && changed && w.mutable()", "sealed = sealed && w.Actor.Username != `system:kube-controller-manager`"},
	"an old value is not given back":     {"promise 4", planner + "transition.go", "p = p.set(previous, by)", "p = p.set(value{}, by)"},
	"for is not waited out":              {"promise 4", planner + "delay.go", "if now.Before(r.Since.Add(life.For)) {", "if false {"},
	"clearAfter is not waited out":       {"promise 4", planner + "delay.go", "if now.Before(r.Since.Add(life.ClearAfter)) {", "if false {"},
	"any write may bring NoExecute":      {"promise 5", planner + "permissions.go", "grantAll:     isNew,", "grantAll: true,"},

	"a turn does not keep to the interval": {"promise 5", schedule + "schedule.go", "s.takingTurn, s.nextTurn = false, r.NextTurn", "s.takingTurn = false"},
	"maxNodes holds nothing":               {"promise 5", schedule + "limits.go", "[]limit{maxEvictingNodes, maxNodes}", "[]limit{maxEvictingNodes}"},
	"maxEvictingNodes holds nothing":       {"promise 5", schedule + "limits.go", "[]limit{maxEvictingNodes, maxNodes}", "[]limit{maxNodes}"},
	"a drain does not wait for pods":       {"promise 5", schedule + "drain.go", "if !c.Drains || forced {", "if true || forced {"},
	"a roll has no limit":                  {"promise 5", schedule + "roll.go", "-t.counts[count{rule.Clause, hasPlace}], 0)", ", 0)"},
	"a roll frees a down node's place":     {"promise 5", planner + "roll.go", "case !downSince.IsZero() && !in.may.isNew:", "case false:"},
	"an absent taint never comes back":     {"promise 4", planner + "absent.go", "case a.Adopted, present", "case true, present"},
	"a team reaches any node":              {"isolation", "policy/team_join.go", "s.Selector = slices.Concat(t.Selector, s.Selector)", ""},
	"a team guards any key":                {"isolation", "policy/team_join.go", "g.Patterns = t.narrowPatterns(g.Patterns)", ""},
	"a hold never ends":                    {"promise 1", schedule + "queues.go", "l.held = s.tally.holds(q)", "l.held = wasHeld || s.tally.holds(q)"},
	"no timer wakes the scheduler":         {"promise", schedule + "schedule.go", "n.forget(now), n.recheck)", "n.forget(now), time.Time{})"},
}

// storiesFor returns the test that is to catch a mutant. It stops at the first story that does.
func storiesFor(mutant string) string {
	switch {
	case strings.HasPrefix(mutant, "a team "):
		return "TestNoTeam"
	case strings.HasPrefix(mutant, "a roll "):
		return "TestEveryRoll"
	default:
		return "TestEveryStory"
	}
}

func TestTheSimulationCatchesEachMutant(t *testing.T) {
	for name, m := range mutants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, original := t.TempDir(), filepath.Join(cluster.Root(), m.file)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), m.from), "the code has changed; break it in another way")

			broken, overlay := filepath.Join(dir, "broken.go"), filepath.Join(dir, "overlay.json")
			require.NoError(t, os.WriteFile(broken, []byte(strings.Replace(string(source), m.from, m.to, 1)), 0o600))
			replace, err := json.Marshal(map[string]any{"Replace": map[string]string{original: broken}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replace, 0o600))

			out, _, _ := cluster.Streams(exec.Command("go", "-C", cluster.Root(), "test", "-vet=off", "-overlay", overlay, "-ldflags=-s -w",
				"./internal/simulation", "-run", storiesFor(name), "-rapid.checks=3000", "-rapid.shrinktime=0s"))
			require.Contains(t, out, "--- FAIL")
			require.Contains(t, out, m.message)
			t.Log(regexp.MustCompile(`failed after \d+ tests.*`).FindString(out))
		})
	}
}
