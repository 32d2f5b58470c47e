package gate

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

// What the generated CEL does is tested on an API server, in test/integration.

func TestANamesPatternMatchesTheSameAsItsRegularExpression(t *testing.T) {
	nodes := []string{"a", "b", "gpu-1", "gpu-12", "gpu.1", "gpux1", "gpu--", "z9"}
	for _, pattern := range []string{"*", "gpu.1", "gpu-?", "gpu-*2", "gpu-[0-9]", "gpu[^x]1", "gpu[.x]1", "[z-a]", "[^z-a]", "[[a]", "^a", "a]", "[*]", "[a-z][0-9]"} {
		expression := regexp.MustCompile("^(" + regexpOf(pattern) + ")$")
		for _, node := range nodes {
			want, err := path.Match(pattern, node)
			require.NoError(t, err)
			require.Equal(t, want, expression.MatchString(node), "%s on %s", pattern, node)
		}
	}
}

func TestNoExpressionPassesCELsLimit(t *testing.T) {
	closings := make([]policy.Closing, 3000)
	for i := range closings {
		closings[i].Names = []string{fmt.Sprint("node-", i)}
		closings[0].Names = append(closings[0].Names, strings.Repeat("n.", 120)+fmt.Sprint(i))
	}
	var whole string
	for _, v := range Generate(closings, &corev1.PodSpec{}) {
		require.Less(t, len(v.Expression), 100_000)
		whole += v.Expression
	}
	require.Equal(t, len(closings), strings.Count(whole, "node-"))
}

func TestTheGateGivesWayWhereverOurPodsMayRun(t *testing.T) {
	own := &corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "dedicated", Value: "system"}}}
	const general, system = "{name: a, nodeSelector: general, taints: 'dedicated=general:NoSchedule'", "{name: b, nodeSelector: s, taints: 'dedicated=system:NoSchedule'"
	for rules, givesWay := range map[string]bool{
		general + "}":                              false,
		system + "}, " + general + "}":             false,
		general + "}, " + system + ", mode: Warn}": false,
		general + "}, " + system + "}":             true,
		general + ", existing: Keep}":              true,
		general + "}, {name: m, source: {apiVersion: v1, kind: M, nodeNameFrom: n, taintsFrom: t}}": true,
	} {
		p, err := policy.Parse(map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\nrules: [" + rules + "]")})
		require.NoError(t, err)
		all := Generate(p.Closings(), own)
		i := slices.IndexFunc(all, func(v admissionv1.Validation) bool { return strings.Contains(v.Expression, `"general"`) })
		require.Equal(t, givesWay, strings.Contains(all[i].Expression, "timedOut"), rules)
	}
}
