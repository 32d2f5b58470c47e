package webhook

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

// previewBudget leaves the rest of the entry's 2 s timeout for the network.
const previewBudget = 1200 * time.Millisecond

// validatePolicy denies an invalid policy, and says what a valid one will do.
func (o Options) validatePolicy(ctx context.Context, req *request[corev1.ConfigMap]) (admissionv1.AdmissionResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, previewBudget)
	defer cancel()
	if req.Kind.Kind != "ConfigMap" {
		return admissionv1.AdmissionResponse{}, fmt.Errorf("expected a ConfigMap, not %q", req.Kind.Kind)
	}
	files := policy.Files(req.Object)
	proposed, err := policy.Parse(files)
	if err != nil {
		// A broken policy that got in during an outage must not stop a finalizer's removal.
		if req.Object.DeletionTimestamp != nil {
			return admissionv1.AdmissionResponse{Allowed: true}, nil
		}
		return deny(http.StatusBadRequest, metav1.StatusReasonBadRequest, "the taint policy is invalid:\n"+err.Error()), nil
	}
	warnings := o.Preview(ctx, proposed)
	for _, key := range slices.Sorted(maps.Keys(req.Object.Data)) {
		if _, read := files[key]; !read {
			warnings = append(warnings, fmt.Sprintf("key %q is ignored: only keys ending in .yaml, .yml or .json are read", key))
		}
	}
	return admissionv1.AdmissionResponse{Allowed: true, Warnings: warnings}, nil
}
