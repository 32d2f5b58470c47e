package planner

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Touch is backfill's request that the mutating webhook do everything that is due on a node.
type Touch struct {
	// Permits is what the scheduler allows in this touch.
	Permits []Permit `json:"permits,omitempty"`
	// Interrupted is from an earlier Plan of the node.
	// The waits that it names begin anew, even if the break is over by now.
	Interrupted []string `json:"interrupted,omitempty"`
	// Spare lists taints and labels, as KEY:EFFECT and KEY:, that the touch must not remove or give a new value,
	// as when the platform refuses that. The rest of the work is still done.
	Spare []string `json:"spare,omitempty"`
	// Open gives an unfinished node a ledger even if it needs none, for a gate that is behind the policy.
	Open bool `json:"open,omitzero"`

	// unpaced stands for every permit to give a taint or a place. No annotation can set it.
	unpaced bool
}

// touchJSON is the touch annotation.
type touchJSON struct {
	// Policy is the ID of the policy that backfill planned from.
	Policy string `json:"policy"`
	Touch
}

// permit returns the rule's permit of a kind for a taint, or for any taint if that is "".
// It returns nil if there is none, or no touch.
func (t *Touch) permit(kind PermitKind, rule *policy.Rule, id string) *Permit {
	for _, p := range ptr.Deref(t, Touch{}).Permits {
		sameTaint := id == "" || p.Taint == id
		if p.Kind == kind && p.Rule == rule.Clause.Name && sameTaint {
			return &p
		}
	}
	return nil
}

func idsOf(taints []corev1.Taint) (ids []string) {
	for _, t := range taints {
		ids = append(ids, taint.IDOf(t).String())
	}
	return ids
}

// TouchAnnotation returns the annotation that asks for the touch.
func TouchAnnotation(p *policy.Policy, t Touch) (key, value string) {
	text, _ := json.Marshal(touchJSON{p.ID, t}, jsontext.AllowInvalidUTF8(true)) // Strings cannot fail to encode.
	return names.Touch, string(text)
}

// touches reports whether the write sets the touch annotation.
// An annotation that is stored already, as after a registration in an outage, asks for nothing.
func (w Write) touches() bool {
	_, set := w.New.Annotations[names.Touch]
	return set && w.Old != nil && !ledger.SameAnnotation(w.Old.Annotations, w.New.Annotations, names.Touch)
}

// touchIn returns the write's touch, if it is one that this policy answers.
func touchIn(p *policy.Policy, w Write) *Touch {
	if !w.touches() || timedIn(w) != nil {
		return nil
	}
	var t touchJSON
	if json.Unmarshal([]byte(w.New.Annotations[names.Touch]), &t) != nil || t.Policy != p.ID {
		return nil
	}
	return &t.Touch
}

// Distinguishes reports whether two versions of a node differ in anything that the planner reads.
func Distinguishes(p *policy.Policy, a, b *corev1.Node) bool {
	return a.UID != b.UID || a.Spec.ProviderID != b.Spec.ProviderID || !marksOf(a).Same(marksOf(b)) ||
		!ledger.Same(a.Annotations, b.Annotations) ||
		!ledger.SameAnnotation(a.Annotations, b.Annotations, names.Touch) ||
		!taint.SameClaims(a.Annotations, b.Annotations) || p.Reads.Differ(a, b) ||
		crowded(a.Annotations) != crowded(b.Annotations) || unopened(a) != unopened(b)
}
