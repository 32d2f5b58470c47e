package impact

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// groupOf returns the cluster autoscaler's group that a node seems to be in.
func groupOf(node *corev1.Node) (name string, scaled bool) {
	for _, label := range taint.NodeGroupLabels {
		if group := node.Labels[label]; group != "" {
			return "group " + group, true
		}
	}
	for key := range node.Annotations {
		if strings.HasPrefix(key, taint.AutoscalerDomain) {
			return "an unnamed group", true
		}
	}
	return "", false
}

// ofGroup says what the cluster autoscaler must be told. Its flags and templates cannot be
// read, so a lasting taint, which it copies from a live node, is named only while it is new.
func (r Autoscalers) ofGroup(node *corev1.Node, edits []planner.Change) (all []string) {
	for _, d := range r.Policy.Declarations(node) {
		key := d.Taint.Key
		isNew := slices.ContainsFunc(edits, func(e planner.Change) bool { return e.Action != planner.Remove && e.Taint.MatchTaint(&d.Taint) })
		switch {
		case !matters(d.Taint):
		case taint.HasStartupPrefix(key) || taint.HasStatusPrefix(key): // The policy's own warnings cover a wrong prefix.
		case d.Lifetime != policy.Lasting && managedBy(node) != "":
			prefix := map[policy.Lifetime]string{policy.AtStartup: "startup", policy.Conditional: "status"}[d.Lifetime] + "-taint." + taint.AutoscalerDomain
			all = append(all, fmt.Sprintf("%s's autoscaler has no taint flags, so rule %q needs a key under %s", managedBy(node), d.Rule, prefix))
		case d.Lifetime == policy.AtStartup:
			all = append(all, fmt.Sprintf("the cluster autoscaler needs --startup-taint=%s for rule %q", key, d.Rule))
		case d.Lifetime == policy.Conditional:
			all = append(all, fmt.Sprintf("the cluster autoscaler needs --status-taint=%s for rule %q", key, d.Rule))
		case isNew:
			all = append(all, fmt.Sprintf("to scale up from zero, the cluster autoscaler needs %s for rule %q", template(node, d.Taint), d.Rule))
		}
	}
	for _, e := range edits {
		if e.By.Kind == policy.KindAuthoritative {
			all = append(all, fmt.Sprintf("authoritative removes %s; if the group's template sets it, declare or keep it", taint.Text(e.Taint)))
		}
	}
	return all
}

// managedBy names the platform that runs the node's autoscaler, where its flags cannot be set.
func managedBy(node *corev1.Node) string {
	if node.Labels["kubernetes.azure.com/agentpool"] != "" {
		return "AKS"
	}
	return ""
}

func template(node *corev1.Node, t corev1.Taint) string {
	onAWS := strings.HasPrefix(node.Spec.ProviderID, "aws:") || node.Labels["eks.amazonaws.com/nodegroup"]+node.Labels["alpha.eksctl.io/nodegroup-name"] != ""
	if onAWS {
		return fmt.Sprintf("the tag k8s.io/cluster-autoscaler/node-template/taint/%s = %s:%s", t.Key, t.Value, t.Effect)
	}
	return taint.Text(t) + " in the group's template"
}
