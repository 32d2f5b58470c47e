package kube

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

func TestAPageThatIsTooLargeIsAskedForAgainInParts(t *testing.T) {
	// Small nodes come first, so nothing warns of the large ones. One is larger than a page by itself.
	var want []string
	nodes := make([]corev1.Node, 700)
	for i := range nodes {
		nodes[i].Name, want = strconv.Itoa(i), append(want, strconv.Itoa(i))
		if i >= 300 && i < 330 {
			nodes[i].Spec.ProviderID = strings.Repeat("x", pageBytes/10)
		}
	}
	nodes[400].Spec.ProviderID = strings.Repeat("x", 2*pageBytes)
	var mu sync.Mutex
	pages := map[int]int{} // the limit last asked for, by its first node
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		page := corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}, Items: nodes[from:min(from+limit, len(nodes))]}
		if from+limit < len(nodes) {
			page.Continue = strconv.Itoa(from + limit)
		}
		mu.Lock()
		pages[from] = limit
		mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(page) // The client may hang up.
	}))
	defer server.Close()
	cluster, err := Connect(&rest.Config{Host: server.URL}, "")
	require.NoError(t, err)

	var got []string
	require.NoError(t, Each(t.Context(), cluster.CoreV1().Nodes(), metav1.ListOptions{}, func(node *corev1.Node) error {
		got = append(got, node.Name)
		return nil
	}))
	require.Equal(t, want, got)
	mu.Lock()
	defer mu.Unlock()
	for from, limit := range pages {
		page := corev1.NodeList{Items: nodes[from:min(from+limit, len(nodes))]}
		require.True(t, limit == 1 || page.Size() <= pageBytes, "%d nodes from %d", limit, from)
	}
	require.Less(t, len(pages), 50, "pages must grow again")
}
