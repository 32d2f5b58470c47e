package checkup

import (
	"context"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// checkTolerations proves toleratedBy with a pod that must be refused. Its admission policy or binding can be missing, and nothing else would show that.
func (c *checker) checkTolerations(ctx context.Context, p *policy.Policy) {
	judge := tolerations.NewJudge(p, c.cluster.Namespace)
	if judge.Idle() {
		return
	}
	if admissionpolicy.NotEnforced(ctx, c.cluster, p) {
		c.Tolerations = "not enforced"
		if problem := admissionpolicy.ErrNotEnforced.Error(); !slices.ContainsFunc(c.Problems, func(known Problem) bool { return known.Summary == problem }) {
			c.problem(problem, "upgrade the chart with that value, or take toleratedBy out")
		}
		return
	}
	refused, err := false, judge.Read(ctx, c.cluster)
	if err == nil { // The API server takes a moment to compile an edit that was made just now.
		refused, err = kube.Poll(ctx, catchUp, func() (bool, error) { return judge.Probe(ctx, c.cluster) })
	}
	switch {
	case err != nil:
		c.Tolerations = "not checked: " + err.Error()
	case refused:
		c.Tolerations = "enforced"
	default:
		c.Tolerations = "not enforced"
		c.problem("toleratedBy is not enforced: a dry run of a pod that it forbids was admitted",
			"check that the ValidatingAdmissionPolicyBinding "+names.TolerationPolicy+" exists, and read the logs: "+c.logs())
	}
}
