package admissionpolicy

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// See package celvariables for why. A user's text that looks like a variable must stay as it is.
func TestNoValidatingPolicyLooksUpTheTypeOfAVariable(t *testing.T) {
	const key = "variables.example.com/a"
	p := parse(t, "rules: [{name: r, nodeSelector: "+key+"=b, taints: '"+key+":NoSchedule', toleratedBy: {namespaceSelector: "+key+"}}]")
	all := generate(inputs{Policy: p, Settings: &Settings{Gate: true, Tolerations: true}, Own: &corev1.PodSpec{}}, tolerations.Classes{})
	for _, name := range []string{names.Gate, names.TolerationPolicy, names.TolerationWarnings} {
		text, err := json.Marshal(all[name])
		require.NoError(t, err)
		require.Contains(t, string(text), key, name)
		require.NotContains(t, string(text), "dyn(variables).example.com", name)
		require.NotContains(t, strings.ReplaceAll(string(text), key, ""), "variables.", name)
	}
}
