package forecast

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// forecastOf takes each node as its name, and then any taints, the label old, and the word down.
func forecastOf(ctx context.Context, t *testing.T, text string, nodes ...string) *Forecast {
	p, err := behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text)})
	require.NoError(t, err)
	all := Snapshot{}
	for _, line := range nodes {
		words := strings.Fields(line)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: words[0], Labels: map[string]string{}}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		for _, word := range words[1:] {
			switch word {
			case "down":
				node.Status.Conditions[0].Status = corev1.ConditionUnknown
			case "old":
				node.Labels[word] = ""
			default:
				node.Spec.Taints = append(node.Spec.Taints, taint.Split(word))
			}
		}
		all[node.Name] = node
	}
	return Start(ctx, p, planner.World{Now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}, Forever, all, 0).Run(ctx)
}

// told puts a node's changes into words.
func told(o *Outcome) (lines []string) {
	for _, c := range o.Changes {
		lines = append(lines, strings.TrimSuffix(fmt.Sprint(c, " after ", o.Later[c]), " after 0s"))
	}
	for _, n := range o.Held {
		lines = append(lines, "held "+n.Text())
	}
	return lines
}

func TestWhatBecomesOfANode(t *testing.T) {
	for fields, want := range map[string][]string{
		"taints: 'k:NoSchedule'":                                     {"add taint k:NoSchedule"},
		"taints: 'k:NoSchedule', when: 'true', for: 5m":              {"add taint k:NoSchedule after 5m0s"},
		"absent: theirs, when: 'true', for: 1s":                      {"remove taint theirs:NoSchedule after 1s"},
		"taints: 'k:NoSchedule', maxNodes: 1":                        {"held k:NoSchedule"},
		"taints: 'k:NoSchedule', maxNodes: 1, when: 'true', for: 1m": {"held k:NoSchedule"},
		"taints: 'k:NoSchedule', mode: Warn":                         nil,
		// A turn is no wait, and a drain's NoSchedule has gone by the end.
		"taints: 'k:NoExecute', maxEvictingNodes: 2, drain: {}":                               {"add taint k:NoExecute"},
		"taints: 'theirs:NoSchedule', until: {when: 'false', timeout: 1h, onTimeout: Remove}": {"remove taint theirs:NoSchedule after 1h0m0s"},
	} {
		for _, pause := range []string{"", "paused: true\n"} {
			f := forecastOf(t.Context(), t, pause+"rules: [{name: r, allNodes: true, "+fields+"}]", "a theirs:NoSchedule", "b theirs:NoSchedule")
			assert.Equal(t, want, told(f.Of("b")), pause+fields)
		}
	}
}

func TestTheOrderOfARoll(t *testing.T) {
	f := forecastOf(t.Context(), t, "rules: [{name: r, nodeSelector: old, taints: 'e:NoExecute', maxUnavailable: 3}]",
		"d old", "c old e:NoExecute", "b old", "a old", "new", "e old down")
	assert.Equal(t, []Roll{{"r", 3, []string{"c"}, []string{"a", "e"}, []string{"b", "d"}}}, f.Rolls)
	require.Equal(t, []string{"add taint e:NoExecute"}, told(f.Of("a")))
	assert.True(t, f.Of("a").Permitted[0].Drains)
	assert.Empty(t, told(f.Of("b")))
}

func TestItStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Empty(t, told(forecastOf(ctx, t, "rules: [{name: r, allNodes: true, taints: 'k:NoSchedule', when: 'true', for: 5m}]", "a").Of("a")))
}

func TestNodesThatHaveWaitedApartMeetAtALimit(t *testing.T) {
	f := forecastOf(t.Context(), t, `rules:
- {name: first, allNodes: true, taints: 'first:NoSchedule', when: 'true', for: 1m}
- {name: limited, allNodes: true, taints: 'k:NoSchedule', when: 'true', for: 2m, maxNodes: 1}
- {name: last, nodeNames: a, taints: 'last:NoSchedule', when: 'true', for: 3m}`, "a", "b")
	assert.Equal(t, []string{"add taint first:NoSchedule after 1m0s", "add taint last:NoSchedule after 3m0s", "held k:NoSchedule"}, told(f.Of("a")))
	assert.Equal(t, []string{"add taint first:NoSchedule after 1m0s", "held k:NoSchedule"}, told(f.Of("b")))
}
