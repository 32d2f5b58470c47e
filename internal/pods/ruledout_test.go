package pods

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestALabelThatIsMissingRulesNoNodeOut(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"os": "linux"}}}
	terms := func(text string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + text + "]}}}"
	}
	const gpu, windows = "{key: gpu, operator: Exists}", "{key: os, operator: In, values: [windows]}"
	for text, want := range map[string]string{
		"nodeSelector: {os: linux}":                                                       "false []",
		"nodeSelector: {os: linux, gpu: a}":                                               "false [gpu]",
		"nodeSelector: {os: windows, gpu: a}":                                             "true []",
		"nodeName: other":                                                                 "true []",
		terms("{matchExpressions: [" + gpu + "]}"):                                        "false [gpu]",
		terms("{matchExpressions: [" + gpu + ", " + windows + "]}"):                       "true []",
		terms("{matchExpressions: [" + windows + "]}, {matchExpressions: [" + gpu + "]}"): "false [gpu]",
		terms("{matchExpressions: [{key: gpu, operator: DoesNotExist}]}"):                 "false []",
		terms("{matchExpressions: [{key: os, operator: DoesNotExist}]}"):                  "true []",
		terms("{}"): "true []",
	} {
		var spec corev1.PodSpec
		require.NoError(t, yaml.UnmarshalStrict([]byte(text), &spec))
		assert.Equal(t, want, fmt.Sprint(RulesOut(&spec, node)), text)
	}
}
