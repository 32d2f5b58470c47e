package harness

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
)

// LaterWebhook installs a mutating webhook on Nodes that is called after ours, and answers with a JSON Patch.
func (h H) LaterWebhook(patch func(user string, node *corev1.Node) string) (remove func()) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var node corev1.Node
		if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &node) != nil {
			http.Error(w, "bad review", http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, Patch: []byte(patch(review.Request.UserInfo.Username, &node)), PatchType: new(admissionv1.PatchTypeJSONPatch),
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	ca, err := cert.EncodeCertificates(server.Certificate())
	h.Must(err)
	h.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: zz-later}
webhooks:
- name: later.example.com
  clientConfig: {url: %q, caBundle: %s}
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE, UPDATE]}]
  failurePolicy: Ignore
  sideEffects: None
  admissionReviewVersions: [v1]`, server.URL, base64.StdEncoding.EncodeToString(ca)))
	return func() {
		h.Kubectl("delete", "mutatingwebhookconfiguration", "zz-later")
		server.Close()
	}
}

// RefuseUpdates has the API server refuse the Node updates for which some CEL is true, until
// the test ends. It takes a moment to do so.
func (h H) RefuseUpdates(condition, message string) {
	h.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}]}
  validations: [{expression: %q, message: %q}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse}
spec: {policyName: refuse, validationActions: [Deny]}`, "!("+condition+")", message))
	h.T.Cleanup(func() { h.Kubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "refuse") })
}
