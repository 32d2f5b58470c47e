package policy

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Difference tells, without planning, on which nodes two policies cannot protect differently.
// Most edits change a rule or two, and so need not be compared on most nodes.
type Difference struct {
	sides [2]*Policy
	// everywhere is for an edit of anything but the rules that name their own taints.
	everywhere bool
	// rules names those that may protect differently where they select, and keys the taints that may be protected differently anywhere.
	rules, keys sets.Set[string]
}

// Differ compares two policies.
func Differ(old, edited *Policy) Difference {
	d := Difference{sides: [2]*Policy{old, edited}, rules: sets.New[string](), keys: sets.New[string]()}
	var kept [2][]string
	fresh := NewKeys(old, edited)
	for i, side := range d.sides {
		for _, rule := range side.Rules.All {
			if other := d.sides[1-i].Rules.Named(rule.Clause.Name); other != nil && sameRule(rule, other) {
				kept[i] = append(kept[i], rule.Clause.Name)
				continue
			}
			if !rule.givesOnly(fresh) {
				d.rules.Insert(rule.Clause.Name)
			}
			d.everywhere = d.everywhere || rule.Supplies(AnyTaint)
			d.keys.Insert(rule.keys()...)
		}
	}
	for _, rule := range old.Rules.All {
		if rule.Until.Watches() && fresh.Len() > 0 { // A new taint can rule an awaited DaemonSet out.
			d.keys.Insert(rule.keys()...)
		}
	}
	sameOrder := slices.Equal(kept[0], kept[1])
	sameRest := reflect.DeepEqual(old.Allow, edited.Allow) && slices.EqualFunc(old.Guards.All, edited.Guards.All, sameGuard) &&
		sameAuthoritative(old.Authoritative, edited.Authoritative)
	d.everywhere = d.everywhere || !sameOrder || !sameRest
	return d
}

// NewKeys returns the keys that the edited policy's rules give, and that no rule of the old one can.
func NewKeys(old, edited *Policy) sets.Set[string] {
	keys := sets.New[string]()
	for _, rule := range edited.Rules.All {
		keys.Insert(rule.keys()...)
	}
	for _, rule := range old.Rules.All {
		if rule.Supplies(AnyTaint) {
			return nil
		}
		keys.Delete(rule.keys()...)
	}
	return keys
}

func (r *Rule) keys() (all []string) {
	for _, w := range r.Wants {
		all = append(all, w.Mark.Key)
	}
	return all
}

// givesOnly reports whether the rule does nothing but give taints with these keys.
func (r *Rule) givesOnly(keys sets.Set[string]) bool {
	other := func(w Want) bool { return IsLabel(w.Mark) || !keys.Has(w.Mark.Key) }
	return r.Source == nil && len(r.Absent) == 0 && !slices.ContainsFunc(r.Wants, other)
}

// Concerns reports whether the policies may differ on a node. seen is the labels that selection sees there.
func (d Difference) Concerns(node *corev1.Node, seen labels.Set) bool {
	maySelect := func(p *Policy) bool {
		return slices.ContainsFunc(p.Rules.Candidates(node.Name, seen), func(r *Rule) bool { return d.rules.Has(r.Clause.Name) })
	}
	// A rule still protects its taint on a node that has been relabelled.
	hasKey := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return d.keys.Has(t.Key) })
	return d.everywhere || hasKey || slices.ContainsFunc(d.sides[:], maySelect)
}

// The digest stands for what is written in the clause. These also compare what it gets from its document, its class or a grant.

func sameHeader(a, b *Header) bool {
	return a.Clause == b.Clause && a.digest == b.digest && a.Warn == b.Warn && a.SameScope(&b.Selection)
}

func sameRule(a, b *Rule) bool {
	sameMarks := slices.Equal(a.Wants, b.Wants) && slices.Equal(a.Absent, b.Absent) && a.Fingerprint == b.Fingerprint
	return sameHeader(&a.Header, &b.Header) && sameMarks && a.Protected == b.Protected && reflect.DeepEqual(a.Allow, b.Allow)
}

func sameGuard(a, b *Guard) bool {
	return sameHeader(&a.Header, &b.Header) && slices.Equal(a.Patterns, b.Patterns)
}

func sameAuthoritative(a, b *Authoritative) bool {
	if a == nil || b == nil {
		return a == b
	}
	return sameHeader(&a.Header, &b.Header)
}
