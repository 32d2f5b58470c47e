package backfill

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
)

// evictionAPI gives one answer, and keeps the requests.
type evictionAPI struct {
	code   int
	status string
	urls   []string
	body   string
}

func (e *evictionAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	e.urls, e.body = append(e.urls, r.URL.RequestURI()), string(body)
	return &http.Response{
		StatusCode: e.code, Header: http.Header{"Content-Type": {"application/json"}, "Retry-After": {"10"}},
		Body: io.NopCloser(strings.NewReader(`{"apiVersion": "v1", "kind": "Status", ` + e.status + "}")),
	}, err
}

func (e *evictionAPI) evict(t *testing.T, dryRun bool) error {
	cluster, err := kube.Connect(&rest.Config{Transport: e}, "own")
	require.NoError(t, err)
	return evictPod(t.Context(), cluster, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "till", UID: "the-uid"}}, dryRun)
}

func TestWhatAnAnswerToAnEvictionMeans(t *testing.T) {
	const failure = `"status": "Failure", `
	for want, all := range map[string][]*evictionAPI{
		"": {
			{code: http.StatusCreated, status: `"status": "Success"`},
			{code: http.StatusNotFound, status: failure + `"reason": "NotFound"`},
			{code: http.StatusConflict, status: failure + `"reason": "Conflict"`}, // A new pod has the name.
		},
		"tills needs 2 healthy pods": {{
			code:   http.StatusTooManyRequests,
			status: failure + `"message": "no", "details": {"causes": [{"reason": "DisruptionBudget", "message": "tills needs 2 healthy pods"}]}`,
		}},
		"it has two budgets": {{code: http.StatusInternalServerError, status: failure + `"message": "it has two budgets"`}},
	} {
		for _, api := range all {
			if err := api.evict(t, false); want == "" {
				assert.NoError(t, err)
			} else {
				assert.EqualError(t, err, want)
			}
			assert.Equal(t, []string{"/api/v1/namespaces/shop/pods/till/eviction"}, api.urls, "Retry-After is not sat out")
			assert.Contains(t, api.body, "the-uid")
		}
	}
}

func TestADryRunOfAnEvictionSaysSoInItsURL(t *testing.T) {
	api := &evictionAPI{code: http.StatusCreated, status: `"status": "Success"`}
	require.NoError(t, api.evict(t, true))
	assert.Equal(t, []string{"/api/v1/namespaces/shop/pods/till/eviction?dryRun=All"}, api.urls)
}
