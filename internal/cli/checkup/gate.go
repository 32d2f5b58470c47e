package checkup

import (
	"context"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/gate"
	"github.com/taintkeeper/taintkeeper/internal/common/impact"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// checkGate says whether the gate would keep a new node closed, and names the nodes that it holds now.
func (c *checker) checkGate(ctx context.Context, p *policy.Policy) {
	stored, err := c.cluster.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(ctx, names.Gate, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return
	}
	var holds func(*corev1.Node) bool
	if err == nil {
		holds, err = gate.Holds(ctx, c.cluster, p)
	}
	const open = "nodes that register during an outage are open to every pod: "
	switch {
	case err != nil:
		c.warnf("the gate, if there is one, was not checked: %v", err)
	case holds == nil:
		c.Gate = "does nothing"
		c.problem(open+"the gate's binding "+names.Gate+" is missing", "install the chart again")
	case len(p.Closings()) > 0 && !c.gateFilledIn(ctx, stored):
		c.Gate = "does nothing"
		c.problem(open+"no leader has filled the gate in", "read the logs: "+c.logs())
	default:
		c.Gate = "working"
		c.nameGated(holds)
	}
}

// gateFilledIn gives the leader a moment to follow an edit that was made just now.
func (c *checker) gateFilledIn(ctx context.Context, stored *admissionv1.ValidatingAdmissionPolicy) bool {
	for deadline := time.Now().Add(catchUp); len(stored.Spec.Validations) == 0; {
		if time.Now().After(deadline) || !kube.Sleep(ctx, catchUp/8) {
			return false
		}
		if again, err := c.cluster.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(ctx, names.Gate, metav1.GetOptions{}); err == nil {
			stored = again
		}
	}
	return true
}

func (c *checker) nameGated(holds func(*corev1.Node) bool) {
	for node := range impact.All(c.nodes) {
		if holds(node) {
			c.Gated = append(c.Gated, node.Name)
		}
	}
	if len(c.Gated) > 0 {
		c.problem(fmt.Sprintf("the gate keeps %s closed, for want of the policy's taints: %s", plaintext.Count(len(c.Gated), "node"), plaintext.Some(c.Gated, 20)),
			"backfill opens them as soon as a replica runs; if continuous backfill is off, run taintkeeper backfill")
	}
}
