package taint

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// claims are the annotations in which other systems list the taints that they manage.
var claims = []struct {
	annotation, owner string
	lists             func(text string, id ID) bool
}{
	{"cluster.x-k8s.io/taints-from-machine", "Cluster API", inCommaList},
	{"node.gke.io/last-applied-node-taints", "GKE", inCommaList},
	{"nfd.node.kubernetes.io/taints", "Node Feature Discovery", inCommaList},
	{"talos.dev/owned-taints", "Talos", inKeyList},
	{"node.machine.sapcloud.io/last-applied-anno-labels-taints", "Gardener", inNodeTemplate},
}

// Claimant names the system whose annotation claims the taint, or returns "".
// A kubelet can write these annotations, so a claim may only ever spare a taint.
func Claimant(annotations map[string]string, id ID) string {
	for _, claim := range claims {
		if text, ok := annotations[claim.annotation]; ok && claim.lists(text, id) {
			return claim.owner
		}
	}
	return ""
}

// SameClaims reports whether two sets of annotations make the same claims.
func SameClaims(a, b map[string]string) bool {
	for _, claim := range claims {
		if a[claim.annotation] != b[claim.annotation] {
			return false
		}
	}
	return true
}

func inCommaList(text string, id ID) bool {
	for item := range strings.SplitSeq(text, ",") {
		pair, effect, _ := strings.Cut(strings.TrimSpace(item), ":")
		if key, _, _ := strings.Cut(pair, "="); key == id.Key && effect == string(id.Effect) {
			return true
		}
	}
	return false
}

func inKeyList(text string, id ID) bool {
	var keys []string
	return json.Unmarshal([]byte(text), &keys) == nil && slices.Contains(keys, id.Key)
}

func inNodeTemplate(text string, id ID) bool {
	var template struct {
		Spec struct {
			Taints []corev1.Taint `json:"taints"`
		} `json:"spec"`
	}
	return json.Unmarshal([]byte(text), &template) == nil && Index(template.Spec.Taints, id) >= 0
}

// Writers returns the names alone of the field managers that own a node's taints.
// That is one list, so they are whoever last changed any.
func Writers(managed []metav1.ManagedFieldsEntry) (writers []metav1.ManagedFieldsEntry) {
	for _, e := range managed {
		if e.FieldsV1 != nil && bytes.Contains(e.FieldsV1.GetRawBytes(), []byte(`"f:taints"`)) {
			writers = append(writers, metav1.ManagedFieldsEntry{Manager: e.Manager})
		}
	}
	return writers
}
