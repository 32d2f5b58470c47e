package planner_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func gpuEntry(s *sim) ledger.Entry {
	return ledger.Read(s.node).Entries[taint.IDOf(parsed(gpu))]
}

func TestTheLedgerKnowsWhatBroughtATaint(t *testing.T) {
	run(t, map[string]func(*testing.T){
		"a registration, and no later write changes that": func(t *testing.T) {
			s := newSim(t, plain).register(inPool)
			born := gpuEntry(s).Given
			require.Equal(t, []any{s.now.Unix(), true, s.p.Hash}, []any{born.At, born.Birth, born.Policy})
			require.Equal(t, born, gpuEntry(s.after(time.Hour).do(dev, drop(gpu)).use(protected).backfill()).Given)
		},
		"a relabel": func(t *testing.T) {
			s := newSim(t, plain).register().after(time.Hour).do(dev, inPool)
			require.Equal(t, ledger.Cause{At: s.now.Unix(), By: dev.Username, Policy: s.p.Hash}, gpuEntry(s).Given)
		},
		"an edit, and not whoever happens to write next": func(t *testing.T) {
			s := newSim(t, none).register(inPool).use(plain).do(dev, label("x=y")).has(gpu)
			require.Equal(t, ledger.Cause{At: s.now.Unix(), Policy: s.p.Hash}, gpuEntry(s).Given)
		},
	})
}

func TestARelabelThatLeavesAProtectedTaintIsToldOnce(t *testing.T) {
	left := []planner.Change{{Action: planner.Keep, Taint: parsed(gpu), By: policy.Clause{Kind: policy.KindRule, Name: "gpu"}}}
	run(t, map[string]func(*testing.T){
		"by the write itself": func(t *testing.T) {
			s := newSim(t, protected).register(inPool).do(dev, label("pool=web"))
			require.Equal(t, []any{left, false}, []any{s.last.Relabelled, s.last.RelabelledUnseen})
			require.Empty(t, s.quiet().do(dev, label("pool=db")).last.Relabelled)
			require.Equal(t, left, s.do(dev, inPool).do(dev, label("pool=web")).last.Relabelled)
		},
		"by backfill, if no webhook saw it": func(t *testing.T) {
			s := newSim(t, protected).register(inPool)
			s.node.Labels["pool"] = "web"
			require.Equal(t, []any{left, true}, []any{s.touch(planner.Touch{}).last.Relabelled, s.last.RelabelledUnseen})
			s.quiet()
		},
		"not if the actor may remove it": func(t *testing.T) {
			require.Empty(t, newSim(t, protected).register(inPool).do(ops, label("pool=web")).has().last.Relabelled)
		},
	})
}

func TestAuthoritativeRemovesWhatAGuardOnlyBans(t *testing.T) {
	s := newSim(t, none).register(put("banned:NoSchedule", "kept:NoSchedule")).
		use("guards: [{name: a, taints: banned, restrict: Add}, {name: b, taints: kept}]\nauthoritative: {allNodes: true}")
	require.Equal(t, planner.Undeclared, s.touch(planner.Touch{}).has("kept:NoSchedule").last.Changes[0].Reason)
}
