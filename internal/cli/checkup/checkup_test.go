package checkup

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/internal/common/impact"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/policystore"
)

func TestWhatIsSaidOfAPolicyThatIsNotInForce(t *testing.T) {
	for name, c := range map[string]struct {
		cause           error
		problem, remedy string
	}{
		"invalid":     {errors.New("p.yaml:1:1: one\np.yaml:2:1: two"), "is invalid, and is not in force:\np.yaml:1:1: one\np.yaml:2:1: two", "kubectl -n own edit configmap"},
		"unconfirmed": {&policystore.Verdict{Policy: "abc", Reasons: []string{"it weakens protection"}}, "confirmed:\nit weakens protection", "taintkeeper.io/confirm=abc"},
		"unjudged":    {policystore.ErrUnjudged, "is not in force", "as soon as one runs"},
	} {
		checker := &checker{cluster: kube.Cluster{Namespace: "own"}, nodes: impact.Snapshot{}, Status: Status{Policy: "the last good one"}}
		checker.checkPolicy(t.Context(), c.cause)
		require.Len(t, checker.Problems, 1, name)
		assert.Contains(t, checker.Problems[0].Problem, c.problem, name)
		assert.Contains(t, checker.Problems[0].Remedy, c.remedy, name)
	}
}
