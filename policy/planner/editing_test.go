package planner_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestWhatAnEditWeakens(t *testing.T) {
	const guard = "guards: [{name: g, taints: 'sec/*', restrict: [Add, Remove], allow: {groups: ops}}]"
	edited := func(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	second := func(allow string) string {
		return protected + "\nguards: [{name: g, taints: gpu, allow: {groups: " + allow + "}}]"
	}
	for name, c := range map[string]struct {
		old, edited string
		want        []string
	}{
		"a typo in the selector":                  {protected, edited(protected, "pool=gpu", "pool=gup"), []string{"gpu stops protecting " + gpu}},
		"protection turned off":                   {protected, plain, []string{"gpu stops protecting " + gpu}},
		"Warn mode":                               {protected, "mode: Warn\n" + protected, []string{"gpu stops protecting " + gpu}},
		"another value":                           {protected, edited(protected, gpu, "gpu=x:NoSchedule"), []string{"gpu protects gpu=x:NoSchedule in place of " + gpu}},
		"a wider allow":                           {protected, edited(protected, "[ops]", "[ops, dev]"), []string{"gpu also allows group dev"}},
		"a wider allow for all rules":             {protected, "allow: {users: eve}\n" + protected, []string{"gpu also allows user eve"}},
		"a rename":                                {protected, edited(protected, "name: gpu", "name: other"), nil},
		"an allow that only moves":                {protected, "allow: {groups: ops}\n" + gpuRule("protected: true"), nil},
		"more protection":                         {plain, protected, nil},
		"a wider allow that a guard still limits": {second("ops"), edited(second("ops"), "[ops]", "[dev]"), nil},
		"the stricter of two protectors goes":     {second("sec"), protected, []string{"g also allows group ops", "g stops guarding the removal of gpu"}},
		"a guard that no taint needs yet":         {guard, none, []string{"g stops guarding the addition of sec/*", "g stops guarding the removal of sec/*"}},
		"a guard that restricts less":             {guard, edited(guard, "Add, ", ""), []string{"g stops guarding the addition of sec/*"}},
		"a narrower pattern":                      {edited(guard, "Add, ", ""), edited(guard, "sec/*", "sec/*:NoExecute"), []string{"g stops guarding the removal of sec/*"}},
		"a wider pattern":                         {guard, edited(guard, "sec/*", "s*"), nil},
	} {
		t.Run(name, func(t *testing.T) {
			for state, s := range map[string]*sim{
				"tainted": newSim(t, c.old).register(inPool), "not backfilled yet": newSim(t, c.old).registerUnseen(inPool),
			} {
				var got []string
				for _, w := range s.weakenedBy(mustParse(t, c.edited)) {
					got = append(got, w.By.Name+" "+w.Change)
				}
				require.Equal(t, c.want, got, state)
			}
		})
	}
}

func TestAReleasedTaintCanBeWeakenedToo(t *testing.T) {
	s := newSim(t, protected).register(inPool).do(ops, drop(gpu))
	require.Empty(t, s.weakenedBy(s.p))
	require.Len(t, s.weakenedBy(mustParse(t, plain)), 1)
}

// Whatever an edit lets somebody newly remove must be reported.
func TestNoWeakeningGoesUnreported(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, drawPolicy(t, features{})).register(drawChanges(t, 5)...).backfill()
		text, actor := drawPolicy(t, features{}), pick(t, "actor", dev, ops)
		if len(s.weakenedBy(mustParse(t, text))) > 0 {
			return
		}
		after := *s
		after.use(text).backfill()
		for _, one := range s.taints() {
			if before, now := *s, after; before.try(actor, drop(one)) != nil {
				require.Equal(t, one, valueOf(now.node, one))
				now.denied(planner.Forbidden, actor, drop(one))
			}
		}
	})
}

func TestWhilePaused(t *testing.T) {
	paused := func(t *testing.T, text string) *sim {
		s := newSim(t, none).register(inPool).use(text)
		s.p = s.p.Pause()
		return s
	}
	run(t, map[string]func(*testing.T){
		"an unrelated write brings nothing": func(t *testing.T) {
			paused(t, gpuRule("labels: {a: b}")).do(dev, label("x=y"), annotate("x", "y")).has().labelled("pool=gpu", "x=y")
		},
		"nor does a touch": func(t *testing.T) { paused(t, plain).backfill().has() },
		"a write that makes a rule select the node does": func(t *testing.T) {
			paused(t, plain).do(dev, label("pool=web")).do(dev, inPool).has(gpu)
		},
		"new nodes are tainted, and stay protected": func(t *testing.T) {
			paused(t, protected).register(inPool).has(gpu).denied(planner.Forbidden, dev, drop(gpu))
		},
		"a dropped taint is put back with the value that it had": func(t *testing.T) {
			s := newSim(t, plain).register(inPool).use("paused: true\n" + strings.Replace(plain, gpu, "gpu=bad:NoSchedule", 1))
			s.do(dev, drop(gpu)).has(gpu)
		},
	})
}

func TestAnAllowedAdditionIsReported(t *testing.T) {
	s := newSim(t, "guards: [{name: g, taints: gpu, restrict: Add, allow: {groups: ops}}]").register().do(ops, put(gpu, "other:NoSchedule"))
	require.Equal(t, []planner.Change{{Taint: parsed(gpu), Action: planner.Add, By: policy.Clause{Kind: policy.KindGuard, Name: "g"}}}, s.last.Allowed)
}
