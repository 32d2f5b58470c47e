package pods

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

func TestTheDefaultIsTheCharts(t *testing.T) {
	text, err := os.ReadFile("../../deploy/chart/values.yaml")
	require.NoError(t, err)
	var values struct {
		Tolerations  []corev1.Toleration
		NodeSelector map[string]string
	}
	require.NoError(t, yaml.Unmarshal(text, &values))
	require.Equal(t, &corev1.PodSpec{Tolerations: values.Tolerations, NodeSelector: values.NodeSelector}, OwnDefault())
}

func TestMissingTolerations(t *testing.T) {
	const cordoned, a = "node.kubernetes.io/unschedulable:NoSchedule", `extraTolerations: [{key: "a", operator: Exists}]`
	for name, c := range map[string]struct {
		nodes []string
		want  string
	}{
		"one free node is enough":                          {[]string{"a:NoSchedule", ""}, ""},
		"the control plane is free":                        {[]string{"a:NoSchedule", "node-role.kubernetes.io/control-plane:NoSchedule"}, ""},
		"NoExecute is in the way, and a preference is not": {[]string{"a:NoExecute b:PreferNoSchedule"}, a},
		"the toleration that opens the most nodes":         {[]string{"b:NoSchedule", "a=1:NoSchedule", "a=2:NoSchedule"}, a},
		"a cordoned node is no help":                       {[]string{"a:NoSchedule", cordoned}, a},
		"a Windows node is no help":                        {[]string{"a:NoSchedule", "windows"}, a},
		"a cordon is never to be tolerated":                {[]string{cordoned + " a:NoSchedule"}, a},
		"no toleration helps where all are only cordoned":  {[]string{cordoned}, ""},
		"there are no nodes":                               {nil, ""},
		"a node needs two": {[]string{"true:NoSchedule a:NoSchedule"},
			`extraTolerations: [{key: "a", operator: Exists}, {key: "true", operator: Exists}]`},
	} {
		t.Run(name, func(t *testing.T) {
			var nodes []*corev1.Node
			for _, words := range c.nodes {
				node := &corev1.Node{}
				node.Labels = map[string]string{corev1.LabelOSStable: "linux"}
				for _, word := range strings.Fields(words) {
					if one, err := taint.Parse(word); err == nil {
						node.Spec.Taints = append(node.Spec.Taints, one)
					} else {
						node.Labels[corev1.LabelOSStable] = word
					}
				}
				nodes = append(nodes, node)
			}
			require.Equal(t, c.want, MissingTolerations(OwnDefault(), slices.Values(nodes)))
		})
	}
}
