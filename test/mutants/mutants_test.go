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

const planner, behavior, forecast, schedule = "policy/planner/", "policy/behavior/", "internal/forecast/", "internal/backfill/schedule/"

const delay, drain, roll, until = behavior + "delay/", behavior + "drain/", behavior + "roll/", behavior + "until/"

var mutants = map[string]mutant{
	"a new node waits for its NoExecute": {"promise 1", planner + "permissions.go", "needsNoPermit: isNew,", ""},
	"an until is over at once":           {"promise 1", until + "step.go", "len(u.missing) == 0 || gaveUp", "true || gaveUp"},
	"a reboot goes unnoticed":            {"promise 1", until + "boot.go", "b.isNew = follows &&", "b.isNew = false && follows &&"},
	"nothing protects":                   {"promise 2", planner + "protection.go", "\treturn distinct(all)\n", "\treturn distinct(all)[:0]\n"},
	"a relabel lifts protection":         {"promise 2", planner + "relabel.go", "if c.Rule.Protected || guardedFor(c.Rule) {", "if false && guardedFor(c.Rule) {"},
	"a seal counts for nothing":          {"promise 3", planner + "validate.go", "sealed = sealed && changed && w.mutable()", "sealed = sealed && w.Actor.Username != `system:kube-controller-manager`"},
	"an old value is not given back":     {"promise 4", planner + "transition.go", "p = p.set(previous, by)", "p = p.set(Value{}, by)"},
	"for is not waited out":              {"promise 4", delay + "step.go", "if now.Before(r.Since.Add(s.startAfter)) {", "if false {"},
	"clearAfter is not waited out":       {"promise 4", delay + "step.go", "if now.Before(r.Since.Add(s.clearAfter)) {", "if false {"},
	"any write may bring NoExecute":      {"promise 5", planner + "permissions.go", "needsNoPermit: isNew,", "needsNoPermit: true,"},

	"a wait goes on through a break":         {"after a break in its for", delay + "step.go", "if broken || from.Edited {", "if from.Edited {"},
	"a wait is forgotten while it is frozen": {"within its clearAfter", delay + "step.go", "\t\tout.Keep(stored)\n", ""},

	"a turn does not keep to the interval":  {"promise 5", schedule + "schedule.go", "s.turns[r.Turn].next = false, r.NextTurn", "_ = false, r.NextTurn"},
	"maxNodes holds nothing":                {"promise 5", schedule + "limits.go", "{maxEvictingNodes, maxNodes, ", "{maxEvictingNodes, "},
	"maxEvictingNodes holds nothing":        {"promise 5", schedule + "limits.go", "{maxEvictingNodes, maxNodes, ", "{maxNodes, "},
	"a drain does not wait for pods":        {"past a disruption budget", schedule + "pods.go", "r.Drains && !r.Forced", "false"},
	"a drain ignores a refusal to evict":    {"a refusal to evict", schedule + "survey.go", " || site.Refused(pod)", ""},
	"a drain counts on a held rule":         {"promise", drain + "step.go", "found.Present && winner != nil && !winner.Live()", "winner != nil"},
	"a drain goes on past a release":        {"after its release", planner + "moves.go", "may.withheld = from.steps.withheld", ""},
	"a roll has no limit":                   {"got a place", schedule + "limits.go", ", placed, unavailable}", "}"},
	"a roll counts only its places":         {"is unavailable", schedule + "limits.go", ", placed, unavailable}", ", placed}"},
	"a roll does not wait for minReady":     {"got a place", roll + "place.go", "since.Add(o.minReady)", "since"},
	"a roll frees a down node's place":      {"got a place", roll + "place.go", "return r.In(returning, in.Now)", "return record{}"},
	"a roll ignores a cordon":               {"got a place", roll + "place.go", "case in.Node.Spec.Unschedulable:", "case false:"},
	"a roll ignores an until":               {"got a place", roll + "place.go", "s != nil && policy.Closes(t.Effect)", "false"},
	"a roll forgets a place at an edit":     {"got a place", roll + "place.go", "if sharesKey &&", "if false && sharesKey &&"},
	"a roll forgets a place in Warn mode":   {"got a place", roll + "place.go", "\tout.FollowsMarks = true\n", "\tif out.FollowsMarks = true; rule.Warn {\nreturn\n}\n"},
	"a roll closes a new node":              {"born closed", roll + "roll.go", "return getsPlace ||", "return in.IsNew || getsPlace ||"},
	"a roll passes over no node":            {"promise 1", roll + "place.go", "case releasedNow && concerned", "case false && releasedNow && concerned"},
	"a roll's release leaves a taint":       {"has some of its taints", planner + "judge.go", "if shared ||", "if true || shared ||"},
	"a roll drains past a spent budget":     {"is called drained", schedule + "survey.go", "len(doomed)+len(s.Blockers) > 0", "len(doomed) > 0"},
	"a roll counts a released node as done": {"count as done", schedule + "places.go", "case !is(planner.Matched) && !is(planner.Skipped):", "default:"},
	"an absent taint never comes back":      {"promise 4", behavior + "absent/absent.go", "case a.Adopted, isBack", "case true, isBack"},
	"a team reaches any node":               {"promise 4", "policy/team_join.go", "s.Selector = slices.Concat(t.Selector, s.Selector)", ""},
	"a team guards any key":                 {"isolation", "policy/team_join.go", "g.Patterns = t.narrowPatterns(g.Patterns)", ""},
	"a hold never ends":                     {"promise 1", schedule + "needs.go", "l.blocked = s.tally.blocker(q) != nil", "l.blocked = wasKept || s.tally.blocker(q) != nil"},
	"no timer wakes the scheduler":          {"promise", schedule + "schedule.go", "n.forget(now), n.recheck)", "n.forget(now), time.Time{})"},

	"a forecast does not wait":        {"forecast: node", forecast + "impact/cluster.go", "forecast.Forever, in,", "0, in,"},
	"a forecast leaves out the teams": {"forecast: node", forecast + "forecast.go", "policy: p.Resume(),", "policy: p.Resume().Own(),"},
	"a forecast sees no weakening":    {"lifted the protection", forecast + "impact/risk.go", "if len(r.Weakened) > 0 {", "if false {"},
	"a forecast sees no evictions":    {"NoExecute to several", forecast + "impact/risk.go", "if n <= 1 || 10*n <= e.running {", "if true {"},
}

// storiesFor returns the test that is to catch a mutant. It stops at the first story that does.
func storiesFor(mutant string) string {
	switch {
	case strings.HasPrefix(mutant, "a team "):
		return "TestNoTeam"
	case strings.HasPrefix(mutant, "a roll"):
		return "TestEveryRoll"
	case strings.HasPrefix(mutant, "a drain "):
		return "TestEveryDrain"
	case strings.HasPrefix(mutant, "a wait "):
		return "TestEveryWait"
	case strings.HasPrefix(mutant, "a forecast "):
		return "TestAnEditEnds"
	default:
		return "TestEveryStoryKeeps"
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
			files := map[string]string{original: broken}
			if !strings.HasPrefix(name, "a forecast ") { // That test imports half of the product, which each mutant would compile anew.
				files[filepath.Join(cluster.Root(), "internal", "simulation", "forecast_test.go")] = ""
			}
			replace, err := json.Marshal(map[string]any{"Replace": files})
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
