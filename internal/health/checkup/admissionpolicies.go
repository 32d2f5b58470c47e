package checkup

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// What status says of the gate and of the birth policy.
const (
	working     = "working"
	outOfDate   = "out of date"
	doesNothing = "does nothing"
)

// checkOutagePolicies says what would become of a node that registers during an outage.
func (c *checker) checkOutagePolicies(ctx context.Context, s *state.State, o impact.Outlook, gateErr error) {
	settings, err := admissionpolicy.ReadSettings(ctx, c.cluster)
	if err != nil {
		c.warnf("the gate and the birth policy were not checked: %v", err)
		return
	}
	if settings.Gate {
		if gateErr == nil {
			gateErr = c.checkGate(ctx, s, o)
		}
		if gateErr != nil {
			c.warnf("the gate was not checked: %v", gateErr)
		}
	}
	if err := c.checkBirthPolicy(ctx, s, settings.Birth); err != nil {
		c.warnf("the birth policy was not checked: %v", err)
	}
	if tooLarge := s.Table().TooLarge; len(tooLarge) > 0 && settings.Gate {
		c.warnf("the gate has no room for %s (%s). In an outage it holds other nodes too, "+
			"and any of them only for gate.timeout. "+
			"Select by a shared label in place of long lists",
			plaintext.Count(len(tooLarge), "rule"), plaintext.Some(tooLarge, 3))
	}
}

// checkGate also names the nodes that the gate holds now.
func (c *checker) checkGate(ctx context.Context, s *state.State, o impact.Outlook) (err error) {
	const open = "nodes that register during an outage may be open to every pod: "
	if o.World.GateCovers == nil {
		c.Gate = doesNothing
		c.problem(open+"the gate's binding "+names.Gate+" is missing", "install the chart again")
		return nil
	}
	c.Gate, err = stateOf(ctx, s, s.Table().Closes(),
		c.cluster.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get, names.Gate)
	if c.Gate == outOfDate {
		c.symptom(open+"the gate has not been written for the policy in force", "read the logs: "+c.logs())
	}
	c.nameGated(o.Outcomes)
	return err
}

func (c *checker) checkBirthPolicy(ctx context.Context, s *state.State, enabled bool) error {
	served, err := c.cluster.Discovery().ServerResourcesForGroupVersion(admissionv1.SchemeGroupVersion.String())
	isMutating := func(r metav1.APIResource) bool { return r.Kind == "MutatingAdmissionPolicy" }
	if err != nil || !slices.ContainsFunc(served.APIResources, isMutating) {
		return err
	}
	const waits = "the birth policy is off, so tainted pools cannot grow during an outage; "
	if !enabled {
		c.warnf(waits + "set the chart value birthPolicy.enabled: true")
		return nil
	}
	admission := c.cluster.AdmissionregistrationV1()
	_, err = admission.MutatingAdmissionPolicyBindings().Get(ctx, names.Birth, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		c.BirthPolicy = doesNothing
		c.warnf(waits+"its binding %s is missing: upgrade the chart, or add deploy/birth to the manifests", names.Birth)
		return nil
	} else if err != nil {
		return err
	}
	c.BirthPolicy, err = stateOf(ctx, s, s.Table().Serves(), admission.MutatingAdmissionPolicies().Get, names.Birth)
	if c.BirthPolicy == outOfDate {
		c.symptom("the birth policy has not been written for the policy in force", "read the logs: "+c.logs())
	}
	return err
}

// stateOf says whether an admission policy follows the policy in force, and gives the replicas a moment to follow
// an edit that was made just now. One that has nothing to say should not exist.
func stateOf[T metav1.Object](
	ctx context.Context, s *state.State, hasASay bool,
	get func(context.Context, string, metav1.GetOptions) (T, error), name string,
) (string, error) {
	id := s.Policy().ID
	if len(s.Policy().LostTeams()) > 0 { // It is meant to stay as it is, as with no policy.
		id = ""
	}
	follows, err := kube.Poll(ctx, 2*catchUp, func() (bool, error) {
		stored, err := get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return id == "" || !hasASay, nil
		} else if err != nil {
			return false, err
		}
		return id == "" || stored.GetAnnotations()[names.GeneratedFrom] == id, nil
	})
	switch {
	case err != nil:
		return "", err
	case follows:
		return working, nil
	default:
		return outOfDate, nil
	}
}

func (c *checker) nameGated(outcomes []*forecast.Outcome) {
	for _, o := range outcomes {
		if slices.ContainsFunc(o.Statuses, func(s planner.Status) bool { return s.State == planner.Gated }) {
			c.Gated = append(c.Gated, o.Name)
		}
	}
	if len(c.Gated) > 0 {
		c.symptom(fmt.Sprintf("the gate keeps %s closed, for want of the policy's taints: %s",
			plaintext.Count(len(c.Gated), "node"), plaintext.Some(c.Gated, 20)),
			"backfill opens them as soon as a replica runs; if continuous backfill is off, run taintkeeper backfill")
	}
}

// checkTolerations proves toleratedBy with a pod that must be refused.
// Its admission policy or binding can be missing, and nothing else would show that.
func (c *checker) checkTolerations(ctx context.Context, p *policy.Policy) {
	judge := tolerations.NewJudge(p, c.cluster.Namespace)
	if judge.Idle() {
		return
	}
	if admissionpolicy.NotEnforced(ctx, c.cluster, p) {
		c.Tolerations = "not enforced"
		problem := admissionpolicy.ErrNotEnforced.Error()
		if !slices.ContainsFunc(c.problems, func(known Problem) bool { return known.Summary == problem }) {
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
			"check that the ValidatingAdmissionPolicyBinding "+
				names.TolerationPolicy+" exists, and read the logs: "+c.logs())
	}
}
