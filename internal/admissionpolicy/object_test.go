package admissionpolicy

import (
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

func TestEditsAreFollowedThoughTheWatchIsSilent(t *testing.T) {
	o := &object{name: names.Gate, kind: "ValidatingAdmissionPolicy"}
	want := func(expression string) {
		spec := admissionv1.ValidatingAdmissionPolicySpec{Validations: []admissionv1.Validation{{Expression: expression}}}
		o.want(&admissionv1.ValidatingAdmissionPolicy{Spec: spec}, &Settings{})
	}
	want("first")
	first := o.wanted.DeepCopy()
	o.stored.Store(&first)
	o.client = fake.NewSimpleDynamicClient(runtime.NewScheme(), first).Resource(admissionv1.SchemeGroupVersion.WithResource("validatingadmissionpolicies"))

	var k Syncer
	require.True(t, k.isSettled(o))
	for _, expression := range []string{"second", "first"} {
		want(expression)
		require.False(t, k.isSettled(o), expression)
		require.NoError(t, o.read(t.Context()))
		require.NoError(t, o.write(t.Context()))
		require.True(t, k.isSettled(o))
		stored, err := o.client.Get(t.Context(), o.name, metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, []any{map[string]any{"expression": expression}}, stored.Object["spec"].(map[string]any)["validations"]) //nolint:errcheck // A panic fails the test.
	}
}
