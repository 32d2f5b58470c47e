package checkup

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/replicas"
)

// Results of a Probe.
const (
	Reached = "reached"
	Failed  = "failed"
	Skipped = "skipped"
)

// Probe is the outcome of a dry run that only a live webhook answers as expected.
// A webhook that fails open fails silently, so nothing less proves that it works.
type Probe struct {
	Webhook string `json:"webhook"`
	Result  string `json:"result"`
	Detail  string `json:"detail,omitempty"`
}

var dryRun = []string{metav1.DryRunAll}

func (c *checker) checkProbes(ctx context.Context, view replicas.View) {
	validating := Probe{Webhook: "validating", Result: Skipped, Detail: "there is no node to try it on"}
	if nodes := c.nodes.Names(); len(nodes) > 0 {
		validating = outcome("validating", c.probeValidating(ctx, nodes[0]))
	}
	c.Probes = []Probe{outcome("mutating", c.probeMutating(ctx)), validating, outcome("policy", view.Err)}
	for _, one := range c.Probes {
		if one.Result != Failed {
			continue
		}
		c.problem(fmt.Sprintf("the API server does not reach the %s webhook: %s", one.Webhook, one.Detail),
			"check that the pods are ready ("+c.kubectl("get pods")+"), that the webhook configurations are installed, "+
				"and that the control plane can reach the pods' port")
	}
}

func outcome(webhook string, err error) Probe {
	switch {
	case err == nil:
		return Probe{Webhook: webhook, Result: Reached}
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
		return Probe{Webhook: webhook, Result: Skipped, Detail: err.Error()}
	default:
		return Probe{Webhook: webhook, Result: Failed, Detail: err.Error()}
	}
}

// probeMutating makes a dry run of a registration, with a touch that the mutating webhook discards.
func (c *checker) probeMutating(ctx context.Context) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "taintkeeper-probe", Annotations: map[string]string{names.Touch: "probe"}}}
	node, err := c.cluster.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{DryRun: dryRun})
	if err == nil && node.Annotations[names.Touch] != "" {
		return replicas.ErrUnnoticed
	}
	return err
}

// probeValidating sends a touch through nodes/status, where no mutating webhook
// handles it, so the validating one refuses it. That is not an audited denial.
func (c *checker) probeValidating(ctx context.Context, node string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"probe"}}}`, names.Touch)
	_, err := c.cluster.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun}, "status")
	return replicas.DeniedByUs(err)
}

// checkConfigurations takes the leader's word if the caller may not read them, as a viewer may not.
func (c *checker) checkConfigurations(ctx context.Context, report *replicas.Report) {
	faults, err := replicas.ConfigurationFaults(ctx, c.cluster)
	switch {
	case apierrors.IsForbidden(err) && report != nil:
		faults = report.ConfigurationFaults
	case err != nil:
		c.warnf("the webhook configurations were not checked: %v", err)
	}
	for _, fault := range faults {
		c.problem(fault, "install the chart again (Helm 4 needs --force-conflicts), and stop whatever edits the webhook configurations; "+
			`for Gardener, set the chart value webhook.labels: {remediation.webhook.shoot.gardener.cloud/exclude: "true"}`)
	}
}
