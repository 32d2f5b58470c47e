package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/policy"
)

// createPolicy offers a first policy. It is on a fake clock, so only a review that sleeps runs out of time.
func createPolicy(t *testing.T, rules string, review func()) (answer admissionv1.AdmissionReview) {
	synctest.Test(t, func(t *testing.T) {
		o := optionsFor(policy.None())
		o.Review = func(context.Context, *policy.Policy, *policy.Policy) impact.Review { review(); return impact.Review{} }
		body := fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "u", "operation": "CREATE",
			"kind": {"kind": "ConfigMap"}, "object": {"metadata": {"name": "taintkeeper-policy"}, "data": {"p.yaml": %q}}}}`,
			"{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: ["+rules+"]}")
		request, response := httptest.NewRequest(http.MethodPost, "/validate-policy", strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/json")
		start := time.Now()
		Handlers(o).ServeHTTP(response, request)
		require.Less(t, time.Since(start), 2*time.Second, "the API server waits no longer")
		require.NoError(t, json.Unmarshal(response.Body.Bytes(), &answer))
		time.Sleep(time.Hour) // A review may go on after the answer.
	})
	return answer
}

func TestThousandsOfMistakesMakeAShortDenial(t *testing.T) {
	answer := createPolicy(t, strings.Repeat("{x: y},", 5000), nil).Response
	require.False(t, answer.Allowed)
	require.Contains(t, answer.Result.Message, `more; "taintkeeper validate" lists them all`)
	require.Less(t, len(answer.Result.Message), 4500)
}

func TestAPolicyWhoseReviewFailsIsLeftToBeCheckedAsItLoads(t *testing.T) {
	for name, review := range map[string]func(){
		"it hangs":  func() { time.Sleep(time.Minute) },
		"it panics": func() { panic("a fault") },
	} {
		answer := createPolicy(t, "", review).Response
		assert.True(t, answer.Allowed, name)
		assert.Contains(t, fmt.Sprint(answer.Warnings), "checked as it loads", name)
	}
}
