package planner_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const starting = "starting:NoSchedule"

func untilRule(until, extra string) string {
	return "rules: [{name: agents, nodeSelector: pool=gpu, taints: '" + starting + "', until: {" + until + "}, " + extra + "}]\n"
}

func boot(id string) change { return func(n *corev1.Node) { n.Status.NodeInfo.BootID = id } }

var booted = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func heartbeat(at time.Time) change {
	return func(n *corev1.Node) {
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, LastHeartbeatTime: metav1.NewTime(at)}}
	}
}

func (s *sim) after(d time.Duration) *sim { s.now = s.now.Add(d); return s }

func (s *sim) pod(ready string) *sim { s.workloads.pod = ready; return s }

// quiet checks that a touch changes nothing.
func (s *sim) quiet() *sim {
	before := s.node
	require.True(s.t, sameContent(before, s.touch(planner.Touch{}).node), "%v became %v", before.Annotations, s.node.Annotations)
	return s
}

func (s *sim) waits(text string) *sim {
	require.Contains(s.t, fmt.Sprint(s.statuses(waitStates...)), text)
	return s
}

func needsFastNIC(s *sim) *sim {
	s.workloads.template.NodeSelector = map[string]string{"nic": "fast"}
	s.workloads.template.Tolerations = []corev1.Toleration{{Key: "starting", Operator: corev1.TolerationOpExists}}
	return s
}

func TestUntil(t *testing.T) {
	const driver, locked = "daemonSets: sys/driver", "protected: true"
	agents := untilRule(driver, locked)
	run(t, map[string]func(*testing.T){
		"the taint is protected, until backfill finds the pod Ready": func(t *testing.T) {
			newSim(t, agents).register(inPool).has(starting).after(time.Hour).quiet().waits("DaemonSet sys/driver").
				denied(planner.Forbidden, dev, drop(starting)).
				pod("a").do(dev, label("x=y")).has(starting).backfill().has().
				pod("").quiet()
		},
		"a running node does not get it, and has no ledger": func(t *testing.T) {
			newSim(t, agents).registerUnseen(inPool).backfill().has().noLedger()
		},
		"it comes off whoever put it there": func(t *testing.T) {
			newSim(t, agents).registerUnseen(inPool, put(starting)).backfill().has(starting).pod("a").backfill().has().
				do(dev, put(starting)).backfill().has()
		},
		"it goes with its rule, but not with a rename": func(t *testing.T) {
			newSim(t, agents).register(inPool).use(strings.Replace(agents, "agents", "renamed", 1)).backfill().has(starting).
				use(none).backfill().has().noLedger()
		},
		"a relabelled node keeps it only until the pod is Ready": func(t *testing.T) {
			newSim(t, agents).register(inPool).do(kubelet, label("pool=web")).backfill().has(starting).pod("a").backfill().has()
		},
		"every part must hold": func(t *testing.T) {
			s := newSim(t, untilRule(driver+`, csiDrivers: ebs, when: "'gpu' in node.metadata.labels"`, "")).register(inPool)
			s.pod("a").quiet().waits("CSI driver ebs, its until.when")
			s.workloads.drivers = []string{"ebs"}
			s.quiet().do(kubelet, label("gpu=")).backfill().has()
		},
		"and so must every rule that gave the taint": func(t *testing.T) {
			s := newSim(t, strings.Replace(agents, "}]\n", "}, {name: csi, allNodes: true, taints: '"+starting+"', until: {csiDrivers: ebs}}]", 1))
			s.register(inPool).pod("a").backfill().has(starting).workloads.drivers = []string{"ebs"}
			s.backfill().has()
		},
		"a DaemonSet that rules the node out is not awaited": func(t *testing.T) {
			newSim(t, agents).register(inPool, put("dedicated:NoSchedule")).backfill().has("dedicated:NoSchedule")
			needsFastNIC(newSim(t, agents)).register(inPool, label("nic=slow")).backfill().has()
		},
		"one whose label has not come yet is": func(t *testing.T) {
			needsFastNIC(newSim(t, agents)).register(inPool).backfill().has(starting).waits("it selects the label nic, which the node lacks")
			needsFastNIC(newSim(t, untilRule(driver, ""))).register(inPool).do(dev, label("nic=slow")).backfill().has()
		},
		"only an allowed actor ends a protected wait by ruling it out later": func(t *testing.T) {
			born := func() *sim { return needsFastNIC(newSim(t, agents+"allow: {groups: ops}")).register(inPool) }
			born().do(dev, put("mine:NoSchedule")).backfill().has(starting, "mine:NoSchedule").waits("somebody who is not allowed").
				do(ops, label("x=y")).backfill().has(starting, "mine:NoSchedule")
			born().do(kubelet, label("nic=slow")).backfill().has(starting)
			born().do(ops, label("nic=slow")).backfill().has()
			protectedLater := needsFastNIC(newSim(t, untilRule(driver, ""))).register(inPool).use(agents)
			protectedLater.do(dev, label("nic=slow")).backfill().has(starting)
		},
		"one that is only delayed is": func(t *testing.T) {
			const notReady, cilium = "node.kubernetes.io/not-ready:NoSchedule", "node.cilium.io/agent-not-ready:NoSchedule"
			newSim(t, agents).register(inPool, put(notReady, cilium)).backfill().has(starting, notReady, cilium)
			s := newSim(t, untilRule(driver, "labels: {nic: fast}"))
			s.workloads.template.NodeSelector = map[string]string{"nic": "fast"}
			s.register(inPool).backfill().has(starting)
			s.use(agents).register(inPool, put(cloud)).backfill().has(starting, cloud)
		},
		"one that another rule's taint keeps off is, and the status says so": func(t *testing.T) {
			s := newSim(t, strings.Replace(agents, "}]\n", "}, {name: gpu, allNodes: true, taints: '"+gpu+"'}]", 1))
			s.workloads.template.Tolerations = []corev1.Toleration{{Key: "starting", Operator: corev1.TolerationOpExists}}
			s.register(inPool).backfill().has(starting, gpu).waits("it does not tolerate the policy's taint " + gpu)
			require.True(t, s.wait().Blocked)
			s.pod("a").backfill().has(gpu)
		},
		"a joining node is not given it twice": func(t *testing.T) {
			newSim(t, agents).register(inPool, put(cloud)).pod("a").backfill().pod("").do(dev, drop(cloud)).has()
			// Here the same write also brings another rule's taint.
			both := strings.Replace(agents, "}]\n", "}, {name: late, nodeSelector: late, taints: 'late:NoSchedule'}]", 1)
			newSim(t, both).register(inPool, put(cloud)).pod("a").backfill().pod("").do(dev, drop(cloud), label("late=")).has("late:NoSchedule")
		},
		"a joining node that has lost it settles, though a frozen rule gives it too": func(t *testing.T) {
			frozen := `rules: [{name: frozen, allNodes: true, when: "node.metadata.labels.zone == ''", taints: '` + starting + "'}, "
			newSim(t, strings.Replace(agents, "rules: [", frozen, 1)).pod("a").registerUnseen(inPool, put(cloud)).backfill().has(cloud).quiet()
		},
		"it fails closed while a DaemonSet cannot be read": func(t *testing.T) {
			s := newSim(t, untilRule(driver+", timeout: 1m, onTimeout: Remove", locked)).pod("a")
			s.workloads.err = errors.New("it does not exist")
			defer func() { s.after(time.Minute).backfill().has() }()
			s.register(inPool).has(starting).quiet().denied(planner.Forbidden, dev, drop(starting))
			require.Equal(t, `[rule "agents" is frozen: until: DaemonSet sys/driver: it does not exist]`, fmt.Sprint(s.statuses(planner.Frozen)))
		},
		"a when that fails still lets a new node have the taint": func(t *testing.T) {
			s := newSim(t, untilRule(`when: "node.metadata.labels.gpu == 'ready'"`, "")).register(inPool).has(starting)
			require.Contains(t, s.last.Problems[0].Message, "until.when")
			s.do(kubelet, label("gpu=ready")).backfill().has()
		},
		"a timeout is reported, or removes the taint": func(t *testing.T) {
			s := newSim(t, untilRule(driver+", timeout: 10m", "")).register(inPool)
			require.Equal(t, s.now.Add(10*time.Minute), planner.PlanNode(s.p, s.world(), s.node).Recheck)
			require.True(t, s.after(10*time.Minute).quiet().wait().Overdue)
			s.use(untilRule(driver+", timeout: 11m, onTimeout: Remove", "")).backfill().has(starting).after(time.Minute).backfill().has()
			require.Equal(t, "WaitTimedOut", s.last.Notes[0].Event)
		},
	})
}

func TestAgainOnReboot(t *testing.T) {
	again := untilRule("daemonSets: sys/driver, again: OnReboot", "protected: true")
	running := func(t *testing.T) *sim { return newSim(t, again).register(inPool, boot("1")).pod("a").backfill().has() }
	run(t, map[string]func(*testing.T){
		"a Ready from before the reboot does not count": func(t *testing.T) {
			running(t).do(kubelet, boot("2")).backfill().has(starting).quiet().pod("").quiet().pod("b").backfill().has()
		},
		"nor does one from a restart before it": func(t *testing.T) {
			running(t).pod("b").backfill().has().pod("").quiet().pod("b").do(kubelet, boot("2")).backfill().has(starting)
		},
		"a reboot that is noticed late strands nothing": func(t *testing.T) {
			s := running(t).do(kubelet, boot("2"), heartbeat(booted)).pod("b")
			s.workloads.readySince = booted.Add(time.Second)
			s.backfill().has().quiet().do(kubelet, boot("3")).backfill().has(starting)
		},
		"a pod that changed unseen, perhaps before the reboot, counts once the kubelet has had time to say otherwise": func(t *testing.T) {
			s := running(t).pod("b").do(kubelet, boot("2"), heartbeat(booted))
			s.workloads.readySince = booted.Add(-time.Second)
			s.backfill().has(starting).after(9 * time.Second).quiet().after(time.Second).backfill().has()
		},
		"the wait outlasts another rule with that taint": func(t *testing.T) {
			both := strings.Replace(again, "}]\n", "}, {name: other, allNodes: true, taints: '"+starting+"'}]", 1)
			running(t).use(both).backfill().do(kubelet, boot("2")).backfill().use(again).backfill().has(starting).pod("b").backfill().has()
		},
		"a node that ran before the rule is followed too": func(t *testing.T) {
			newSim(t, again).pod("a").registerUnseen(inPool, boot("1")).backfill().has().do(kubelet, boot("2")).backfill().has(starting)
		},
		"a first boot ID is no reboot": func(t *testing.T) {
			newSim(t, again).register(inPool).pod("a").backfill().do(kubelet, boot("1")).backfill().has()
		},
		"a reboot in the middle of a wait counts": func(t *testing.T) {
			s := newSim(t, untilRule("daemonSets: sys/driver, csiDrivers: ebs, again: OnReboot", "")).register(inPool, boot("1"))
			s.pod("a").backfill().do(kubelet, boot("2")).workloads.drivers = []string{"ebs"}
			s.backfill().after(time.Hour).backfill().has(starting).pod("b").backfill().has()
		},
		"a pause does not put it off": func(t *testing.T) {
			running(t).use(again+"paused: true").pod("b").backfill().do(kubelet, boot("2")).backfill().has(starting).pod("c").backfill().has()
		},
	})
}

func TestForAndClearAfter(t *testing.T) {
	rule := func(extra string) string {
		return `rules: [{name: sick, allNodes: true, when: "node.status.phase == 'Sick'", taints: '` + slow + "', " + extra + "}]\n"
	}
	both := rule("for: 5m, clearAfter: 10m, protected: true")
	tainted := func(t *testing.T) *sim {
		return newSim(t, both).register(sick).has().after(5 * time.Minute).backfill().has(slow)
	}
	run(t, map[string]func(*testing.T){
		"a break starts the wait anew": func(t *testing.T) {
			newSim(t, both).register(sick).after(4*time.Minute).quiet().do(kubelet, well).backfill().noLedger().
				do(kubelet, sick).backfill().after(5*time.Minute - time.Second).quiet().after(time.Second).backfill().has(slow)
		},
		"even one that is over before the touch lands": func(t *testing.T) {
			s := newSim(t, both).register(sick).after(4*time.Minute).do(kubelet, well)
			interrupted := planner.PlanNode(s.p, s.world(), s.node).Interrupted
			s.do(kubelet, sick).touch(planner.Touch{Interrupted: interrupted}).after(time.Minute).quiet()
			require.Empty(t, planner.PlanTouch(s.p, s.world(), s.node, planner.Touch{Interrupted: interrupted}).Interrupted)
		},
		"the taint stays protected while it clears": func(t *testing.T) {
			tainted(t).do(kubelet, well).backfill().after(9*time.Minute).denied(planner.Forbidden, dev, drop(slow)).
				do(kubelet, sick).backfill().do(kubelet, well).backfill().after(9 * time.Minute).quiet().
				after(time.Minute).backfill().has().noLedger()
		},
		"a rename keeps the time": func(t *testing.T) {
			newSim(t, both).register(sick).after(4 * time.Minute).use(strings.Replace(both, "name: sick", "name: ill", 1)).backfill().
				after(time.Minute).backfill().has(slow)
		},
		"an edit takes effect at once": func(t *testing.T) {
			tainted(t).use(strings.Replace(both, "'Sick'", "'Dead'", 1)).backfill().has().noLedger()
			tainted(t).use(none).backfill().has().noLedger()
			tainted(t).use(strings.Replace(both, "'Sick'", "'Sick' && true", 1)).backfill().has(slow)
			newSim(t, both).register(sick).after(time.Minute).use(rule("for: 1m")).backfill().has(slow)
		},
		"a timed taint with the rule's key does not make it skip its for": func(t *testing.T) {
			s := newSim(t, rule("for: 5m")).register().do(dev, put("slow=timed:NoSchedule"), asking(slow, "1m"))
			s.do(kubelet, sick).backfill().has("slow=timed:NoSchedule").after(time.Minute).backfill().has().after(4 * time.Minute).backfill().has(slow)
		},
		"adding for takes no taint off": func(t *testing.T) {
			newSim(t, rule("")).register(sick).use(both).backfill().has(slow)
		},
		"a source's taints outlast its object": func(t *testing.T) {
			s := newSim(t, "rules: [{name: m, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node, taintsFrom: taints}, clearAfter: 1m}]")
			s.source.items = []map[string]any{{"node": "n", "taints": slow}}
			s.register().source.items = nil
			s.backfill().has(slow).after(time.Minute).backfill().has().noLedger()
		},
		"a time in the future is corrected": func(t *testing.T) {
			newSim(t, both).register(sick).after(-24 * time.Hour).backfill().after(5 * time.Minute).backfill().has(slow)
		},
		"a replica that is behind keeps the record": func(t *testing.T) {
			s := newSim(t, none)
			behind := s.p
			current := s.use(both).register(sick).p
			s.p = behind
			s.do(dev, label("x=y")).p = current
			s.after(5 * time.Minute).backfill().has(slow)
		},
	})
}

func TestARunningNodeGetsACappedTaintOnlyFromATouchThatGrantsIt(t *testing.T) {
	s := newSim(t, gpuRule("maxNodes: 1, labels: {a: b}"))
	s.register(inPool).has(gpu).do(dev, drop(gpu)).has(gpu)
	s.register().do(dev, inPool).has().labelled("pool=gpu", "a=b").touch(planner.Touch{}).has().backfill().has(gpu)
}
