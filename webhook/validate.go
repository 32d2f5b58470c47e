package webhook

import (
	"context"
	"net/http"

	"github.com/go-json-experiment/json"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// validate serves both the lock and the ordinary entry. Their matchConditions
// exclude each other, so it sees a write, and records a denial, once.
func (o Options) validate(_ context.Context, req *request[node]) (admissionv1.AdmissionResponse, error) {
	p := o.Policy()
	w, err := writeOf(req, p)
	if err != nil {
		return admissionv1.AdmissionResponse{}, err
	}
	denial := planner.Validate(p, o.World(), w, sealed(o.SealKeys(), w))
	if denial == nil {
		return admissionv1.AdmissionResponse{Allowed: true}, nil
	}

	response := deny(http.StatusForbidden, metav1.StatusReasonForbidden, denial.Message)
	switch denial.Reason {
	case planner.Invalid:
		response = deny(http.StatusBadRequest, metav1.StatusReasonBadRequest, denial.Message)
	case planner.Unrecorded, planner.Unhandled: // Controllers retry a conflict at once, which is what these two need.
		response = deny(http.StatusConflict, metav1.StatusReasonConflict, denial.Message)
	}
	response.Result.Details = (&kube.Denial{Reason: string(denial.Reason), Message: response.Result.Message}).Details()
	if denial.Reason == planner.Unhandled {
		return response, nil // Nobody tried anything forbidden.
	}

	record := recordOf(req, w, p).With(audit.Denied, denial.Changes).Under(p)
	record.Reason, record.Message = denial.Reason, response.Result.Message
	record.ResourceVersion, record.Stale = w.Old.ResourceVersion, o.Replaced(w.Old)()
	o.Audit(record)
	changes, _ := json.Marshal(record.Changes, lenient) // Strings cannot fail to encode.
	response.AuditAnnotations = map[string]string{
		audit.AnnotationDecision: string(audit.Denied),
		audit.AnnotationReason:   string(denial.Reason),
		audit.AnnotationPolicy:   p.Hash,
		audit.AnnotationChanges:  string(changes),
	}
	if record.Team != "" {
		response.AuditAnnotations[audit.AnnotationTeam] = record.Team
	}
	return response, nil
}
