package policy

import (
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// wholePolicyFields are those of a document that only the main policy may have.
var wholePolicyFields = []string{"allow", "evictionInterval", "paused", "confirmAbove", "authoritative", "teams"}

// TeamPolicy is a team's own policy, before it is narrowed to its grant.
type TeamPolicy struct {
	// Hash and Lineage are as for a Policy.
	Hash string
	Lineage
	// Revision orders the policies of all teams by when they came into force.
	Revision uint64

	rules  []*Rule
	guards []*Guard
}

// ParseTeam is Parse for a team's policy, which must keep within its grant and its limits.
func (l Language) ParseTeam(grant *Team, files map[string][]byte) (*TeamPolicy, error) {
	ps, size := l.newParser(grant.Name), 0
	ps.grant = grant
	for _, name := range slices.Sorted(maps.Keys(files)) {
		size += len(name) + len(files[name])
		if size > grant.Limits.Size {
			ps.errs.Add(name, 0, 0, "the policy is larger than the limit of %s for this team", inKiB(grant.Limits.Size))
			return nil, ps.errs.Err()
		}
	}
	p, err := ps.parse(files, ps.checkTeamDocuments)
	if err != nil {
		return nil, err
	}
	grant.checkLoad(p, &ps.errs)
	return &TeamPolicy{Hash: p.Hash, rules: ps.rules, guards: ps.guards}, ps.errs.Err()
}

// ParseAcceptedTeam is for a team's policy that has been in force.
// It must load again, whatever the grant and the limits are by now.
func (l Language) ParseAcceptedTeam(team string, files map[string][]byte) (*TeamPolicy, error) {
	ps := l.newParser(team)
	p, err := ps.parse(files, func([]fields) {})
	if err != nil {
		return nil, err
	}
	return &TeamPolicy{Hash: p.Hash, rules: ps.rules, guards: ps.guards}, nil
}

func (t *Team) refuse(at yamldoc.Value, what string) {
	at.Errorf("%s is outside the grant of team %q, which has the keys %v and the effects %v",
		what, t.Name, t.Keys, t.Effects)
}

// Forbid reports a value that only the main policy can have. With no grant to check, it does nothing.
func (t *Team) Forbid(v yamldoc.Value, what string) {
	if t != nil && v.Exists() {
		v.Errorf("%s is outside the grant of team %q: only the main policy can have it", what, t.Name)
	}
}

func (ps *parser) checkTeamDocuments(documents []fields) {
	t, clauses := ps.grant, 0
	for _, d := range documents {
		for _, field := range wholePolicyFields {
			t.Forbid(d[field], field)
		}
		for _, list := range []yamldoc.Value{d["rules"], d["guards"]} {
			if list.IsList() {
				clauses += len(list.List())
			}
			if clauses > t.Limits.Clauses {
				list.Errorf("the policy has more than the limit of %d rules and guards for this team", t.Limits.Clauses)
				return
			}
		}
	}
	ps.limitWhens(documents, t.Limits.Whens, t.Limits.WhenText)
}

// checkClass does nothing if there is no grant to check. The same holds for the checks below.
func (t *Team) checkClass(c class, f fields) {
	if t != nil {
		t.checkWants(slices.Concat(c.taints, c.labels), f)
	}
}

// checkWants checks only the fields that f has. A mark that comes from a class is checked in the class.
func (t *Team) checkWants(wants []Want, f fields) {
	t.Forbid(f["toleratedBy"], "toleratedBy")
	for _, w := range wants {
		v, what := f["taints"], "taint "+w.Mark.String()
		if IsLabel(w.Mark) {
			v, what = f["labels"], "label "+w.Mark.Key
		}
		granted := t.GrantsKey(w.Mark.Key) && t.grantsEffect(w.Mark.Effect)
		if v.Exists() && !granted {
			t.refuse(v, what)
		}
	}
}

func (t *Team) checkRule(r *Rule, f fields) {
	if t != nil {
		t.checkWants(r.Wants, f)
		t.checkSelection(&r.Selection, f)
	}
}

func (t *Team) checkGuard(g *Guard, f fields) {
	if t != nil {
		t.CheckPatterns(g.Patterns, f["taints"])
		t.checkSelection(&g.Selection, f)
	}
}

// CheckPatterns reports each pattern that is outside the grant, if there is a grant.
func (t *Team) CheckPatterns(patterns []taint.Pattern, at yamldoc.Value) {
	if t == nil {
		return
	}
	for _, p := range patterns {
		if !t.GrantsKey(p.Key) || !t.grantsEffect(p.Effect) {
			t.refuse(at, "pattern "+p.String())
		}
	}
}

func (t *Team) checkSelection(s *Selection, f fields) {
	t.Forbid(f["source"], "source")
	t.checkWhen(s.When, f["when"])
}

func (t *Team) checkWhen(c *when.Condition, at yamldoc.Value) {
	if t == nil || c == nil {
		return
	}
	if c.Reads.Has("status.images") {
		at.Errorf("a team's when cannot read node.status.images, or the whole status: " +
			"every replica would have to hold those for all nodes")
		return
	}
	whens := new(when.Budget).For(when.TypicalNode())
	if _, _ = whens.Holds(c); whens.Exhausted(c) {
		at.Errorf("on a typical node this when costs more than the limit of %d for all of a team's whens",
			when.AccountLimit)
	}
}
