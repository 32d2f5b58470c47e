package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Warnings returns the messages of Lint, and of the lockouts that the policy's own allow keeps out of Lint.
func (p *Policy) Warnings() (all []string) {
	found := p.Lint()
	if len(p.Allow.List()) > 0 {
		found = append(found, p.Own().lockouts("only the top-level allow is")...)
	}
	for _, w := range found {
		all = append(all, w.Message)
	}
	return all
}

// Lint describes what is valid in the policy's own text but probably not meant. It
// compiles each when a second time, so it is not for the admission of a Node.
func (p *Policy) Lint() (all []yamldoc.Error) {
	p = p.Own()
	warn := func(h *Header, format string, args ...any) {
		all = append(all, h.warningf(format, args...))
	}
	if h := p.firstOverBudget(); h != nil {
		warn(h, "on a typical node the whens exceed one write's CEL budget, so rules are frozen from %s on", h.Clause)
	}
	all = append(all, p.grantedSelectors()...)
	if len(p.Allow.List()) == 0 {
		all = append(all, p.lockouts("no user is")...)
	}
	if a := p.Authoritative; a != nil {
		all = append(all, idlePatterns(&a.Header, "keep", a.Keep)...)
	}
	const lifted = "%s is protected but its when reads more than metadata: whoever can change that can lift it"
	for _, r := range p.Rules.All {
		all = append(all, idlePatterns(&r.Header, "absent", r.Absent)...)
		if r.Protected && r.When != nil && r.When.Reads.Beyond("metadata") {
			warn(&r.Header, lifted, r.Clause)
		}
		if r.ToleratedBy != nil && r.Supplies(AnyTaint) {
			warn(&r.Header, "toleratedBy of %s does not cover the taints from its source", r.Clause)
		}
		for _, warning := range slices.Concat(r.Warnings, r.MisleadsAutoscaler()) {
			warn(&r.Header, "%s", warning)
		}
		for _, condition := range r.Whens {
			for _, mistake := range condition.TypeMistakes() {
				warn(&r.Header, "%s: %s %s", r.Clause, condition.Field, mistake)
			}
		}
	}
	for _, g := range p.Guards.All {
		all = append(all, idlePatterns(&g.Header, "taints", g.Patterns)...)
		if g.RestrictsRemove && g.When != nil && g.When.Reads.Beyond("metadata") {
			warn(&g.Header, lifted, g.Clause)
		}
	}
	all = append(all, p.unfilledNames()...)
	for _, h := range p.Headers() {
		outside := slices.DeleteFunc(slices.Clone(h.Names), func(name string) bool {
			return isGlob(name) || h.SelectsName(name)
		})
		if len(outside) > 0 {
			warn(h, "%s has nodeNames outside the team's grant: %s", h.Clause, plaintext.Some(outside, 3))
		}
		if h.When == nil {
			continue
		}
		for _, mistake := range h.When.TypeMistakes() {
			warn(h, "%s: when %s", h.Clause, mistake)
		}
	}
	return all
}

// MisleadsAutoscaler warns of each taint that the rule keeps on, and that the cluster autoscaler expects to go.
func (r *Rule) MisleadsAutoscaler() (warnings []string) {
	for _, w := range r.KeptOn(Verdict{}) {
		if taint.HasStartupPrefix(w.Mark.Key) {
			warnings = append(warnings, fmt.Sprintf(
				"%s keeps a taint under the cluster autoscaler's startup prefix, so its nodes count as unready: %s",
				r.Clause, w.Mark.Key))
		}
	}
	return warnings
}

// grantedSelectors warns of each label that the main policy selects by, and that a team can keep at a value of its own.
func (p *Policy) grantedSelectors() (all []yamldoc.Error) {
	if len(p.Teams) == 0 || p.Team != "" {
		return nil
	}
	positions := map[string]yamldoc.Error{}
	note := func(s *Selection, position yamldoc.Error) {
		for i := range s.Selector {
			positions[s.Selector[i].Key()] = cmp.Or(positions[s.Selector[i].Key()], position)
		}
	}
	for _, h := range p.Headers() {
		note(&h.Selection, h.position)
	}
	teams := slices.Sorted(maps.Keys(p.Teams))
	for _, name := range teams {
		note(&p.Teams[name].Selection, p.Teams[name].position)
	}
	for _, key := range slices.Sorted(maps.Keys(positions)) {
		if i := slices.IndexFunc(teams, func(name string) bool { return p.Teams[name].GrantsKey(key) }); i >= 0 {
			warning := positions[key]
			warning.Message = fmt.Sprintf(
				"the policy selects by the label %s, which team %q may set, and so could undo a relabel",
				key, teams[i])
			all = append(all, warning)
		}
	}
	return all
}

// firstOverBudget tries the whens that are sure to meet on one node: those of the
// clauses that select any node, alone and then with those of each other selection.
func (p *Policy) firstOverBudget() *Header {
	groups := map[string][]*Header{}
	for _, h := range p.Headers() {
		if h.When == nil {
			continue
		}
		var key string
		if h.Selector != nil || h.Names != nil || h.Source != nil {
			key = fmt.Sprint(h.Selector, h.Names, h.Source)
		}
		groups[key] = append(groups[key], h)
	}
	try := func(whens *when.Evaluator, group []*Header) *Header {
		for _, h := range group {
			if _, err := whens.Holds(h.When); errors.Is(err, when.ErrBudget) {
				return h
			}
		}
		return nil
	}
	// They all share one write's budget, which bounds the time that this takes.
	common := new(when.Budget).For(when.TypicalNode())
	if h := try(common, groups[""]); h != nil {
		return h
	}
	delete(groups, "")
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		whens := common.Clone()
		if h := try(whens, groups[key]); h != nil && whens.Exhausted(h.When) {
			return h
		}
	}
	return nil
}

// Unlimited names the rules that have a when and keep taints on nodes, but have no maxNodes.
func (p *Policy) Unlimited() []string {
	return p.Own().Using(func(r *Rule) bool {
		return r.When != nil && r.MaxNodes == nil && r.Places == nil && r.KeepsTaints()
	})
}
