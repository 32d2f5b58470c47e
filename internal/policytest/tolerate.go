package policytest

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
)

// podCheck is an attempt to create a pod that tolerates one of the node's taints.
type podCheck struct {
	at        yamldoc.Value
	taint     string
	namespace corev1.Namespace
	account   string
	allowed   bool
}

func readPodCheck(at yamldoc.Value) podCheck {
	f := at.Fields("taint", "namespace", "namespaceLabels", "serviceAccount", "allowed")
	c := podCheck{at: at, taint: f["taint"].Text(), account: f["serviceAccount"].Text(), allowed: f["allowed"].Bool()}
	c.namespace.Name = f["namespace"].Text()
	f["namespaceLabels"].Decode(&c.namespace.Labels)
	switch {
	case c.taint == "" || c.namespace.Name == "" || f["allowed"].IsNull():
		at.Errorf("each check needs a taint, a namespace, and allowed: true or false")
	case len(validation.IsDNS1123Label(c.namespace.Name)) > 0:
		f["namespace"].Errorf("%s is not the name of a namespace", plaintext.Quote(c.namespace.Name))
	case c.account != "" && len(validation.IsDNS1123Subdomain(c.account)) > 0:
		f["serviceAccount"].Errorf("%s is not the name of a service account; leave out its namespace",
			plaintext.Quote(c.account))
	}
	return c
}

// try says how the outcome is not the expected one. own is taintkeeper's namespace.
func (c podCheck) try(p *policy.Policy, own string, node *corev1.Node, failedAlready bool) string {
	var tolerating []corev1.Toleration
	for _, t := range node.Spec.Taints {
		if taint.Named(t, c.taint) {
			tolerating = append(tolerating, tolerations.For(t))
		}
	}
	if len(tolerating) == 0 {
		if !failedAlready {
			c.at.Errorf("the case tolerates %s, but node %s has no such taint", plaintext.Quote(c.taint), node.Name)
		}
		return ""
	}
	judge := tolerations.NewJudge(p, own)
	_ = judge.AddNamespace(&c.namespace) // It cannot fail.
	broken := judge.Broken(c.namespace.Name, c.account, tolerating...)
	switch allowed := broken == nil || broken.Warn; {
	case allowed == c.allowed:
		return ""
	case allowed:
		return fmt.Sprintf("expected that a pod in %s may not tolerate %s, but that is allowed",
			c.namespace.Name, c.taint)
	default:
		return fmt.Sprintf("expected that a pod in %s may tolerate %s, but: %s",
			c.namespace.Name, c.taint, tolerations.Refusal(*broken))
	}
}
