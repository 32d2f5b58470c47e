package admissionpolicy

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/celvariables"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// The gate keeps a node that joins during an outage closed until it has its taints. It looks at two writes: the node
// controller's, which takes the birth taint off, and a provisioner's, which takes off the last startup taint of a node
// that was Ready first. It refuses them if a closing rule selects the node, unless the node's ledger shows that it is
// done.

const (
	refusal = "this node stays closed until taintkeeper has given it its taints"
	remedy  = ". Bring taintkeeper back (see taintkeeper status). " +
		"To open the node by hand, first suspend any GitOps sync of taintkeeper. " +
		"Then run kubectl delete validatingadmissionpolicybinding " + names.Gate +
		", and kubectl taint node NAME " + corev1.TaintNodeNotReady + ":NoSchedule-"

	ledger = "string(object.metadata.?annotations[?'" + names.Ledger + "'].orValue(''))"

	// isOwn is whether the webhook wrote a ledger's text for this Node, and isProvisional whether the birth policy did.
	// See ledger.Stamp.
	namesNode = `text.contains('"node":"' + oldObject.metadata.name + '"')`
	isOwn     = `(text.contains('"node":"' + oldObject.metadata.uid + '"') || ` + namesNode + ` &&
 text.findAll('"born":[0-9]{1,12}', 1).exists(born,
 int(born.substring(7)) + 3 >= int(timestamp(oldObject.metadata.creationTimestamp))))`
	isProvisional = namesNode + ` && !text.contains('"born":')`

	// CEL has no clock, so the kubelet's last heartbeat stands in for one.
	timedOut = `oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True' &&
 type(dyn(c).?lastHeartbeatTime.orValue(null)) == string && type(dyn(c).?lastTransitionTime.orValue(null)) == string &&
 timestamp(c.lastHeartbeatTime) - timestamp(c.lastTransitionTime) >= duration('%s'))`

	// lacking lists the closing taints that the node should have, and has not.
	// One that is given once may have been taken off again.
	lacking = `variables.wanted.filter(w,
 !variables.wanted.exists(other, other.$subject == w.$subject && int(other.$rank) < int(w.$rank)) &&
 !variables.taints.exists(t, t[0] == w.$subject && (t[1] == w.$value || w.$keeps)) &&
 !(w.$isOnce && variables.ledger.contains('"' + w.$subject + '":{')))`
)

func unopened(node string) string {
	return fmt.Sprintf(`%s.spec.?taints.orValue([]).exists(t, t.key == '%s' && t.effect == 'NoSchedule' &&
 (!has(t.timeAdded) || timestamp(t.timeAdded) <= timestamp(oldObject.metadata.creationTimestamp) + duration('%s')))`,
		node, corev1.TaintNodeNotReady, taint.BirthSlack)
}

func hasAny(node string, keys ...string) string {
	return node + ".spec.?taints.orValue([]).exists(t, t.key in " + quoted(keys...) + ")"
}

var initializing = hasAny("object", taint.StartupKeys...)

// opensUnseen is the gate's one condition, since the API server evaluates all that there are for every write.
func opensUnseen(exemptGroups []string) string {
	provisioned := hasAny("oldObject", taint.ProvisionerKeys...) + " && !" + initializing
	opens := fmt.Sprintf("(%s ||\n%s) &&\n!%s", unopened("oldObject"), provisioned, unopened("object"))
	// Only the mutating webhook changes a ledger, and it always does when it sees a node's initialization end.
	unseen := fmt.Sprintf("object.metadata.?annotations[?'%s'] == oldObject.metadata.?annotations[?'%[1]s']",
		names.Ledger)
	isDone := fmt.Sprintf(`[%s].exists(text, %s && (!text.contains('"initializing":true') || %s))`,
		ledger, isOwn, initializing)
	exempt := "request.userInfo.?groups.orValue([]).exists(group, group in " + quoted(exemptGroups...) + ")"
	return fmt.Sprintf("%s &&\n%s &&\n!%s &&\n!%s && !%s &&\n!%s",
		opens, unseen, exempt, crowded("object"), crowded("oldObject"), isDone)
}

// gate holds a node for as long as it takes only if taintkeeper's own pods could never run there. Any
// other may be the one that they need, so the gate gives way there once the timeout has passed.
func gate(t *Table, s *Settings) admissionv1.ValidatingAdmissionPolicySpec {
	cel := func(template string) string { return celvariables.Untyped(named(template)) }
	refuseUnless := func(expression, message string) admissionv1.Validation {
		return admissionv1.Validation{
			Expression: cel(expression), Message: message + remedy, Reason: new(metav1.StatusReasonForbidden),
		}
	}
	return admissionv1.ValidatingAdmissionPolicySpec{
		FailurePolicy:    new(admissionv1.Ignore), // A fault here must not keep nodes closed.
		MatchConstraints: onNodes(admissionv1.Update),
		MatchConditions: []admissionv1.MatchCondition{
			{Name: "opens-a-node-that-the-webhook-has-not-finished", Expression: opensUnseen(s.ExemptGroups)},
		},
		Variables: append(t.selecting(func(r row) bool { return r.closes }),
			variable("timedOut", fmt.Sprintf(timedOut, s.GateTimeout.Duration)),
			variable("ledger", ledger),
			// Such a node has had the taints for the labels that it had then. It is held only if it now lacks some.
			variable("hasHadTaints",
				cel(fmt.Sprintf("[variables.ledger].exists(text, size(text) <= %s && (%s ||\n%s)) &&\n%s",
					ledgerText, isOwn, isProvisional, small))),
			variable("wanted",
				cel("variables.said.split('|').map(i, i != '', i.split(' ')).filter(i, "+
					"i.$isTaint && !i.$subject.endsWith(':PreferNoSchedule'))")),
			variable("lacking", cel(lacking))),
		Validations: []admissionv1.Validation{
			refuseUnless("!(variables.hasHadTaints ? variables.lacking.exists(w, "+
				"w.$kind == '$firm') : variables.said.contains('|$firm'))", refusal),
			refuseUnless("variables.timedOut || (variables.hasHadTaints ? size(variables.lacking) == 0 && "+
				"!variables.said.contains('|$unsure') : variables.said == '')",
				refusal+", or it has been Ready for gate.timeout"),
		},
	}
}
