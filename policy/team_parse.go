package policy

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/base/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Limits on one team's policy.
const (
	MaxTeamSize       = 64 << 10
	maxTeamClauses    = 200
	maxTeamWhens      = 100
	maxTeamWhenText   = 20_000
	maxTeamDaemonSets = 20
	// maxTeamLedger leaves room for the main policy's entries in a node's 256 KiB of annotations.
	maxTeamLedger = 96 << 10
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
func ParseTeam(grant *Team, files map[string][]byte) (*TeamPolicy, error) {
	ps, size := newParser(grant.Name), 0
	ps.grant = grant
	for _, name := range slices.Sorted(maps.Keys(files)) {
		size += len(name) + len(files[name])
		if size > MaxTeamSize {
			ps.errs.Add(name, 0, 0, "the policy is larger than the limit of %d KiB for a team", MaxTeamSize>>10)
			return nil, ps.errs.Err()
		}
	}
	p, err := ps.parse(files, grant.checkDocuments)
	if err != nil {
		return nil, err
	}
	checkLoad(p, &ps.errs)
	return &TeamPolicy{Hash: p.Hash, rules: ps.rules, guards: ps.guards}, ps.errs.Err()
}

// ParseAcceptedTeam is for a team's policy that has been in force. It must load again, whatever the grant and the limits are by now.
func ParseAcceptedTeam(team string, files map[string][]byte) (*TeamPolicy, error) {
	ps := newParser(team)
	p, err := ps.parse(files, func([]fields) {})
	if err != nil {
		return nil, err
	}
	return &TeamPolicy{Hash: p.Hash, rules: ps.rules, guards: ps.guards}, nil
}

func (t *Team) refuse(at yamldoc.Value, what string) {
	at.Errorf("%s is outside the grant of team %q, which has the keys %v and the effects %v", what, t.Name, t.Keys, t.Effects)
}

func (t *Team) forbid(v yamldoc.Value, what string) {
	if v.Exists() {
		v.Errorf("%s is outside the grant of team %q: only the main policy can have it", what, t.Name)
	}
}

func (t *Team) checkDocuments(documents []fields) {
	clauses := 0
	for _, d := range documents {
		for _, field := range wholePolicyFields {
			t.forbid(d[field], field)
		}
		for _, list := range []yamldoc.Value{d["rules"], d["guards"]} {
			if list.IsList() {
				clauses += len(list.List())
			}
			if clauses > maxTeamClauses {
				list.Errorf("the policy has more than the limit of %d rules and guards for a team", maxTeamClauses)
				return
			}
		}
	}
	limitWhens(documents, maxTeamWhens, maxTeamWhenText)
}

// checkClass passes everything if there is no grant to check, and so do the checks below.
func (t *Team) checkClass(c class, f fields) {
	if t != nil {
		t.checkWants(slices.Concat(c.taints, c.labels), f)
	}
}

// checkWants passes over what f does not have. That comes from a class, where it is checked.
func (t *Team) checkWants(wants []Want, f fields) {
	t.forbid(f["toleratedBy"], "toleratedBy")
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
	if t == nil {
		return
	}
	t.checkWants(r.Wants, f)
	t.checkPatterns(r.Absent, f["absent"])
	t.checkSelection(&r.Selection, f)
	if r.Drain == nil {
		t.forbid(f["drain"], "drain: false")
	} else if r.Drain.EvictOnTimeout {
		t.forbid(f["drain"].Get("onTimeout"), "onTimeout: Evict")
	}
	if r.Until != nil && r.Until.When != nil {
		checkWhen(r.Until.When, f["until"].Get("when"))
	}
}

func (t *Team) checkGuard(g *Guard, f fields) {
	if t != nil {
		t.checkPatterns(g.Patterns, f["taints"])
		t.checkSelection(&g.Selection, f)
	}
}

func (t *Team) checkPatterns(patterns []taint.Pattern, at yamldoc.Value) {
	for _, p := range patterns {
		if !t.GrantsKey(p.Key) || !t.grantsEffect(p.Effect) {
			t.refuse(at, "pattern "+p.String())
		}
	}
}

func (t *Team) checkSelection(s *Selection, f fields) {
	t.forbid(f["source"], "source")
	if s.When != nil {
		checkWhen(s.When, f["when"])
	}
}

func checkWhen(c *when.Condition, at yamldoc.Value) {
	if c.Reads.Has("status.images") {
		at.Errorf("a team's when cannot read node.status.images, or the whole status: every replica would have to hold those for all nodes")
		return
	}
	whens := new(when.Budget).For(when.TypicalNode())
	if _, _ = whens.Holds(c); whens.Exhausted(c) {
		at.Errorf("on a typical node this when costs more than the limit of %d for all of a team's whens", when.AccountLimit)
	}
}

// checkLoad reports the clause with which a team asks too much of the replicas, or of a node's ledger.
func checkLoad(p *Policy, errs *yamldoc.Errors) {
	fail := func(h *Header, format string, args ...any) {
		errs.Add(h.place.File, h.place.Line, h.place.Column, format, args...)
	}
	var needs Needs
	for _, r := range p.Rules.All {
		if needs.add(r); len(needs.DaemonSets) > maxTeamDaemonSets {
			fail(&r.Header, "the policy waits for more than the limit of %d DaemonSets for a team", maxTeamDaemonSets)
			break
		}
	}
	size := 0
	for h, more := range ledgerShares(p) {
		size += more
		if size > maxTeamLedger {
			fail(h, "with %s the policy could take more than the limit of %d KiB of one node's ledger; use fewer different taints, labels or selectors", h.Clause, maxTeamLedger>>10)
			break
		}
	}
}

// ledgerShares yields a generous guess at the bytes that each clause adds to the ledger of a node which they all select.
func ledgerShares(p *Policy) iter.Seq2[*Header, int] {
	const perEntry, perWait = 400, 800
	return func(yield func(*Header, int) bool) {
		marks, counted := sets.New[Mark](), sets.New[string]()
		// An entry holds, once, each different set of labels and annotations that a clause with a say in it reads.
		matched := func(h *Header, m Mark) int {
			reads, size := metadataRead(&h.Selection)
			if key := m.String() + reads; !counted.Has(key) {
				counted.Insert(key)
				return size
			}
			return 0
		}
		for _, r := range p.Rules.All {
			size := 0
			if r.Fingerprint != "" {
				size += perWait + len(r.Clause.Name)
			}
			for _, w := range r.Wants {
				share := matched(&r.Header, w.Mark)
				if !marks.Has(w.Mark) {
					share += perEntry + 2*len(w.Mark.Key) + len(r.Clause.Name)
				}
				if r.Drains(w.Mark) {
					share *= 2
				}
				marks.Insert(w.Mark)
				size += share
			}
			if !yield(&r.Header, size) {
				return
			}
		}
		for _, g := range p.Guards.All {
			size := matched(&g.Header, AnyTaint) + 3*len(fmt.Sprint(g.Patterns))
			for m := range marks {
				if g.Covers(m) {
					size += matched(&g.Header, m)
				}
			}
			if !yield(&g.Header, size) {
				return
			}
		}
	}
}

// metadataRead names the labels and annotations that a selection reads, and guesses at their size with their values.
func metadataRead(s *Selection) (names string, size int) {
	const perValue, wholeMap = 40, 2000
	var keys []string
	for i := range s.Selector {
		keys = append(keys, s.Selector[i].Key())
	}
	if s.When != nil {
		for i, read := range []when.Keys{s.When.Labels, s.When.Annotations} {
			keys = append(keys, fmt.Sprint(i, read))
			size += perValue * len(read.Named)
			if read.All {
				size += wholeMap
			}
		}
	}
	names = strings.Join(keys, " ")
	return names, size + len(names) + perValue*len(s.Selector)
}
