package impact

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

// Verdict is what a cluster would do with an edit. It is empty if the policy in force is not known.
type Verdict string

// The verdicts.
const (
	Admitted Verdict = "admitted"
	Denied   Verdict = "denied"
)

// Judgement is the verdict on an edit, and its grounds.
type Judgement struct {
	Verdict Verdict `json:"verdict,omitempty"`
	// Refusals holds the reasons to deny the edit that no confirmation overcomes.
	Refusals []string `json:"refusals,omitempty"`
	// ToConfirm says why the edit is risky, and Confirmation is a value of the annotation that then confirms it.
	ToConfirm    []string `json:"toConfirm,omitempty"`
	Confirmation string   `json:"confirmation,omitempty"`
	// Confirmed is whether a risky edit's ConfigMap does confirm it.
	Confirmed bool `json:"confirmed,omitempty"`
}

// conclude gives the verdict from the grounds, if there is a policy to go by.
func (j *Judgement) conclude(inForce *policy.Policy, e Edit) {
	if inForce == nil {
		return
	}
	if len(j.ToConfirm) > 0 {
		j.Confirmation, j.Confirmed = inForce.Confirmation(e.Policy.Hash), inForce.Confirms(e.ConfigMap, e.Policy.Hash)
	}
	if size := sizeOf(e.ConfigMap); size > corev1.MaxSecretSize {
		j.Refusals = append(j.Refusals,
			fmt.Sprintf("the policy has %d bytes, and a ConfigMap holds %d", size, corev1.MaxSecretSize))
	}
	j.Verdict = Admitted
	if unconfirmed := len(j.ToConfirm) > 0 && !j.Confirmed; unconfirmed || len(j.Refusals) > 0 {
		j.Verdict = Denied
	}
}

func sizeOf(configMap *corev1.ConfigMap) (size int) {
	if configMap != nil {
		for _, data := range policy.Files(configMap) {
			size += len(data)
		}
	}
	return size
}
