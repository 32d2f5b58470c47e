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
	// rules names those that are not alike on both sides, and keys holds the keys of their taints.
	rules, keys sets.Set[string]
}

// Differ compares two policies.
func Differ(old, edited *Policy) Difference {
	d := Difference{sides: [2]*Policy{old, edited}, rules: sets.New[string](), keys: sets.New[string]()}
	var kept [2][]string
	for i, side := range d.sides {
		for _, rule := range side.Rules.All {
			if other := d.sides[1-i].Rules.Named(rule.Clause.Name); other != nil && sameRule(rule, other) {
				kept[i] = append(kept[i], rule.Clause.Name)
				continue
			}
			d.rules.Insert(rule.Clause.Name)
			d.everywhere = d.everywhere || rule.Supplies(AnyTaint)
			for _, w := range rule.Wants {
				d.keys.Insert(w.Mark.Key)
			}
		}
	}
	sameOrder := slices.Equal(kept[0], kept[1])
	sameRest := reflect.DeepEqual(old.Allow, edited.Allow) && slices.EqualFunc(old.Guards.All, edited.Guards.All, sameGuard) &&
		sameAuthoritative(old.Authoritative, edited.Authoritative)
	d.everywhere = d.everywhere || !sameOrder || !sameRest
	return d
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
