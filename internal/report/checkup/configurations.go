package checkup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	mutated   = []request{{"create.taintkeeper.io", admissionv1.Create, "nodes"}, {"update.taintkeeper.io", admissionv1.Update, "nodes"}}
	validated = []request{
		{lockEntry, admissionv1.Update, "nodes"}, {lockEntry, admissionv1.Update, "nodes/status"},
		{"validate.taintkeeper.io", admissionv1.Update, "nodes"},
		{"policy.taintkeeper.io", admissionv1.Create, "configmaps"}, {"policy.taintkeeper.io", admissionv1.Update, "configmaps"},
	}
)

// checkConfigurations finds edits that no probe shows while the replicas are up.
func (c *checker) checkConfigurations(ctx context.Context) {
	check := func(wanted []request, entries []admissionv1.ValidatingWebhook, err error) {
		if err != nil && !apierrors.IsNotFound(err) {
			c.warnf("a webhook configuration was not checked: %v", err)
			return
		}
		for _, fault := range faultsOf(entries, wanted) {
			c.problem(fault, "install the chart again (Helm 4 needs --force-conflicts), and stop whatever edits the webhook configurations; "+
				`for Gardener, set the chart value webhook.labels: {remediation.webhook.shoot.gardener.cloud/exclude: "true"}`)
		}
	}
	hooks := c.cluster.AdmissionregistrationV1()
	mutating, err := hooks.MutatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	var entries []admissionv1.ValidatingWebhook
	for _, e := range mutating.Webhooks {
		entries = append(entries, admissionv1.ValidatingWebhook{Name: e.Name, Rules: e.Rules, ObjectSelector: e.ObjectSelector})
	}
	check(mutated, entries, err)
	validating, err := hooks.ValidatingWebhookConfigurations().Get(ctx, names.App, metav1.GetOptions{})
	check(validated, validating.Webhooks, err)
}

func faultsOf(entries []admissionv1.ValidatingWebhook, wanted []request) (faults []string) {
	for _, r := range wanted {
		i := slices.IndexFunc(entries, func(e admissionv1.ValidatingWebhook) bool { return e.Name == r.entry })
		switch {
		case i < 0:
			faults = append(faults, fmt.Sprintf("webhook %s is missing from its configuration", r.entry))
		case !slices.ContainsFunc(entries[i].Rules, r.coveredBy):
			faults = append(faults, fmt.Sprintf("webhook %s has lost its rule for %s of %s", r.entry, r.operation, r.resource))
		case entries[i].ObjectSelector.Size() > 0 && r.resource != "configmaps":
			faults = append(faults, fmt.Sprintf("webhook %s has an objectSelector, so it is not called for some nodes", r.entry))
		case r.entry == lockEntry && *entries[i].FailurePolicy != admissionv1.Fail:
			faults = append(faults, fmt.Sprintf("webhook %s fails open (failurePolicy: Ignore), so nothing is protected during an outage", r.entry))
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
	return hasAny(rule.Operations, r.operation, admissionv1.OperationAll) && hasAny(rule.APIGroups, "", "*") && hasAny(rule.Resources, resources...)
}

func hasAny[T comparable](list []T, wanted ...T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return slices.Contains(wanted, item) })
}
