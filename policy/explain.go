package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Explanation says why a node is as it is.
type Explanation struct {
	Initializing bool `json:"initializing"`
	// Taints holds those on the node, and those that are released or due.
	Taints []TaintExplanation `json:"taints"`
	Rules  []RuleExplanation  `json:"rules"`
}

// TaintExplanation is the story of one taint.
type TaintExplanation struct {
	Taint   string `json:"taint"`
	Present bool   `json:"present"`
	// Rule names the rule that sets the taint, and Owner the other system that does.
	Rule  string `json:"rule,omitempty"`
	Owner string `json:"owner,omitempty"`
	// Notes say, in words, what else there is to know.
	Notes      []string     `json:"notes,omitempty"`
	Protection []Protection `json:"protection,omitempty"`
	// Left is whether the taint stays only because a relabel may not lift it.
	Left    bool     `json:"leftAfterRelabel,omitempty"`
	Release *Release `json:"release,omitempty"`
	// Due is what backfill is going to do to the taint.
	Due *Change `json:"due,omitempty"`
}

// Protection is one rule or guard whose leave a removal needs.
type Protection struct {
	By      string `json:"by"`
	Allowed string `json:"allowed"`
}

// Release is an allowed removal or change that still stands.
type Release struct {
	By string    `json:"by"`
	At time.Time `json:"at"`
	// Until is the zero time for a release that does not run out.
	Until time.Time `json:"until,omitzero"`
}

// RuleExplanation says whether a rule, a guard or authoritative applies, and if not, why.
type RuleExplanation struct {
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	Applies bool   `json:"applies"`
	Reason  string `json:"reason,omitempty"`
}

// Explain describes a stored node.
func (p *Policy) Explain(world World, node *corev1.Node) Explanation {
	s := p.backfill(world, node, nil)
	stored := readLedger(node)
	x := Explanation{Initializing: s.initializing, Taints: []TaintExplanation{}, Rules: []RuleExplanation{}}

	all := slices.AppendSeq(slices.Collect(maps.Keys(s.deferred)), maps.Keys(s.ledger.entries))
	for _, t := range slices.Concat(s.stored.taints, s.marks.taints) {
		all = append(all, taint.IDOf(t))
	}
	slices.SortFunc(all, taint.Compare)
	for _, m := range slices.DeleteFunc(slices.Compact(all), isLabel) {
		x.Taints = append(x.Taints, s.explainTaint(m, stored.entries[m]))
	}

	seen := p.view(node, s.stored.visible(&stored))
	for _, r := range p.rules {
		x.Rules = append(x.Rules, explainRule(r, seen, world.Sources))
	}
	return x
}

func (s *planner) explainTaint(m mark, e entry) TaintExplanation {
	on := s.before.claims[m]
	value, present := s.stored.get(m)
	x := TaintExplanation{Present: present, Owner: cmp.Or(taint.Claimant(s.write.Old.Annotations, m), taint.Owner(m.Key))}
	if e.Origin != originOthers {
		x.Rule = e.Rule
	}
	if c := cmp.Or(on.winner(e.Value), on.last(func(c claim) bool { return c.once })); c != nil {
		x.Rule, x.Left = s.nameOf(c.rule, m), c.standing == left
		x.Notes = notes(*c, e, present)
		if !present {
			value = c.value
		}
	} else {
		x.Left = slices.ContainsFunc(on, func(c claim) bool { return c.standing == left })
	}
	x.Taint = markText(m, value)

	for _, r := range on.protectors() {
		x.Protection = append(x.Protection, Protection{By: s.describe(r, m), Allowed: s.policy.allowed(r)})
	}
	if r := s.ledger.entries[m].Release; r != nil {
		x.Release = &Release{By: r.By, At: r.At, Until: releaseEnd(r, on)}
	}
	if due, deferred := s.deferred[m]; deferred {
		x.Due = &due
	} else if to, is := s.marks.get(m); !s.marks.agreeOn(m, s.stored) {
		due = edit{mark: m, from: value, to: to, was: present, is: is}.planned(s.blame[m])
		x.Due = &due
	}
	return x
}

func notes(c claim, e entry, present bool) []string {
	var all []string
	note := func(applies bool, text string) {
		if applies {
			all = append(all, text)
		}
	}
	note(c.standing == frozen, "its rule is frozen, so it is left as it is")
	note(c.standing == dormant, "its rule is now in Warn mode, so it is left in place, unprotected")
	note(c.once, "given once, at initialization; it is never put back or removed")
	note(c.sourced, "it comes from a source object")
	note(present && !c.once && e.Origin == originOthers && c.rule.existing == existingKeep, "it was there first, and stays when the rule ends")
	note(e.Origin == originOverrode, fmt.Sprintf("it was there first, and %s comes back when the rule ends", markText(c.mark, e.Previous)))
	note(e.Origin == originAdopted, "it was adopted, and goes when the rule ends")
	return all
}

func explainRule(r *rule, seen *corev1.Node, sources Sources) RuleExplanation {
	x := RuleExplanation{Name: r.name, Kind: string(r.kind)}
	set := labels.Set(seen.Labels)
	switch missed, _, unknown := r.test(seen, set, sources); {
	case unknown != nil:
		x.Reason = "frozen: " + unknown.Error()
	case missed == missLabels:
		unmet := r.selector[slices.IndexFunc(r.selector, func(one labels.Requirement) bool { return !one.Matches(set) })]
		has := "has no label " + unmet.Key()
		if value, ok := set.Lookup(unmet.Key()); ok {
			has = "has " + unmet.Key() + "=" + value
		}
		x.Reason = fmt.Sprintf("nodeSelector needs %s, and the node %s", unmet.String(), has)
	case missed == missName:
		x.Reason = "nodeNames does not match " + seen.Name
	case missed == missSource:
		x.Reason = "no " + r.source.Kind + " names this node"
	case missed == missWhen:
		x.Reason = "when is false"
	case r.warn:
		x.Applies, x.Reason = true, "in Warn mode, so it changes nothing"
	default:
		x.Applies = true
	}
	return x
}
