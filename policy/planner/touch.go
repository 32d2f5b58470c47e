package planner

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Touch is backfill's request that the mutating webhook do everything that is due on a node.
type Touch struct {
	// Grant lists the limited taints that may come now. Only keys, effects and rules count.
	// Of two for one taint the later does.
	Grant []Change
	// Drain lists the NoExecute taints for which a drain starts now.
	Drain []corev1.Taint
	// KeepClosed lists those whose NoSchedule is to stay once the drain is over.
	KeepClosed []corev1.Taint
	// Place names the rules in whose rolls the node now gets a place.
	Place []string
	// Emptied lists the NoExecute taints whose pods have gone.
	Emptied []corev1.Taint
	// Interrupted is from an earlier Plan of the node. Those waits begin anew, even if the break is over by now.
	Interrupted []string
	// Spare lists taints that are neither to be removed nor given a new value, as
	// when the platform refuses that. The rest of the work is then still done.
	Spare []corev1.Taint
	// Open gives an unfinished node a ledger even if it needs none, for a gate that is behind the policy.
	Open bool
}

// touch is a Touch as its annotation has it, with each taint as KEY:EFFECT.
type touch struct {
	// Policy is the ID of the policy that backfill planned from.
	Policy    string   `json:"policy"`
	NoExecute []string `json:"noExecute,omitempty"`
	Capped    []string `json:"capped,omitempty"`
	// Rules names the rule that each of those two lists is granted to.
	Rules       map[string]string `json:"rules,omitempty"`
	Drain       []string          `json:"drain,omitempty"`
	KeepClosed  []string          `json:"keepClosed,omitempty"`
	Place       []string          `json:"place,omitempty"`
	Emptied     []string          `json:"emptied,omitempty"`
	Interrupted []string          `json:"interrupted,omitempty"`
	Spare       []string          `json:"spare,omitempty"`
	Open        bool              `json:"open,omitzero"`

	// unpaced lets every limited taint through. No annotation can set it.
	unpaced bool
}

func (t Touch) under(p *policy.Policy) *touch {
	encoded := &touch{
		Policy: p.ID, Drain: idsOf(t.Drain), KeepClosed: idsOf(t.KeepClosed), Place: t.Place, Emptied: idsOf(t.Emptied),
		Interrupted: t.Interrupted, Spare: idsOf(t.Spare), Open: t.Open,
	}
	for _, c := range t.Grant {
		id, list := taint.IDOf(c.Taint).String(), &encoded.Capped
		if c.Taint.Effect == corev1.TaintEffectNoExecute {
			list = &encoded.NoExecute
		}
		*list = appendNew(*list, id)
		encoded.Rules = put(encoded.Rules, id, c.By.Name)
	}
	return encoded
}

func idsOf(taints []corev1.Taint) (ids []string) {
	for _, t := range taints {
		ids = append(ids, taint.IDOf(t).String())
	}
	return ids
}

func marksIn(ids []string) (all []mark) {
	for _, id := range ids {
		key, effect, _ := strings.Cut(id, ":")
		all = append(all, mark{Key: key, Effect: corev1.TaintEffect(effect)})
	}
	return all
}

// TouchAnnotation returns the annotation that asks for the touch.
func TouchAnnotation(p *policy.Policy, t Touch) (key, value string) {
	text, _ := json.Marshal(t.under(p), jsontext.AllowInvalidUTF8(true)) // Strings cannot fail to encode.
	return names.Touch, string(text)
}

// touches reports whether the write sets the touch annotation. One that is
// already stored, as a node may bring during an outage, asks for nothing.
func (w Write) touches() bool {
	_, set := w.New.Annotations[names.Touch]
	return set && w.Old != nil && !ledger.SameAnnotation(w.Old.Annotations, w.New.Annotations, names.Touch)
}

// touchIn returns the write's touch, if it is one that this policy answers.
func touchIn(p *policy.Policy, w Write) *touch {
	if !w.touches() || timedIn(w) != nil {
		return nil
	}
	var t touch
	if json.Unmarshal([]byte(w.New.Annotations[names.Touch]), &t) != nil || t.Policy != p.ID {
		return nil
	}
	return &t
}

// Distinguishes reports whether two versions of a node differ in anything that the planner reads.
func Distinguishes(p *policy.Policy, a, b *corev1.Node) bool {
	return a.UID != b.UID || a.Spec.ProviderID != b.Spec.ProviderID || !marksOf(a).same(marksOf(b)) ||
		!ledger.Same(a.Annotations, b.Annotations) || !ledger.SameAnnotation(a.Annotations, b.Annotations, names.Touch) ||
		!taint.SameClaims(a.Annotations, b.Annotations) || p.Reads.Differ(a, b) ||
		crowded(a.Annotations) != crowded(b.Annotations) || unopened(a) != unopened(b)
}
