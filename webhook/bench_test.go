package webhook

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// BenchmarkHandler is for profiling: it is one review of a 10 KB Node, without TLS or an API server.
func BenchmarkHandler(b *testing.B) {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(`{apiVersion: taintkeeper.io/v1, kind: TaintPolicy,
		rules: [{name: r, nodeSelector: example.com/label-1, taints: 'a=b:NoSchedule', protected: true}]}`)})
	require.NoError(b, err)
	o := optionsFor(p)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
	for i := range 50 {
		metav1.SetMetaDataLabel(&node.ObjectMeta, fmt.Sprint("example.com/label-", i/2), "value")
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("%0100d", i), fmt.Sprintf("%040d", i)}})
	}
	bare, _ := json.Marshal(node)
	stored, _ := json.Marshal(planner.Mutate(p, planner.World{}, planner.Write{New: node}).Node)
	for name, c := range map[string]struct {
		handler http.Handler
		request string
	}{
		"create": {handle("mutate", o.Log, o.mutate), fmt.Sprintf(`"operation":"CREATE","object":%s`, bare)},
		"update": {handle("mutate", o.Log, o.mutate), fmt.Sprintf(`"operation":"UPDATE","object":%s,"oldObject":%[1]s`, stored)},
		"denial": {handle("validate", o.Log, o.validate), fmt.Sprintf(`"operation":"UPDATE","object":%s,"oldObject":%s`, bare, stored)},
	} {
		body, request := []byte(reviewOf(c.request)), httptest.NewRequest(http.MethodPost, "/", nil)
		request.Header.Set("Content-Type", "application/json")
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				response := httptest.NewRecorder()
				request.Body = io.NopCloser(bytes.NewReader(body))
				if c.handler.ServeHTTP(response, request); response.Code != http.StatusOK {
					b.Fatal(response.Body)
				}
			}
		})
	}
}
