package planner_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const grant = "\nteams: [{name: ml, namespace: ml, allNodes: true, keys: 'ml/*'}]"

var member = authenticationv1.UserInfo{Username: "member"}

func (s *sim) team(text string) *sim {
	p, err := behavior.Language.ParseAcceptedTeam("ml", map[string][]byte{"t.yaml": []byte(testHeader + text)})
	require.NoError(s.t, err)
	s.version++
	p.Revision = uint64(s.version)
	s.p = s.p.Join(map[string]*policy.TeamPolicy{"ml": p})
	s.p.TeamsSyncedTo = p.Revision
	return s
}

func TestATeamsRuleGivesWayToTheMainPolicy(t *testing.T) {
	const ours, theirs, foreign = "ml/a=main:NoSchedule", "ml/a=team:NoSchedule", "ml/a=other:NoSchedule"
	rule := func(fields string) string { return "rules: [{name: r, allNodes: true, " + fields + "}]" }
	gives := func(more string) string { return rule("taints: '" + theirs + "', " + more) }
	const locks, guards = "protected: true, allow: {users: member}", "guards: [{name: g, taints: 'ml/*', restrict: [Add, Remove], allow: {users: member}}]"
	mainGuard := func(restrict string) string {
		return "guards: [{name: g, taints: 'ml/*', restrict: " + restrict + ", allow: {groups: ops}}]" + grant
	}
	run(t, map[string]func(*testing.T){
		"alone it is a rule like any other, which the main policy's allow may release": func(t *testing.T) {
			s := newSim(t, "allow: {groups: ops}"+grant).team(gives(locks)).register().has(theirs)
			s.denied(planner.Forbidden, dev, drop(theirs)).do(member, drop(theirs)).do(dev, put(theirs)).do(ops, drop(theirs)).has()
		},
		"where both give a taint, the main rule alone says its value and who may remove it": func(t *testing.T) {
			main := "rules: [{name: m, nodeSelector: pool=gpu, taints: '" + ours + "', protected: true, allow: {groups: ops}}]" + grant
			s := newSim(t, main).team(gives(locks) + "\n" + guards).register(inPool).has(ours)
			s.denied(planner.Forbidden, member, drop(ours)).do(ops, drop(ours)).backfill().has()
			newSim(t, main).team(gives(locks)).register().has(theirs)
		},
		"its until does not take off what the main policy gave or guards": func(t *testing.T) {
			over := gives("until: {when: 'true'}")
			newSim(t, rule("taints: [{key: ml/a, value: main, effect: NoSchedule, propagation: OnInitialization}]")+grant).team(over).register().backfill().has(ours)
			newSim(t, mainGuard("Remove")).team(over).register(put(foreign)).backfill().has(foreign)
		},
		"it cannot adopt, change or keep off a guarded taint": func(t *testing.T) {
			s := newSim(t, mainGuard("Remove")).register(put(foreign))
			for _, text := range []string{gives("existing: Adopt"), none, gives(""), rule("absent: 'ml/*'"), guards} {
				s.team(text).backfill().has(foreign)
			}
			s.do(ops, drop(foreign))
		},
		"it gives no taint that a guard bans, or that the main policy keeps off": func(t *testing.T) {
			newSim(t, mainGuard("Add")).team(gives("")+"\n"+guards).register().backfill().has().do(ops, put(foreign)).backfill().has(foreign)
			newSim(t, rule("absent: ml/a")+grant).team(gives(locks)).register().backfill().has()
		},
		"it starts no drain that could not close the node": func(t *testing.T) {
			for _, main := range []string{"guards: [{name: m, taints: 'ml/a:NoSchedule', restrict: Add}]", rule("absent: 'ml/a:NoSchedule'")} {
				s := newSim(t, main+strings.Replace(grant, "}]", ", effects: NoExecute}]", 1)).register().team(rule("taints: 'ml/a:NoExecute'"))
				plan := planner.PlanNode(s.p, s.world(), s.node)
				require.Empty(t, plan.Needs)
				require.Contains(t, plan.Overlaps[0].Message, `rule "ml/r" gives way to`)
			}
		},
		"its guard does not make a main rule's taint outlast a relabel": func(t *testing.T) {
			s := newSim(t, "rules: [{name: m, nodeSelector: pool=gpu, taints: '"+ours+"'}]"+grant).team(guards).register(inPool)
			s.do(kubelet, label("pool=web")).backfill().has()
		},
		"its label pulls no node into a main rule, and it takes away none that was there": func(t *testing.T) {
			main := "rules: [{name: m, nodeSelector: ml/tier, taints: '" + gpu + "'}]" + grant
			adopts := rule("labels: {ml/tier: gold}, existing: Adopt")
			newSim(t, main).team(adopts).register().backfill().labelled("ml/tier=gold").has()
			newSim(t, main).register(label("ml/tier=tin")).team(adopts).backfill().team(none).backfill().labelled("ml/tier=tin").has(gpu)
		},
		"its taint does not end a main until, by keeping the DaemonSet off": func(t *testing.T) {
			s := newSim(t, rule("taints: '"+gpu+"', until: {daemonSets: sys/agent}")+grant).team(gives(""))
			s.workloads.template.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
			s.register().backfill().has(gpu, theirs)
		},
		"its whens use up only its own budget": func(t *testing.T) {
			const list = "[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30]"
			text := "rules:\n"
			for i := range 200 {
				text += fmt.Sprintf("- {name: r%d, allNodes: true, taints: '%s', when: '%[3]s.all(a, %[3]s.all(b, %[3]s.all(c, a > 0)))'}\n", i, theirs, list)
			}
			newSim(t, rule("taints: '"+gpu+"', when: node.metadata.name != ''")+grant).team(text).register().has(gpu)
		},
		"a replica that lacks its latest policy gives up no taint that this protects": func(t *testing.T) {
			s := newSim(t, grant).team(none)
			behind := s.p
			s.team(gives(locks)).register().has(theirs)
			s.p = behind
			s.denied(planner.Unrecorded, dev, drop(theirs)).touch(planner.Touch{}).has(theirs)
		},
		"renaming its rule ends no release": func(t *testing.T) {
			s := newSim(t, grant).team(gives(locks)).register().do(member, drop(theirs))
			s.team(strings.Replace(gives(locks), "name: r,", "name: r, nodeNames: other, labels: {ml/b: c}}, {name: s,", 1)).backfill().has()
		},
	})
}

func TestTeamsLeaveTheMainPolicyRoomInALedger(t *testing.T) {
	parse := func(text string) map[string][]byte {
		return map[string][]byte{"p.yaml": []byte("{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, " + text + "}")}
	}
	main, err := behavior.Language.Parse(parse("teams: [{name: ml, namespace: ml, allNodes: true, keys: 'ml/*'}], rules: [{name: r, allNodes: true, taints: 'a:NoSchedule', protected: true}]"))
	require.NoError(t, err)
	withTeam := func(taints int) *policy.Policy {
		var all []string
		for i := range taints {
			all = append(all, fmt.Sprintf("ml/%060d:NoSchedule", i))
		}
		// A policy that is in force stays so when more grants shrink its share.
		team, err := behavior.Language.ParseAcceptedTeam("ml", parse("rules: [{name: r, allNodes: true, taints: '"+strings.Join(all, ",")+"'}]"))
		require.NoError(t, err)
		return main.Join(map[string]*policy.TeamPolicy{"ml": team})
	}
	world, node := planner.World{Now: time.Now()}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
	require.Len(t, planner.Mutate(withTeam(500), world, planner.Write{New: node}).Node.Spec.Taints, 501)

	born := planner.Mutate(withTeam(2000), world, planner.Write{New: node})
	require.Len(t, born.Node.Spec.Taints, 1)
	require.Equal(t, `["a:NoSchedule"]`, born.Node.Annotations["taintkeeper.io/protected"])
	require.Contains(t, born.Problems[0].Message, "no more room for teams")
}
