package planner_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// These properties are the five promises. What each expects is worked out from a
// model of the policy, never from the planner or a ledger. They take one node through
// odder writes and policies than internal/simulation draws.

// modelRule is a rule or a guard, plain enough to reason about by hand.
type modelRule struct {
	selector, taint        string
	protected, warn, guard bool
}

type model []modelRule

func drawModel(t *rapid.T) (m model) {
	for range rapid.IntRange(1, 4).Draw(t, "rules") {
		m = append(m, modelRule{
			selector: pick(t, "selector", "pool=x", "pool", "pool!=y", "pool in (x,y),zone=1", "!zone"), taint: pick(t, "taint", someTaints...),
			protected: rapid.Bool().Draw(t, "protected"), warn: pick(t, "warn", false, false, false, true), guard: pick(t, "guard", false, false, true),
		})
	}
	return m
}

// text names the rules from a number on, so that an edit can rename them.
func (m model) text(firstName int) string {
	var rules, guards []string
	for i, r := range m {
		common := fmt.Sprintf("name: r%d, nodeSelector: '%s', mode: %s", (firstName+i)%len(m), r.selector, map[bool]string{true: "Warn", false: "Enforce"}[r.warn])
		if r.guard {
			guards = append(guards, fmt.Sprintf("{%s, taints: '%s'}", common, taint.IDOf(parsed(r.taint))))
		} else {
			rules = append(rules, fmt.Sprintf("{%s, taints: '%s', protected: %t}", common, r.taint, r.protected))
		}
	}
	return fmt.Sprintf("allow: {groups: ops}\nrules: [%s]\nguards: [%s]", strings.Join(rules, ", "), strings.Join(guards, ", "))
}

// applying returns the enforced rules and guards that select the node.
func (m model) applying(node *corev1.Node) model {
	return slices.DeleteFunc(slices.Clone(m), func(r modelRule) bool {
		selector, _ := labels.Parse(r.selector)
		return r.warn || !selector.Matches(labels.Set(node.Labels))
	})
}

func TestPromise1ANodeIsBornTainted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, registration := drawModel(t), drawChanges(t, 5, cloud)
		want := blank(registration)
		for _, r := range m.applying(want) {
			if !r.guard {
				put(r.taint)(want)
			}
		}
		require.ElementsMatch(t, want.Spec.Taints, newSim(t, m.text(0)).register(registration...).node.Spec.Taints)
	})
}

func TestPromise2OnlyAnAllowedActorShedsAProtectedTaint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawModel(t)
		s := newSim(t, m.text(0)).register(append(drawChanges(t, 5), label("os=linux"))...)
		var protected []string
		for _, r := range m.applying(s.node) {
			if text := valueOf(s.node, r.taint); text != "" && (r.guard || r.protected) {
				protected = append(protected, text)
			}
		}
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			switch pick(t, "step", "write", "write", "write", "kubelet", "backfill", "outage", "rename", "narrow") {
			case "write":
				s.try(dev, append(drawChanges(t, 3, cloud, pending), pick(t, "touch", annotate("note", "x"), annotate(planner.TouchAnnotation(s.p, planner.Touch{}))))...)
			case "kubelet":
				s.try(kubelet, pick(t, "change", label(pick(t, "label", someLabels...)), wipeAnnotations))
			case "backfill":
				s.backfill()
			case "outage":
				if node := changed(s.node, drawChanges(t, 2)); passesTheLock(s.node, node) {
					s.store(node)
				}
			case "rename":
				s.use(m.text(rapid.IntRange(0, 3).Draw(t, "first name")))
			default: // The node has always had this label, so the rule still calls for the taint.
				m[rapid.IntRange(0, len(m)-1).Draw(t, "rule")].selector += ",os=linux"
				s.use(m.text(0))
			}
			for _, text := range protected {
				now := valueOf(s.node, text)
				// A rule may give a protected taint its own value, as the policy says it should.
				if now != text && !slices.ContainsFunc(m, func(r modelRule) bool { return r.taint == now && !r.guard && !r.warn }) {
					// Or it gives back the value that it found.
					require.NotEmpty(t, now, "%s is lost: %v", text, s.node.Annotations)
					require.True(t, slices.ContainsFunc(m, func(r modelRule) bool { return !r.guard && !r.warn && valueOf(s.node, r.taint) == now }),
						"%s became %s", text, now)
				}
			}
		}
	})
}

func TestPromise3TheClustersOwnWritesAreNeverDenied(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lifetime(t, func(s *sim, _ *corev1.Node, _ []change) {
			if taint.Starting(s.node.Spec.Taints) {
				return
			}
			trial := *s
			trial.validator = mustParse(t, drawPolicy(t, features{trusted: true, lasting: true}))
			trial.do(dev, func(n *corev1.Node) { n.Spec.Unschedulable = true })
			trial.do(kubelet, func(n *corev1.Node) { n.Status.Phase = corev1.NodeRunning })
			trial.validator = nil
			for _, text := range []string{"node.kubernetes.io/memory-pressure:NoSchedule", "ToBeDeletedByClusterAutoscaler=1:NoSchedule"} {
				require.Equal(t, text, valueOf(trial.do(dev, put(text)).node, text))
				require.Empty(t, valueOf(trial.do(dev, drop(text)).node, text))
			}
		})
	})
}

func TestPromise4RetiringEveryRuleLeavesTheNodeAsItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t, none).registerUnseen(drawChanges(t, 6)...)
		taints, labels := s.taints(), maps.Clone(s.node.Labels)
		for range rapid.IntRange(1, 4).Draw(t, "policies") {
			s.source = drawSource(t)
			s.use(drawPolicy(t, features{trusted: true})).do(dev, annotate("note", "x")).backfill()
		}
		settle(s.use(none))
		s.has(taints...).noLedger()
		require.True(t, maps.Equal(labels, s.node.Labels), "%v became %v", labels, s.node.Labels)
	})
}

func TestPromise5OnlyBackfillBringsNoExecuteToARunningNode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lifetime(t, func(s *sim, before *corev1.Node, write []change) {
			if neverOpen := valueOf(before, birth) != ""; write == nil || neverOpen || taint.Starting(before.Spec.Taints) {
				return
			}
			for _, one := range s.node.Spec.Taints {
				if one.Effect == corev1.TaintEffectNoExecute {
					require.Contains(t, slices.Concat(before.Spec.Taints, changed(before, write).Spec.Taints), one)
				}
			}
		})
	})
}
