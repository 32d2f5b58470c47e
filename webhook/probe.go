package webhook

import (
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// isProbe reports whether the request is a question from "taintkeeper status".
// Only a dry run of a create can be one, so no answer is ever stored.
func isProbe[T any](req *request[T], object metav1.Object) bool {
	_, marked := object.GetAnnotations()[names.Probe]
	return marked && req.dryRun() && req.Operation == admissionv1.Create
}

func (o Options) answerProbe(req *request[corev1.ConfigMap]) admissionv1.AdmissionResponse {
	// On an open connection the API server would bring every question to this same replica.
	req.replyHeader.Set("Connection", "close")
	response := deny(http.StatusBadRequest, metav1.StatusReasonBadRequest, "this is the answer to a probe")
	response.Result.Details = o.State()
	return response
}
