package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/parallel"
)

var dryRun = []string{metav1.DryRunAll}

// checkProbes reports whether the caller could make the probes of the two webhooks for Nodes.
func (c *checker) checkProbes(ctx context.Context, view replicas.View) (firstHand bool) {
	c.Probes = []replicas.Probe{{}, replicas.WithNoNode("validating"), outcome("policy", view.Err)}
	parallel.All(func() { c.Probes[0] = outcome("mutating", c.probeMutating(ctx)) }, func() {
		if nodes := c.nodes.Names(); len(nodes) > 0 {
			c.Probes[1] = outcome("validating", c.probeValidating(ctx, nodes[0]))
		}
	})
	firstHand = true
	for i, one := range c.Probes[:2] {
		if one.Result == replicas.Skipped && !one.NoNode {
			c.Probes[i], firstHand = c.probeOfReplicas(ctx, one), false
		}
	}
	for _, one := range c.Probes {
		if one.Result == replicas.Failed {
			c.symptom(fmt.Sprintf("the API server does not reach the %s webhook: %s", one.Webhook, one.Detail),
				c.reachRemedy())
		}
	}
	return firstHand
}

func (c *checker) reachRemedy() string {
	return "check that the pods are ready (" + c.kubectl("get pods") +
		"), that the webhook configurations are installed, " +
		"and that the control plane can reach the pods' port"
}

// probeOfReplicas returns what the replicas found, for a probe that the caller could not make.
func (c *checker) probeOfReplicas(ctx context.Context, skipped replicas.Probe) replicas.Probe {
	var h replicas.Heartbeat
	var found replicas.Probe
	// The first may be from before the replica started, or before there was a node.
	const period, limit = 200 * time.Millisecond, replicas.BeatPeriod + time.Second
	err := wait.PollUntilContextTimeout(ctx, period, limit, true, func(context.Context) (_ bool, err error) {
		h, err = replicas.ReadHeartbeat(ctx, c.cluster)
		i := slices.IndexFunc(h.Probes, func(p replicas.Probe) bool { return p.Webhook == skipped.Webhook })
		if i >= 0 {
			found = h.Probes[i]
		}
		noNode := found.NoNode && len(c.nodes.Names()) == 0
		conclusive := noNode || found.Result == replicas.Reached || found.Result == replicas.Failed
		return conclusive && time.Since(h.Probed) < 2*replicas.BeatPeriod, err
	})
	switch {
	case err == nil && found.Result == replicas.Reached:
		found.Detail = "by a replica's probe"
		return found
	case err == nil:
		return found
	case wait.Interrupted(err):
		err = errors.New("no replica has probed it lately")
	}
	c.symptom(fmt.Sprintf("it is not known whether the API server reaches the %s webhook: %v", skipped.Webhook, err),
		"check that the pods are ready ("+c.kubectl("get pods")+
			"), and that you have both roles named taintkeeper-viewer")
	return skipped
}

func outcome(webhook string, err error) replicas.Probe {
	switch {
	case err == nil:
		return replicas.Probe{Webhook: webhook, Result: replicas.Reached}
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
		return replicas.Probe{Webhook: webhook, Result: replicas.Skipped, Detail: err.Error()}
	default:
		return replicas.Probe{Webhook: webhook, Result: replicas.Failed, Detail: err.Error()}
	}
}

// probeMutating makes a dry run of a registration, with a touch that the mutating webhook discards.
func (c *checker) probeMutating(ctx context.Context) error {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "taintkeeper-probe", Annotations: map[string]string{names.Touch: "probe"}},
	}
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
	_, err := c.cluster.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType,
		patch, metav1.PatchOptions{DryRun: dryRun}, "status")
	if apierrors.IsConflict(err) { // The patch names no resourceVersion, so only the webhook answers so.
		return nil
	}
	return cmp.Or(err, replicas.ErrUnnoticed)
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
		c.problem(fault, "install the chart again (Helm 4 needs --force-conflicts), "+
			"and stop whatever edits the webhook configurations; "+
			`for Gardener, set the chart value webhook.labels: `+
			`{remediation.webhook.shoot.gardener.cloud/exclude: "true"}`)
	}
}
