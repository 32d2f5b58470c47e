package planner_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// TestMain seeds the properties. -rapid.seed=0 -rapid.checks=N explores further.
func TestMain(m *testing.M) {
	if errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "300")) != nil {
		os.Exit(2)
	}
	os.Exit(m.Run())
}

// The vocabulary is small, so that rules, guards and writes keep meeting.
var (
	someTaints = []string{"a:NoSchedule", "a=1:NoSchedule", "a=2:NoSchedule", "b:NoSchedule", "b=1:NoExecute", "b=2:NoExecute", "c=1:PreferNoSchedule"}
	someLabels = []string{"pool=x", "pool=y", "pool", "zone=1", "zone=2", "zone", "tier=1", "tier"}
	others     = []string{"node.kubernetes.io/unreachable:NoExecute", "node.cilium.io/agent-not-ready:NoSchedule"}
	selections = []string{
		"allNodes: true", "nodeSelector: pool=x", "nodeSelector: pool=y", "nodeSelector: 'pool in (x,y),zone=1'", "nodeSelector: zone",
		"nodeSelector: '!zone'", "nodeSelector: pool!=x", "nodeSelector: tier=1", "nodeNames: ['n*']", "nodeNames: [n, m], nodeSelector: pool=x",
		`allNodes: true, when: "node.metadata.labels[?'zone'].orValue('') == '2'"`,
	}
	// What these read is trusted, so the property about protection leaves them out.
	trustedSelections = []string{
		`allNodes: true, when: "node.metadata.labels.zone == '1'"`, // It fails on a node with no zone.
		`nodeSelector: pool, when: "node.spec.taints.exists(t, t.key == 'a')"`,
		"source: {apiVersion: x/v1, kind: M, nodeNameFrom: node}",
	}
)

func pick[T any](t *rapid.T, what string, from ...T) T { return rapid.SampledFrom(from).Draw(t, what) }

// features says what a drawn policy may hold besides plain rules and guards.
type features struct{ trusted, lasting bool }

func drawPolicy(t *rapid.T, f features) string {
	from := selections
	if f.trusted {
		from = slices.Concat(selections, trustedSelections)
	}
	var rules, guards []string
	for i := range rapid.IntRange(0, 4).Draw(t, "rules") {
		wanted := parsed(pick(t, "taint", someTaints...))
		propagation, existing := "Always", pick(t, "existing", "Override", "Override", "Keep")
		if f.lasting {
			propagation, existing = pick(t, "propagation", "Always", "Always", "OnInitialization"), pick(t, "adopt", existing, existing, "Adopt")
		}
		rule := fmt.Sprintf("name: %s%d, %s, taints: [{key: %s, value: '%s', effect: %s, propagation: %s}], existing: %s%s%s%s",
			pick(t, "name", "r", "r", "s"), i, pick(t, "selection", from...), wanted.Key, wanted.Value, wanted.Effect, propagation, existing,
			pick(t, "protection", "", ", protected: true, allow: {groups: ops}", ", class: locked, releaseFor: 1h"),
			pick(t, "labels", "", "", "", ", labels: {tier: '2'}", ", labels: {pool: y}"), pick(t, "mode", "", "", "", "", ", mode: Warn"))
		if f.trusted {
			rule = withLife(t, rule, f)
		}
		rules = append(rules, "{"+rule+"}")
	}
	if f.trusted && rapid.Bool().Draw(t, "machines") {
		rules = append(rules, "{name: machines, source: {apiVersion: x/v1, kind: M, nodeNameFrom: node, taintsFrom: taints}}")
	}
	for i := range rapid.IntRange(0, 2).Draw(t, "guards") {
		guards = append(guards, fmt.Sprintf("{name: g%d, %s, taints: '%s', restrict: %s, allow: {groups: ops}}", i, pick(t, "selection", from...),
			pick(t, "pattern", "a", "*", "b:NoExecute"), pick(t, "restrict", "Remove", "Add", "[Add, Remove]")))
	}
	text := fmt.Sprintf("classes: {locked: {protected: true, allow: {groups: ops}}}\nrules: [%s]\nguards: [%s]\n", strings.Join(rules, ",\n  "), strings.Join(guards, ",\n  "))
	if f.lasting && rapid.IntRange(0, 3).Draw(t, "authoritative") == 3 {
		text += "authoritative: {" + pick(t, "selection", from...) + "}\n"
	}
	return text
}

// withLife adds up to two of the fields that follow a node over time, where the rule can take them.
func withLife(t *rapid.T, rule string, f features) string {
	from := []string{"for: 1h", "clearAfter: 1h", "maxNodes: 1", "drain: {}", "drain: {timeout: 1m, onTimeout: Evict}"}
	if f.lasting { // These take off taints that a node had before.
		from = append(from, "until: {daemonSets: a/b}", "until: {daemonSets: a/b, again: OnReboot, timeout: 1h, onTimeout: Remove}", `until: {when: "'zone' in node.metadata.labels"}`)
	}
	for range rapid.IntRange(0, 2).Draw(t, "life") {
		longer := rule + ", " + pick(t, "field", from...)
		if _, err := parseText("classes: {locked: {protected: true}}\nrules: [{" + longer + "}]"); err == nil {
			rule = longer
		}
	}
	return rule
}

func drawChanges(t *rapid.T, most int, taints ...string) []change {
	taints = slices.Concat(taints, someTaints, others)
	var changes []change
	for range rapid.IntRange(1, most).Draw(t, "changes") {
		switch pick(t, "change", "label", "put", "drop", "label", "put", "drop", "drop all", "wipe") {
		case "label":
			changes = append(changes, label(pick(t, "label", someLabels...)))
		case "put":
			changes = append(changes, put(pick(t, "taint", taints...)))
		case "drop":
			changes = append(changes, drop(pick(t, "taint", taints...)))
		case "drop all":
			changes = append(changes, func(n *corev1.Node) { n.Spec.Taints = nil })
		default:
			changes = append(changes, wipeAnnotations)
		}
	}
	return changes
}

func drawSource(t *rapid.T) objects {
	return pick(t, "source", objects{}, objects{err: errors.New("down")},
		objects{items: []map[string]any{{"node": "n", "taints": []any{pick(t, "taint", someTaints...)}}}})
}

// lifetime takes a node through anything that can happen to it, and checks each stored version.
func lifetime(t *rapid.T, check func(s *sim, before *corev1.Node, write []change)) {
	all := features{trusted: true, lasting: true}
	s := newSim(t, drawPolicy(t, all))
	s.source = drawSource(t)
	pick(t, "birth", s.register, s.registerUnseen)(drawChanges(t, 5, cloud, pending, birth)...)
	for range rapid.IntRange(1, 10).Draw(t, "steps") {
		before := s.node
		var write []change
		switch pick(t, "step", "write", "write", "write", "backfill", "relabel", "outage", "policy", "source", "time", "pod", "reboot") {
		case "write":
			write = drawChanges(t, 3, cloud, pending, birth)
			if denial := s.try(pick(t, "actor", dev, ops), write...); denial != nil {
				require.Equal(t, planner.Forbidden, denial.Reason, "replicas that agree never say to try again: %s", denial.Message)
				write = nil
			}
		case "backfill":
			s.backfill()
		case "relabel":
			s.do(kubelet, label(pick(t, "label", someLabels...)))
		case "outage":
			if node := changed(s.node, drawChanges(t, 2, cloud, pending)); passesTheLock(s.node, node) {
				s.store(node)
				before = node
			}
		case "policy":
			s.use(drawPolicy(t, all))
		case "source":
			s.source = drawSource(t)
		case "pod":
			s.workloads = pick(t, "workloads", workloads{}, workloads{pod: "a"}, workloads{pod: "b"}, workloads{err: errors.New("down")})
		case "reboot":
			s.do(kubelet, boot(pick(t, "boot", "1", "2", "3")))
		default:
			s.now = s.now.Add(40 * time.Minute)
		}
		check(s, before, write)
	}
}

// passesTheLock reports whether a write changes neither the ledger nor a taint that it lists.
func passesTheLock(old, node *corev1.Node) bool {
	return maps.Equal(old.Annotations, node.Annotations) && !slices.ContainsFunc(old.Spec.Taints, func(t corev1.Taint) bool {
		listed := strings.Contains(old.Annotations[names.Protected], fmt.Sprintf(`"%s:%s"`, t.Key, t.Effect))
		return listed && valueOf(node, t.ToString()) != t.ToString()
	})
}

// settle backfills until nothing is due. One touch can make a further eviction
// due, by removing an adopted mark that a selector read.
func settle(s *sim) {
	for range 3 {
		s.backfill()
	}
}

func TestPlanningTwiceChangesNothingMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lifetime(t, func(s *sim, _ *corev1.Node, _ []change) {
			trial := *s
			trial.backfill().quiet()
		})
	})
}

func TestPlanForetellsTheTouch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lifetime(t, func(s *sim, _ *corev1.Node, _ []change) {
			trial := *s
			plan := planner.PlanTouch(s.p, s.world(), s.node, granting(s.needs(planner.Give)))
			want := s.taints()
			for _, c := range plan.Changes {
				want = slices.DeleteFunc(want, func(text string) bool { return text == c.PreviousText() || text == c.Text() })
				if !c.IsLabel() && c.Action != planner.Remove {
					want = append(want, c.Text())
				}
			}
			trial.backfill().has(want...)
		})
	})
}

func TestNoResultRepeatsATaintOrTouchesOthers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lifetime(t, func(s *sim, before *corev1.Node, write []change) {
			for i, one := range s.node.Spec.Taints {
				require.Equal(t, i, taint.Index(s.node.Spec.Taints, taint.IDOf(one)), s.taints())
			}
			for _, text := range append([]string{cloud}, others...) {
				require.Equal(t, valueOf(changed(before, write), text), valueOf(s.node, text))
			}
		})
	})
}

func TestASecondCallOnACreateChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, node, source := drawPolicy(t, features{trusted: true, lasting: true}), blank(drawChanges(t, 5, cloud, pending)), drawSource(t)
		first, second := newSim(t, text), newSim(t, text)
		first.source, second.source = source, source
		require.Equal(t, first.create(node).node, second.create(node, nil).node)
	})
}
