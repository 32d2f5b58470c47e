package webhook

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func optionsFor(p *policy.Policy) Options {
	return Options{
		Policy: func() *policy.Policy { return p }, World: func() planner.World { return planner.World{Now: time.Now()} },
		SealKeys: func() [][]byte { return [][]byte{[]byte("key")} }, Replaced: func(*corev1.Node) func() bool { return func() bool { return false } },
		Audit: audit.NewLog(io.Discard, nil).Record, Log: slog.New(slog.DiscardHandler),
	}
}

// These tests are of what no API server would send. What one does send is tested in test/integration.
func post(t *testing.T, path, body string) *httptest.ResponseRecorder {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy,
		rules: [{name: r, allNodes: true, taints: 'a=new:NoSchedule, b:NoSchedule', labels: {example.com/empty: ""}}]}`)})
	require.NoError(t, err)
	request, response := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/json")
	Handlers(optionsFor(p)).ServeHTTP(response, request)
	return response
}

func reviewOf(request string) string {
	return `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","kind":{"kind":"Node"},` + request + `}}`
}

func TestAMalformedReviewGetsAnError(t *testing.T) {
	for _, body := range []string{
		"", "null", "[]", "{", `{"request":null}`, strings.Repeat("[", 20_000),
		reviewOf(`"operation":"CREATE"`), reviewOf(`"operation":"CREATE","object":7`), reviewOf(`"operation":"CREATE","object":{"spec":{"taints":{}}}`),
		reviewOf(`"operation":"UPDATE","object":{"spec":{}}`), reviewOf(`"operation":"DELETE","object":{"spec":{}}`),
	} {
		for _, path := range []string{"/mutate-node", "/validate-node", "/validate-policy"} {
			assert.Equal(t, http.StatusBadRequest, post(t, path, body).Code, "%s %.80s", path, body)
		}
	}
}

func TestFieldsThatWeDoNotKnowSurviveAPatch(t *testing.T) {
	object := `{"future":1,"metadata":{"name":"n","labels":{"x":"y"}},"spec":{"future":2,"taints":[
		{"key":"taintkeeper.io/pending","effect":"NoSchedule"},{"key":"a","value":"old","effect":"NoSchedule","timeAdded":"2030-01-01T00:00:00Z","future":3}]}}`
	var review admissionv1.AdmissionReview
	require.NoError(t, json.Unmarshal(post(t, "/mutate-node", reviewOf(`"operation":"CREATE","object":`+object)).Body.Bytes(), &review))
	operations, err := jsonpatch.DecodePatch(review.Response.Patch)
	require.NoError(t, err)
	patched, err := operations.Apply([]byte(object))
	require.NoError(t, err)
	withoutLedger, err := jsonpatch.MergePatch(patched, []byte(`{"metadata":{"annotations":null}}`))
	require.NoError(t, err)
	require.JSONEq(t, `{"future":1,"metadata":{"name":"n","labels":{"x":"y","example.com/empty":""}},"spec":{"future":2,"taints":[
		{"key":"a","value":"new","effect":"NoSchedule","timeAdded":"2030-01-01T00:00:00Z","future":3},{"key":"b","effect":"NoSchedule"}]}}`, string(withoutLedger))
}

func TestAPatchGivesExactlyTheTaintsWanted(t *testing.T) {
	// Each digit in base 3 says whether a taint is absent, has no value, or has one.
	nodeOf := func(digits int) *corev1.Node {
		node := &corev1.Node{}
		for _, key := range []string{"a", "b", "c"} {
			if digits%3 > 0 {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: "v"[:digits%3-1], Effect: "NoSchedule"})
			}
			digits /= 3
		}
		return node
	}
	for pair := range 27 * 27 {
		from, to := nodeOf(pair/27), nodeOf(pair%27)
		document, _ := json.Marshal(from)
		text, _ := json.Marshal(append([]operation{}, patch(from, to)...))
		operations, err := jsonpatch.DecodePatch(text)
		require.NoError(t, err)
		document, err = operations.Apply(document)
		require.NoError(t, err, "%s", text)
		var got corev1.Node
		require.NoError(t, json.Unmarshal(document, &got))
		require.Equal(t, to.Spec.Taints, append([]corev1.Taint(nil), got.Spec.Taints...), "%s", text)
	}
}

func TestASealHoldsForOneWriteOnly(t *testing.T) {
	keys := [][]byte{[]byte("new"), []byte("previous")}
	write := func() planner.Write {
		w := planner.Write{Old: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u", ResourceVersion: "1"}}}
		w.New, w.Actor.Username = w.Old.DeepCopy(), "ops"
		w.New.Annotations = map[string]string{names.Ledger: "l", names.Protected: "p"}
		w.New.Annotations[names.Seal] = seal(keys[1], w, w.New.Annotations)
		return w
	}
	require.True(t, sealed(keys, write()))
	require.False(t, sealed(keys[:1], write()))
	for name, alter := range map[string]func(*planner.Write){
		"node": func(w *planner.Write) { w.New.Name = "m" }, "uid": func(w *planner.Write) { w.Old.UID = "v" },
		"version": func(w *planner.Write) { w.Old.ResourceVersion = "2" }, "user": func(w *planner.Write) { w.Actor.Username = "dev" },
		"ledger": func(w *planner.Write) { w.New.Annotations[names.Ledger], w.New.Annotations[names.Protected] = "lp", "" },
	} {
		w := write()
		alter(&w)
		assert.False(t, sealed(keys, w), name)
	}
}

func TestWarningsFitAndStayText(t *testing.T) {
	fitted := fit([]string{"a\x1b[2J\nb", strings.Repeat("é", 200)})
	require.Equal(t, []string{`a\x1b[2J\nb`, strings.Repeat("é", 117) + "..."}, fitted)
}
