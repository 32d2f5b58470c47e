package integration

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// everyLedgerState is a policy under which stillNodes leaves each kind of entry in some ledger.
const everyLedgerState = protected + `  releaseFor: 24h
- {name: overrides, nodeSelector: pool=web, taints: 'web=new:NoSchedule', labels: {rack: r1}}
- {name: adopts, nodeSelector: pool=web, taints: 'adopted:NoSchedule', existing: Adopt}
- {name: keeps, nodeSelector: pool=web, taints: 'kept:NoSchedule', existing: Keep}
- {name: once, nodeSelector: pool=web, taints: [{key: once, effect: NoSchedule, propagation: OnInitialization}]}
- {name: evicts, nodeSelector: retired, taints: '` + evict + `'}
- {name: frozen, nodeSelector: size, when: 'int(node.metadata.labels.size) > 0', taints: 'sized:NoSchedule', protected: true}
- {name: trial, nodeSelector: pool=trial, taints: 'trial:NoSchedule', mode: Enforce}
- {name: rolls, nodeSelector: rack=r12, taints: 'firmware:NoSchedule', maxUnavailable: 1}
guards: [{name: guard, taints: example.com/by-hand, allow: {groups: ops}}]
authoritative: {nodeSelector: managed}
teams: [{name: ml, namespace: ml, nodeSelector: pool=ml, keys: 'ml.example.com/*'}]
`

const teamPolicy = `rules:
- {name: training, allNodes: true, taints: '` + training + `', protected: true}
- {name: plain, allNodes: true, taints: 'ml.example.com/plain:NoSchedule'}`

// placed has a place in a roll. This release adds the roll's taints to that record, once.
const placed = "placed"

// stillNodes makes nodes that nobody changes afterwards, and returns their names.
func stillNodes(h harness.H) []string {
	dev, ops := h.As("dev"), h.As("ops", "ops")
	h.RegisterReady(placed, "rack=r12")
	h.RegisterReady("queued", "rack=r12")
	h.Policy(harness.Header + everyLedgerState + "---\n" + harness.Header + "rules: [{name: dropped, nodeSelector: pool=none, taints: 'x:NoSchedule', protected: true}]")
	for _, name := range []string{"born", "released", "revalued", "relabelled"} {
		h.Register(name, "pool=gpu")
	}
	h.OK(ops.SetTaints("released"))
	h.OK(ops.SetTaints("revalued", "nvidia.com/gpu=low:NoSchedule"))
	h.OK(dev.Label("relabelled", "pool", "other"))
	h.Register("web", "pool=web,rack=r0,managed=", "web=old:NoSchedule", "adopted:NoSchedule", "kept=mine:NoSchedule")
	h.Register("joining", "pool=web", cloud)
	h.Register("guarded", "", hand)
	h.Register("evicted", "")
	h.OK(dev.Label("evicted", "retired", ""))
	h.Register("frozen", "size=1")
	h.OK(dev.Label("frozen", "size", "x"))
	h.Register("trial", "pool=trial")
	h.Register("restarting", "")
	h.OK(dev.SetTaints("restarting", cloud))
	h.Register("plain", "")
	h.Kubectl("create", "namespace", "ml")
	h.TeamPolicy("ml", "rules: []")
	h.TeamPolicy("ml", teamPolicy)
	h.Register("team", "pool=ml")
	h.Gets("team", "ml.example.com/plain:NoSchedule", training)
	h.Policy(strings.Replace(everyLedgerState, "mode: Enforce", "mode: Warn", 1))
	h.Gets("evicted", evict)
	h.Gets(placed, "firmware:NoSchedule")
	h.SettleWithFrozen(1)

	var all []string
	for _, node := range h.Nodes() {
		all = append(all, node.Name)
	}
	return all
}

func TestUpgradingFromTheLastReleaseAndRollingBack(t *testing.T) {
	oldTree := harness.LastRelease(t)
	oldBinary, err := cluster.BuildFrom(oldTree, t.TempDir())
	require.NoError(t, err)
	f := &fleet{H: harness.Own(t, oldBinary), random: rand.New(rand.NewPCG(*seed, 0))}
	f.Must(f.HelmFrom(oldTree))
	f.service = newService(t, f.WebhookPort)
	f.start(0)
	f.start(1)
	f.Await(f.Reached)
	still := stillNodes(f.H)
	rollIsWhereItWas := func() { says(f.H, "0 done, 1 in progress (0 drained), 1 queued", "status") }
	rollIsWhereItWas()
	f.Denied(f.As("before-the-upgrade").SetTaints("born"))
	says(f.H, "before-the-upgrade", "audit")
	var history, teamHistory string
	harness.Eventually(f.H, 4, func() int { // The replica that knows an author may add it later.
		history, _ = f.Run(0, "history", "-o=json")
		teamHistory, _ = f.Run(0, "history", "--team=ml", "-o=json")
		return strings.Count(history+teamHistory, `"admin"`)
	})
	versions, oldPath := f.WatchNodes(), f.WebhookPaths()["policy"]

	// exercise makes writes whose two webhook calls are dealt out to any replica, and
	// then has the leader look at every node.
	exercise := func(name string) {
		for round := range 6 {
			f.service.dropHealthyConnections()
			f.Await(f.Reached)
			f.mixedWrites(fmt.Sprint(name, "-", round), still)
		}
		f.leader()
		f.SettleWithFrozen(1)
		f.Run(0, "backfill")
		rollIsWhereItWas()
	}

	// These are the changelog's steps.
	generatedBefore := []string{"validatingadmissionpolicy", names.Gate, names.TolerationPolicy, names.TolerationWarnings}
	f.Kubectl(slices.Concat([]string{"annotate"}, generatedBefore, []string{"helm.sh/resource-policy=keep"})...)
	f.expectNoFailedCall(func() {
		f.UnderLoad(func() {
			f.Must(f.Helm())
			require.NotEmpty(t, f.Kubectl("get", "validatingadmissionpolicy", names.Gate, "-ojsonpath={.spec.validations}"))
			f.Binary = binary
			for i, old := range f.replicas {
				f.start(i)
				f.mixedWrites(fmt.Sprint("mixed-", i), still)
				old.Stop()
			}
			// The paths of the old release are replaced, and their overlap ends.
			f.Replica = f.replicas[0].Replica
			harness.Eventually(f.H, http.StatusNotFound, func() int { return forgeDenial(f.H, oldPath) })
		})
	})
	exercise("upgraded")
	says(f.H, strings.TrimSpace(history), "history", "-o=json")
	says(f.H, strings.TrimSpace(teamHistory), "history", "--team=ml", "-o=json")
	says(f.H, "before-the-upgrade", "audit")
	awaitGenerated(f.H, names.Gate, names.Birth)
	statusSays(f.H, 1, "working")

	for _, r := range f.replicas {
		r.Stop()
	}
	f.Kubectl(slices.Concat([]string{"delete", "--ignore-not-found"}, generatedBefore)...)
	f.Must(f.HelmFrom(oldTree, "--force-conflicts"))
	f.Binary = oldBinary
	f.start(0)
	f.start(1)
	exercise("rolled-back")
	says(f.H, strings.TrimSpace(history), "history", "-o=json")
	says(f.H, "before-the-upgrade", "audit")

	f.Kubectl(slices.Concat([]string{"annotate"}, generatedBefore, []string{"helm.sh/resource-policy=keep"})...)
	f.Must(f.Helm("--force-conflicts"))
	f.Binary = binary
	f.replaceAll(func(int) []string { return nil })
	f.loseEachObject(still)
	exercise("after-the-losses")

	for _, name := range still {
		for _, version := range versions.All(name) {
			require.Equal(t, harness.TaintsOf(versions.First(name)), harness.TaintsOf(version), name)
			require.Equal(t, versions.First(name).Labels, version.Labels, name)
		}
		rewrites := map[string]int{placed: 1}[name]
		require.Len(t, versions.States(name), 1+rewrites, "the ledger of %s changed", name)
	}
}

// loseEachObject deletes each of taintkeeper's own objects in turn, and then all at once: while the replicas are up, and while they are down.
func (f *fleet) loseEachObject(still []string) {
	losses := [][]string{
		{"configmap/" + names.StatusConfigMap}, {"configmap/" + names.HistoryConfigMap}, {"configmap/" + names.JournalConfigMap},
		{"controllerrevisions", "-l", names.Team}, {"controllerrevisions", "-l", "!" + names.Team},
		{"secret/" + names.Secret}, {"leases", "--all"}, {"validatingadmissionpolicy/" + names.Gate},
	}
	var cases [][][]string
	for _, loss := range losses {
		cases = append(cases, [][]string{loss})
	}
	// A confirmation would put the policies in force, whatever else is known.
	for _, namespace := range []string{names.Namespace, "ml"} {
		f.Kubectl("annotate", "configmap", "-n", namespace, names.PolicyConfigMap, names.Confirm+"-")
	}
	for i, lost := range append(cases, losses) {
		for _, down := range []bool{false, true} {
			f.T.Log("losing", lost, "while down:", down)
			if down {
				f.replicas[0].Kill()
				f.replicas[1].Kill()
			}
			for _, what := range lost {
				f.Kubectl(append([]string{"delete", "--ignore-not-found", "--wait=false"}, what...)...)
			}
			if down {
				f.start(0)
				f.start(1)
			}
			f.Await(f.Reached)
			harness.Eventually(f.H, 2, func() int { return len(strings.Fields(f.Kubectl("get", "controllerrevisions", "-o=name"))) })
			f.AwaitText(harness.TeamHash(teamPolicy), f.Status)
			f.AwaitGate("pool")
			f.Await(func() error { _, err := cluster.Output(f.Command(f.Binary, "backfill")); return err })
			harness.Eventually(f.H, true, func() bool { return slices.Contains(f.DryRun(harness.Node("new", "pool=ml")), training) })
			f.Denied(f.As("dev").SetTaints("team"))
			f.mixedWrites(fmt.Sprint("loss-", i, "-", down), still)
		}
	}
}

// mixedWrites requires the right answer to a write of each kind.
func (f *fleet) mixedWrites(name string, still []string) {
	dev, ops := f.As("dev"), f.As("ops", "ops")
	for _, node := range still {
		f.OK(dev.Patch(node, fmt.Sprintf(`{"metadata":{"annotations":{"note":%q}}}`, name)))
	}
	f.Denied(dev.SetTaints("relabelled"))
	f.Denied(dev.SetTaints("guarded"))

	f.Has(f.Register(name, "pool=gpu"), gpu)
	f.Denied(dev.SetTaints(name))
	f.Has(f.OK(ops.SetTaints(name)))
	f.Has(f.OK(dev.SetTaints(name, gpu, hand)), gpu, hand)
	f.Has(f.OK(dev.Label(name, "pool", "other")), gpu, hand)
	require.Empty(f.T, harness.LedgerOf(f.OK(ops.SetTaints(name))))
	f.Kubectl("delete", "node", name)
}
