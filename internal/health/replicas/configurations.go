package replicas

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

const lockEntry = "lock.taintkeeper.io"

// request is one kind of write that a webhook entry must be called for.
type request struct {
	entry     string
	operation admissionv1.OperationType
	resource  string
}

var (
	mutated = []request{
		{"create.taintkeeper.io", admissionv1.Create, "nodes"}, {"update.taintkeeper.io", admissionv1.Update, "nodes"},
	}
	validated = []request{
		{lockEntry, admissionv1.Update, "nodes"}, {lockEntry, admissionv1.Update, "nodes/status"},
		{"validate.taintkeeper.io", admissionv1.Update, "nodes"},
		{"policy.taintkeeper.io", admissionv1.Create, "configmaps"},
		{"policy.taintkeeper.io", admissionv1.Update, "configmaps"},
	}
)

// ConfigurationFaults finds edits of the webhook configurations that no probe shows while the replicas are up.
func ConfigurationFaults(ctx context.Context, cluster kube.Cluster) ([]string, error) {
	hooks := cluster.AdmissionregistrationV1()
	mutating, err := hooks.MutatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	validating, err := hooks.ValidatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	var entries []admissionv1.ValidatingWebhook
	for _, e := range mutating.Webhooks {
		entries = append(entries, admissionv1.ValidatingWebhook{
			Name: e.Name, Rules: e.Rules, ObjectSelector: e.ObjectSelector,
		})
	}
	return append(faultsOf(entries, mutated), faultsOf(validating.Webhooks, validated)...), nil
}

func faultsOf(entries []admissionv1.ValidatingWebhook, wanted []request) (faults []string) {
	for _, r := range wanted {
		i := slices.IndexFunc(entries, func(e admissionv1.ValidatingWebhook) bool { return e.Name == r.entry })
		switch {
		case i < 0:
			faults = append(faults, fmt.Sprintf("webhook %s is missing from its configuration", r.entry))
		case !slices.ContainsFunc(entries[i].Rules, r.coveredBy):
			faults = append(faults,
				fmt.Sprintf("webhook %s has lost its rule for %s of %s", r.entry, r.operation, r.resource))
		case entries[i].ObjectSelector.Size() > 0 && r.resource != "configmaps":
			faults = append(faults,
				fmt.Sprintf("webhook %s has an objectSelector, so it is not called for some nodes", r.entry))
		case r.entry == lockEntry && *entries[i].FailurePolicy != admissionv1.Fail:
			faults = append(faults,
				fmt.Sprintf("webhook %s fails open (failurePolicy: Ignore), so nothing is protected during an outage",
					r.entry))
		}
	}
	return slices.Compact(faults)
}

func (r request) coveredBy(rule admissionv1.RuleWithOperations) bool {
	resource, _, isSubresource := strings.Cut(r.resource, "/")
	resources := []string{r.resource, resource + "/*", "*/*"}
	if !isSubresource {
		resources = append(resources, "*")
	}
	return hasAny(rule.Operations, r.operation, admissionv1.OperationAll) &&
		hasAny(rule.APIGroups, "", "*") && hasAny(rule.Resources, resources...)
}

func hasAny[T comparable](list []T, wanted ...T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return slices.Contains(wanted, item) })
}
