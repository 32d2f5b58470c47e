package policy

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// touch is backfill's request that the mutating webhook do everything that is due.
type touch struct {
	// Policy is the hash of the policy that backfill planned from.
	Policy string `json:"policy"`
	// NoExecute lists, as KEY:EFFECT, the taints that pacing lets through now.
	NoExecute []string `json:"noExecute,omitempty"`

	// unpaced lets every NoExecute taint through. No annotation can set it.
	unpaced bool
}

func (p *Policy) touchFor(evictions []Change) *touch {
	t := &touch{Policy: p.hash}
	for _, c := range evictions {
		pair, effect, _ := strings.Cut(c.Taint, ":")
		key, _, _ := strings.Cut(pair, "=")
		t.NoExecute = append(t.NoExecute, key+":"+effect)
	}
	return t
}

// Touch returns the annotation that asks the mutating webhook to do what
// [Policy.Plan] foretells for the same evictions.
func (p *Policy) Touch(evictions ...Change) (key, value string) {
	return names.Touch, marshal(p.touchFor(evictions))
}

func (t *touch) admits(m mark) bool {
	return t != nil && (t.unpaced || slices.Contains(t.NoExecute, m.String()))
}

// touches reports whether the write sets the touch annotation. One that is
// already stored, as a node may bring during an outage, asks for nothing.
func (w Write) touches() bool {
	_, set := w.New.Annotations[names.Touch]
	return set && w.Old != nil && !sameAnnotation(w.Old.Annotations, w.New.Annotations, names.Touch)
}

// touchIn returns the write's touch, if it is one that this policy answers.
func (p *Policy) touchIn(w Write) *touch {
	var t touch
	if !w.touches() || p.paused || json.Unmarshal([]byte(w.New.Annotations[names.Touch]), &t) != nil || t.Policy != p.hash {
		return nil
	}
	return &t
}
