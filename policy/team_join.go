package policy

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Joined is what a policy knows of the teams' policies that are joined to it.
// The teams' rules and guards are narrowed to their grants, and stand among the main policy's.
type Joined struct {
	// Team is set on a team's view of the policy. The policy's Hash and Lineage are then that team's.
	Team string
	// NewestTeamRevision is the highest Revision of a team's policy, and ledgers record it.
	// Every revision up to TeamsSyncedTo is known here. If that is 0, all are.
	NewestTeamRevision, TeamsSyncedTo uint64

	mainHash string
	// parts has an entry for each team whose policy has been looked for.
	// The entry is nil, or has no hash, if the team has no policy.
	parts map[string]*TeamPolicy
}

// Join returns the main policy with these teams' policies, and with no others.
func (p *Policy) Join(parts map[string]*TeamPolicy) *Policy {
	if len(p.Teams) == 0 {
		return p
	}
	var rules []*Rule
	var guards []*Guard
	j := Joined{Team: p.Team, TeamsSyncedTo: p.TeamsSyncedTo, mainHash: p.mainHash, parts: parts}
	hashes := map[string][]byte{}
	order := math.MinInt32 // The main policy's clauses come later, and so win.
	for _, name := range slices.Sorted(maps.Keys(p.Teams)) {
		grant, part := p.Teams[name], parts[name]
		if !part.exists() {
			continue
		}
		adopt := func(h *Header) {
			order++
			h.Selection, h.Order, h.Team, h.Revision = grant.narrow(h.Selection), order, name, part.Revision
		}
		for _, r := range part.rules {
			if r = grant.narrowRule(*r); r != nil {
				adopt(&r.Header)
				rules = append(rules, r)
			}
		}
		for _, g := range part.guards {
			if g = grant.narrowGuard(*g); g != nil {
				adopt(&g.Header)
				guards = append(guards, g)
			}
		}
		hashes[name], j.NewestTeamRevision = []byte(part.Hash), max(j.NewestTeamRevision, part.Revision)
	}
	whole := p.withClauses(append(rules, ofTeam(p.Rules.All, "")...), append(guards, ofTeam(p.Guards.All, "")...))
	whole.Joined, whole.ID = j, p.mainHash
	if len(hashes) > 0 {
		whole.ID += "+" + Hash(hashes)
	}
	return whole.For(p.Team)
}

func ofTeam[T selecting](all []T, team string) []T {
	return slices.DeleteFunc(slices.Clone(all), func(clause T) bool { return clause.header().Team != team })
}

// For returns a team's view of the policy, which plans the same but has the team's hash.
// With no team it returns the policy itself.
func (p *Policy) For(team string) *Policy {
	if team == "" {
		return p
	}
	seen, part := *p, ptr.Deref(p.parts[team], TeamPolicy{})
	seen.Team, seen.Hash, seen.Lineage = team, part.Hash, part.Lineage
	return &seen
}

func (t *TeamPolicy) exists() bool { return t != nil && t.Hash != "" }

// Knows reports whether the policy includes the text that a rule or guard of this name would stand in.
// Only that text can end the rule.
func (p *Policy) Knows(rule string) bool {
	team := p.TeamOf(rule)
	return p.ID != "" && (team == "" || p.parts[team].exists())
}

// KnowsKey is false if a key is granted to a team whose policy is not known.
func (p *Policy) KnowsKey(key string) bool {
	for name, grant := range p.Teams {
		if !p.parts[name].exists() && grant.GrantsKey(key) {
			return false
		}
	}
	return true
}

// LostTeams names the teams whose stored policy has been lost.
func (p *Policy) LostTeams() (teams []string) {
	for name, part := range p.parts {
		if part != nil && part.Lost != "" && p.Teams[name] != nil {
			teams = append(teams, name)
		}
	}
	return teams
}

// Own returns only the main policy's clauses or, for a team's view, only the team's.
func (p *Policy) Own() *Policy {
	if len(p.parts) == 0 && p.Team == "" {
		return p
	}
	own := *p
	if p.Team != "" {
		own.Authoritative = nil
	}
	return own.withClauses(ofTeam(p.Rules.All, p.Team), ofTeam(p.Guards.All, p.Team))
}

// Shown returns the clauses that a plan is about: all of them or, for a team's view, only the team's.
func (p *Policy) Shown() *Policy {
	if p.Team == "" {
		return p
	}
	return p.Own()
}

// HashOf returns the hash of the text that has the rule of this name.
func (p *Policy) HashOf(rule string) string {
	if part := p.parts[p.TeamOf(rule)]; part != nil {
		return part.Hash
	}
	return p.mainHash
}

// Shows reports whether a plan is about the rule of this name. A team's plan is about the team's rules alone.
// The main policy's plan is also about each team whose policy has been looked for, which takes a cluster.
func (p *Policy) Shows(rule string) bool {
	team := p.TeamOf(rule)
	_, known := p.parts[team]
	if p.Team == "" && known {
		return true
	}
	return team == p.Team
}

// Edited returns the whole policy with other files in place of its own text.
func (l Language) Edited(p *Policy, files map[string][]byte) (*Policy, error) {
	if p.Team == "" {
		main, err := l.Parse(files)
		if err != nil {
			return nil, err
		}
		return main.WithTeamsOf(p), nil
	}
	part, err := l.ParseTeam(p.Teams[p.Team], files)
	if err != nil {
		return nil, err
	}
	parts := map[string]*TeamPolicy{}
	maps.Copy(parts, p.parts)
	parts[p.Team] = part
	return p.Join(parts), nil
}

// Earlier returns only the clauses of a text that was once the policy's own.
func (l Language) Earlier(p *Policy, files map[string][]byte) (*Policy, error) {
	if p.Team == "" {
		return l.ParseAccepted(files)
	}
	part, err := l.ParseAcceptedTeam(p.Team, files)
	if err != nil {
		return nil, err
	}
	return p.Join(map[string]*TeamPolicy{p.Team: part}).Own(), nil
}

// WithTeamsOf returns a main policy joined with the teams' policies of another.
func (p *Policy) WithTeamsOf(other *Policy) *Policy {
	if p.Team != "" { // A team's view is joined already.
		return p
	}
	return p.Join(other.parts)
}

// WithoutTeams returns the policy as it would be if no team's policy were known.
// The teams' marks are then left as they are.
func (p *Policy) WithoutTeams() *Policy {
	alone := p.Join(nil)
	alone.NewestTeamRevision = p.NewestTeamRevision
	return alone
}

// Alone returns a team's view without the other teams.
// They cannot affect this team's edit, and should not slow its preview.
func (p *Policy) Alone() *Policy {
	if p.Team == "" {
		return p
	}
	return p.Join(map[string]*TeamPolicy{p.Team: p.parts[p.Team]}).After(p.Lineage)
}

func (t *Team) narrow(s Selection) Selection {
	s.Selector = slices.Concat(t.Selector, s.Selector)
	switch {
	case namesCover(t.Names, s.Names):
	case s.Names == nil:
		s.Names = t.Names
	default:
		s.Within = t.Names
	}
	return s
}

// narrowRule returns nil if nothing is left of the rule.
// The grant may be narrower than it was when the rule was written.
func (t *Team) narrowRule(r Rule) *Rule {
	r.Wants = slices.DeleteFunc(slices.Clone(r.Wants), func(w Want) bool {
		return !t.GrantsKey(w.Mark.Key) || !t.grantsEffect(w.Mark.Effect)
	})
	r.Absent = t.narrowPatterns(r.Absent)
	if len(r.Wants)+len(r.Absent) == 0 {
		return nil
	}
	return &r
}

func (t *Team) narrowGuard(g Guard) *Guard {
	g.Patterns = t.narrowPatterns(g.Patterns)
	if len(g.Patterns) == 0 {
		return nil
	}
	return &g
}

// narrowPatterns cuts patterns down to the grant. A pattern with no effect gets each granted effect, and a pattern that
// is too wide becomes the granted keys that it covers.
func (t *Team) narrowPatterns(patterns []taint.Pattern) (all []taint.Pattern) {
	for _, p := range patterns {
		keys := []taint.Pattern{p}
		if !t.GrantsKey(p.Key) {
			keys = slices.DeleteFunc(slices.Clone(t.Keys), func(key taint.Pattern) bool {
				return !covers([]taint.Pattern{{Key: p.Key}}, key)
			})
		}
		for _, key := range keys {
			for _, effect := range t.Effects {
				if cmp.Or(p.Effect, effect) == effect {
					all = append(all, taint.Pattern{Key: key.Key, Effect: effect})
				}
			}
		}
	}
	return all
}
