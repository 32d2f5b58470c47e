package health

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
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

var (
	dryRun       = []string{metav1.DryRunAll}
	errUnnoticed = errors.New("a dry run that it must act on went through untouched")
)

func probe(ctx context.Context, cluster kube.Cluster, nodes []string) []Probe {
	validating := Probe{Webhook: "validating", Result: Skipped, Detail: "there is no node to try it on"}
	if len(nodes) > 0 {
		validating = outcome("validating", probeValidating(ctx, cluster, nodes[0]))
	}
	return []Probe{outcome("mutating", probeMutating(ctx, cluster)), validating, outcome("policy", probePolicy(ctx, cluster))}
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

// probeMutating registers a node with an annotation of ours, which the webhook discards.
func probeMutating(ctx context.Context, cluster kube.Cluster) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "taintkeeper-probe", Annotations: map[string]string{names.Touch: "probe"}}}
	node, err := cluster.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{DryRun: dryRun})
	if err == nil && node.Annotations[names.Touch] != "" {
		return errUnnoticed
	}
	return err
}

// probeValidating sends a touch through nodes/status, where no mutating webhook
// handles it, so the validating one refuses it. That is not an audited denial.
func probeValidating(ctx context.Context, cluster kube.Cluster, node string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"probe"}}}`, names.Touch)
	_, err := cluster.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun}, "status")
	return deniedByUs(err)
}

// probePolicy offers an invalid policy. Admission comes before the check that the name is free.
func probePolicy(ctx context.Context, cluster kube.Cluster) error {
	invalid := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap}, Data: map[string]string{"probe.yaml": "["}}
	_, err := cluster.CoreV1().ConfigMaps(cluster.Namespace).Create(ctx, invalid, metav1.CreateOptions{DryRun: dryRun})
	return deniedByUs(err)
}

func deniedByUs(err error) error {
	switch {
	case err == nil || apierrors.IsAlreadyExists(err):
		return errUnnoticed
	case strings.Contains(err.Error(), `.taintkeeper.io" denied the request`):
		return nil
	default:
		return err
	}
}
