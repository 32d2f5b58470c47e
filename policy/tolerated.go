package policy

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	k8sselection "k8s.io/apimachinery/pkg/selection"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/yamldoc"
)

// Restriction says which namespaces may tolerate one taint of a rule.
type Restriction struct {
	Rule  string
	Taint corev1.Taint
	Tolerators
}

// Tolerators is a rule's toleratedBy. A namespace that matches either part may tolerate.
type Tolerators struct {
	// Namespaces holds names, in which * matches any text.
	Namespaces []string
	// Selector is nil unless it is set.
	Selector labels.Requirements
	// Warn is whether other pods get only a warning.
	Warn bool
}

// Include reports whether pods in a namespace may tolerate.
func (t Tolerators) Include(namespace string, set labels.Set) bool {
	if t.Selector != nil && labels.NewSelector().Add(t.Selector...).Matches(set) {
		return true
	}
	return slices.ContainsFunc(t.Namespaces, func(pattern string) bool {
		matches, _ := path.Match(pattern, namespace) // Parse has checked the pattern.
		return matches
	})
}

// String says in words who may.
func (t Tolerators) String() string {
	var parts []string
	if len(t.Namespaces) > 0 {
		parts = append(parts, "namespaces "+plaintext.Some(t.Namespaces, 8))
	}
	if t.Selector != nil {
		parts = append(parts, "namespaces labelled "+labels.NewSelector().Add(t.Selector...).String())
	}
	return cmp.Or(strings.Join(parts, " or "), "kube-system")
}

// ToleratedBy reports whether a toleration counts as one of the taint. Any operator but
// Equal does, whatever its value, so that no operator of a later Kubernetes is a way round.
func (r Restriction) ToleratedBy(t corev1.Toleration) bool {
	if cmp.Or(t.Effect, r.Taint.Effect) != r.Taint.Effect || cmp.Or(t.Key, r.Taint.Key) != r.Taint.Key {
		return false
	}
	return t.Key == "" || cmp.Or(t.Operator, corev1.TolerationOpEqual) != corev1.TolerationOpEqual || t.Value == r.Taint.Value
}

// MaxRestrictions is how many restricted taints fit in the API server's CEL budget for one request.
const MaxRestrictions = 1200

// Restrictions returns one for each taint of each rule that has toleratedBy.
func (p *Policy) Restrictions() (all []Restriction) {
	for _, r := range p.Rules.All {
		for _, w := range r.Wants {
			if r.ToleratedBy != nil && !IsLabel(w.Mark) {
				who := *r.ToleratedBy
				who.Warn = who.Warn || r.Warn
				all = append(all, Restriction{r.Clause.Name, w.Mark.With(w.Value), who})
			}
		}
	}
	return all
}

var (
	toleratedByFields = []string{"namespaces", "namespaceSelector", "mode"}
	namespacePattern  = regexp.MustCompile(`^[a-z0-9*-]{1,63}$`)
)

func readTolerators(v yamldoc.Value) *Tolerators {
	var f fields
	if v.Sound(func() { f = v.Fields(toleratedByFields...) }) && !f["namespaces"].Exists() && !f["namespaceSelector"].Exists() {
		v.Errorf("toleratedBy needs namespaces or a namespaceSelector; if no namespace may tolerate, write \"namespaces: []\"")
	}
	t := &Tolerators{Selector: readSelector(f["namespaceSelector"]), Warn: f["mode"].OneOf("Enforce", "Warn") == "Warn"}
	if slices.ContainsFunc(t.Selector, func(q labels.Requirement) bool {
		return q.Operator() == k8sselection.GreaterThan || q.Operator() == k8sselection.LessThan
	}) {
		f["namespaceSelector"].Errorf("a namespaceSelector cannot compare with < or >")
	}
	eachText(f["namespaces"], func(item yamldoc.Value, text string) {
		if !namespacePattern.MatchString(text) {
			item.Errorf("invalid namespace %s: a name has lower-case letters, digits and \"-\", and may use *", plaintext.Quote(text))
		}
		t.Namespaces = append(t.Namespaces, text)
	})
	if size := len(fmt.Sprint(t.Namespaces, t.Selector)); size > 20_000 {
		v.Errorf("toleratedBy is longer than the limit of 20,000 characters; use a pattern or a label")
	}
	return t
}
