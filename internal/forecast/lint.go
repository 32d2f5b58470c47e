package forecast

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/survey"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// linter gathers warnings, each with the nodes that it is about.
type linter map[string][]string

func (l linter) add(node, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l[text] = append(l[text], node)
}

func (l linter) plan(node string, plan *policy.Plan) {
	for _, overlap := range plan.Overlaps {
		l.add(node, "%s", overlap)
	}
	for _, c := range plan.Findings {
		l.add(node, "Warn mode: %q would %s", c.Rule, c)
	}
}

// pools warns where the policy and an autoscaler would disagree on a pool's taints.
func (l linter) pools(node *corev1.Node, changes []policy.Change) {
	scaler := autoscalerOf(node)
	if scaler == "" {
		return
	}
	for _, c := range changes {
		switch {
		case c.Taint == "" || strings.HasSuffix(c.Taint, ":"+string(corev1.TaintEffectPreferNoSchedule)):
		case c.Action == policy.Remove && c.Rule == "authoritative":
			l.add(node.Name, "authoritative takes %s from %s; if the pool sets it, declare or keep it", c.Taint, scaler)
		// The cluster autoscaler ignores keys under startup-taint., status-taint. and ignore-taint. of its domain.
		case c.Action != policy.Remove && !strings.Contains(c.Taint, "-taint."+autoscalerDomain):
			l.add(node.Name, "%s may not expect %s; declare it there too, or scale-ups are misjudged", scaler, c.Taint)
		}
	}
}

const autoscalerDomain = "cluster-autoscaler.kubernetes.io/"

func autoscalerOf(node *corev1.Node) string {
	if pool := node.Labels[taint.KarpenterPoolLabel]; pool != "" {
		return fmt.Sprintf("Karpenter NodePool %q", pool)
	}
	for _, label := range taint.NodeGroupLabels {
		if group := node.Labels[label]; group != "" {
			return fmt.Sprintf("the cluster autoscaler's group %q", group)
		}
	}
	for key := range node.Annotations {
		if strings.HasPrefix(key, autoscalerDomain) {
			return "the cluster autoscaler's group"
		}
	}
	return ""
}

func (l linter) warnings(s *survey.Survey) []string {
	var all []string
	if s.Policy.Paused() {
		all = append(all, "the policy is paused: backfill does none of this until paused is taken out")
	}
	all = append(all, s.Policy.Warnings()...)
	var unmatched []string
	for _, r := range s.Rules()[:len(s.Policy.Names())] {
		if r.Frozen > 0 {
			all = append(all, r.FreezeText())
		} else if r.Matched == 0 {
			unmatched = append(unmatched, fmt.Sprintf("%q matches no node", r.Name))
		}
	}
	for _, text := range slices.Sorted(maps.Keys(l)) {
		all = append(all, fmt.Sprintf("%s (on %s)", text, plaintext.Some(l[text], 2)))
	}
	return append([]string{}, slices.Concat(all, s.LedgerProblems, unmatched)...)
}
