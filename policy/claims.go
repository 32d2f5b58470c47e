package policy

import (
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// standing is how a rule stands towards a mark on one node.
type standing int

const (
	// live: the rule applies.
	live standing = iota
	// left: the rule would apply but for a relabel, which may not lift protection.
	left
	// frozen: whether the rule applies is not known.
	frozen
	// dormant: the rule set the mark, and has since been switched to Warn.
	dormant
)

// A claim is one rule's or guard's say in one mark.
type claim struct {
	want
	rule     *rule
	standing standing
	witness  witness
	// bystander marks a frozen claim that keeps a mark from being removed, but
	// does not begin to protect it: the rule may never have applied.
	bystander bool
}

// claims are the claims on one mark, in policy order.
type claims []claim

// match is a rule that selects a node, or may.
type match struct {
	rule    *rule
	wants   []want
	witness witness
	// unknown is why the rule is frozen on the node.
	unknown error
}

// outlook is the policy as it bears on one version of one node.
type outlook struct {
	// matches holds Warn rules too, although they make no live claims.
	matches []match
	claims  map[mark]claims
}

// unknownProtector stands in for whatever protects a taint according to a policy
// or a ledger that is newer than this process knows.
var unknownProtector = &rule{kind: kindRule, restrictsRemove: true}

// look works out who has a say in each mark of the node.
func (s *planner) look(node *corev1.Node, on marks) *outlook {
	seen := s.policy.view(node, on.visible(&s.ledger))
	o := &outlook{claims: map[mark]claims{}}
	for _, r := range s.policy.index.candidates(seen.Name, seen.Labels) {
		if m, ok := s.test(r, seen, labels.Set(seen.Labels)); ok {
			o.matches = append(o.matches, m)
			s.sawWarn = s.sawWarn || r.warn
		}
	}
	for _, m := range o.matches {
		s.claim(o, m, on)
	}
	for m, e := range s.ledger.entries {
		if _, present := on.get(m); present && !isLabel(m) {
			s.claimLeft(o, m, e, seen)
		}
		s.claimDormant(o, m, e)
		slices.SortStableFunc(o.claims[m], func(a, b claim) int { return a.rule.order - b.rule.order })
		if s.outranked(e) {
			o.claims[m] = claims{{want: want{mark: m, value: e.Value}, rule: unknownProtector, standing: frozen}}
		}
	}
	return o
}

func (s *planner) test(r *rule, seen *corev1.Node, set labels.Labels) (match, bool) {
	missed, objects, unknown := r.test(seen, set, s.world.Sources)
	if missed != missNone {
		return match{}, false
	}
	m := match{rule: r, wants: r.wants, witness: r.witness(set), unknown: unknown}
	for _, object := range objects {
		m.wants = append(slices.Clip(m.wants), object.wants...)
	}
	return m, true
}

// enforced reports whether the rule acts. A rehearsal shows what Warn rules would do.
func (s *planner) enforced(r *rule) bool { return !r.warn || s.rehearsal }

func (s *planner) claim(o *outlook, m match, on marks) {
	add := func(w want) {
		o.claims[w.mark] = append(o.claims[w.mark], claim{want: w, rule: m.rule, standing: live, witness: m.witness})
	}
	switch {
	case !s.enforced(m.rule):
	case m.unknown != nil:
		for mk, e := range s.ledger.entries {
			if w, ok := s.frozenWant(m, mk, e); ok {
				c := claim{want: w, rule: m.rule, standing: frozen, bystander: !e.protected}
				if e.Rule == m.rule.name || s.policy.byName[e.Rule] == nil || slices.ContainsFunc(e.Matched, m.witness.same) {
					c.witness = m.witness
				}
				o.claims[mk] = append(o.claims[mk], c)
			}
		}
	case m.rule.kind == kindGuard:
		// Guards come after all rules, so they also cover what those are about to add.
		covered := slices.Collect(maps.Keys(o.claims))
		for _, t := range on.taints {
			covered = append(covered, taint.IDOf(t))
		}
		for _, mk := range covered {
			if m.rule.guards(mk) && !o.claims[mk].has(m.rule) {
				add(want{mark: mk})
			}
		}
	default:
		for _, w := range m.wants {
			add(w)
		}
	}
}

// frozenWant reports whether a ledger entry may be the frozen rule's. It has to
// be generous: what a source object carried is unknown, and the rule may have
// been renamed since.
func (s *planner) frozenWant(m match, mk mark, e entry) (want, bool) {
	r := m.rule
	if r.kind != kindRule {
		return want{mark: mk}, r.guards(mk) && e.protected
	}
	renamed := s.policy.byName[e.Rule] == nil && e.Sourced && r.source.supplies(mk)
	if w, declares := r.declared(mk); declares {
		if e.Rule == r.name {
			w.value = e.Value
		}
		return w, true
	}
	return want{mark: mk, value: e.Value, once: e.Once, sourced: e.Sourced}, e.Rule == r.name || renamed
}

// claimLeft adds the rules and guards that still match the labels that the node
// used to have. A rule's claim counts only if the taint is protected, and not
// while the node initializes, when its labels are still being put right.
func (s *planner) claimLeft(o *outlook, m mark, e entry, seen *corev1.Node) {
	var found claims
	for _, w := range e.Matched {
		if w.current(labels.Set(seen.Labels)) {
			continue
		}
		for _, r := range s.policy.index.candidates(seen.Name, w.set()) {
			if !s.enforced(r) || !w.speaksFor(&r.selection) || o.claims[m].has(r) || found.has(r) {
				continue
			}
			if c, ok := s.leftClaim(r, m, e, seen, w); ok {
				found = append(found, c)
			}
		}
	}
	guarded := slices.ContainsFunc(slices.Concat(o.claims[m], found), func(c claim) bool {
		// Neither of these keeps a taint on by itself.
		return c.rule.restrictsRemove && (c.rule.kind == kindGuard || c.once)
	})
	for _, c := range found {
		if c.rule.kind == kindGuard || !s.initializing && (c.rule.restrictsRemove || guarded) {
			o.claims[m] = append(o.claims[m], c)
		}
	}
}

func (s *planner) leftClaim(r *rule, m mark, e entry, seen *corev1.Node, w witness) (claim, bool) {
	earlier, ok := s.test(r, seen, w)
	c := claim{want: want{mark: m}, rule: r, standing: left, witness: earlier.witness}
	switch i := slices.IndexFunc(earlier.wants, func(w want) bool { return w.mark == m }); {
	case !ok:
	case earlier.unknown != nil:
		c.want, ok = s.frozenWant(earlier, m, e)
		c.bystander = !e.protected
	case i >= 0:
		c.want = earlier.wants[i]
	default:
		ok = r.guards(m)
	}
	return c, ok
}

// claimDormant keeps in place what a rule set before it was switched to Warn.
func (s *planner) claimDormant(o *outlook, m mark, e entry) {
	r := s.policy.byName[e.Rule]
	if r == nil && e.Dormant { // It may have been renamed since.
		if i := slices.IndexFunc(s.policy.rules, func(r *rule) bool {
			_, declares := r.declared(m)
			return r.warn && (declares || e.Sourced && r.source.supplies(m))
		}); i >= 0 {
			r = s.policy.rules[i]
		}
	}
	if r != nil && r.kind == kindRule && !s.enforced(r) && (e.Origin != originOthers || e.Release != nil) {
		s.sawWarn = true
		o.claims[m] = append(o.claims[m], claim{want: want{mark: m, value: e.Value, sourced: e.Sourced}, rule: r, standing: dormant})
	}
}

// outranked reports whether the entry was protected by something that knew
// more than this process does: a later policy, any policy, or a newer binary.
func (s *planner) outranked(e entry) bool {
	p := s.policy
	return e.protected && (p.hash == "" || errors.Is(s.ledger.problem, errNewerLedger) ||
		p.revision != 0 && s.ledger.stamp.Revision > p.revision)
}

func (c claims) has(r *rule) bool {
	return slices.ContainsFunc(c, func(one claim) bool { return one.rule == r })
}

// last returns the last claim by a rule, not a guard, that passes the test.
func (c claims) last(test func(claim) bool) *claim {
	for i := len(c) - 1; i >= 0; i-- {
		if c[i].rule.kind == kindRule && test(c[i]) {
			return &c[i]
		}
	}
	return nil
}

// winner returns the claim that keeps the mark on the node, if any. Among rules
// that apply the later wins, but a relabel may not change a protected value by
// bringing in another rule. A frozen rule beats an earlier one only where the
// mark has its value, and a dormant one takes no part in overlaps.
func (c claims) winner(value string) *claim {
	if w := c.last(func(one claim) bool {
		return !one.once && (one.standing == live || one.standing == left || one.standing == frozen && one.value == value)
	}); w != nil {
		if kept := c.last(func(one claim) bool { return !one.once && one.standing == left && one.value == value }); kept != nil && w.value != value {
			return kept
		}
		return w
	}
	if w := c.last(func(one claim) bool { return !one.once && one.standing == frozen }); w != nil {
		return w
	}
	return c.last(func(one claim) bool { return one.standing == dormant })
}

// protectors returns the rules and guards that restrict the taint's removal.
func (c claims) protectors() []*rule {
	var rules []*rule
	for _, one := range c {
		if one.rule.restrictsRemove && one.standing != dormant && !one.bystander && !isLabel(one.mark) && !slices.Contains(rules, one.rule) {
			rules = append(rules, one.rule)
		}
	}
	return rules
}

// witnesses returns each distinct witness of the claims.
func (c claims) witnesses() []witness {
	var all []witness
	for _, one := range c {
		if one.witness != nil && !isLabel(one.mark) && !slices.ContainsFunc(all, one.witness.same) {
			all = append(all, one.witness)
		}
	}
	return all
}
