package admissionpolicy

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/policy"
)

// These bound a Table's text, in bytes. That keeps an admission policy well inside etcd's limit of 1.5 MiB. It also
// keeps the CEL inside its budget of ten million, since no row costs more than about 8 for each of its bytes.
const (
	tableText = 700_000
	// teamsText is the part of that which the teams share equally, if there are any.
	teamsText = 300_000
	// entryText bounds one entry, so that it fits in an expression.
	entryText = 40_000
	// standInText bounds the tests of a stand-in.
	standInText = 600
)

// Table is a policy as the API server can test it on a new node. The gate and the birth policy both read it.
type Table struct {
	rows []row
	// TooLarge names the rules and guards that did not fit. A stand-in, which selects more nodes, has their place.
	TooLarge []string
	// widened holds the selections of the stand-ins that close the gate.
	widened []policy.Selection
}

// row is one rule, guard or stand-in.
type row struct {
	*policy.Header
	closes bool
	items  string
	// entries is the row as it is filed, and size their length in all.
	entries []entry
	size    int
}

// NewTable takes how taintkeeper's own pods are placed, which decides where the gate gives way.
func NewTable(p *policy.Policy, own *corev1.PodSpec) *Table {
	byTeam, filer := map[string][]row{}, newFiler(p)
	add := func(h *policy.Header, closes bool, items []item) {
		if len(items) == 0 {
			return
		}
		r := row{Header: h, closes: closes, items: textOf(h, items)}
		r.entries, r.size = filer.entriesOf(&h.Selection, r.items)
		byTeam[h.Team] = append(byTeam[h.Team], r)
	}
	rules := ruleReader{policy: p, own: own, laterValues: map[policy.Mark]sets.Set[string]{}}
	for _, r := range slices.Backward(p.Rules.All) {
		if !r.Warn {
			add(&r.Header, r.Closing(), rules.itemsOf(r))
		}
	}
	for _, g := range p.Guards.All {
		add(&g.Header, false, guardItems(g))
	}

	t, room := &Table{}, tableText
	if len(p.Teams) > 0 {
		room -= teamsText
	}
	if left := t.fit(byTeam[""], room); len(left) > 0 {
		t.standIn(left, sharedBy(left))
	}
	for _, team := range sets.List(sets.KeySet(p.Teams)) {
		if left := t.fit(byTeam[team], teamsText/len(p.Teams)); len(left) > 0 {
			t.standIn(left, p.Teams[team].Selection)
		}
	}
	return t
}

// fit adds the rows that there is room for, and returns the others.
func (t *Table) fit(rows []row, room int) (left []row) {
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Or(a.priority()-b.priority(), a.size-b.size) })
	for _, r := range rows {
		tooLong := slices.ContainsFunc(r.entries, func(e entry) bool { return e.size() > entryText })
		if tooLong || r.size > room {
			left = append(left, r)
			continue
		}
		t.rows, room = append(t.rows, r), room-r.size
	}
	return left
}

// priority is lowest for a row that closes whole pools.
func (r row) priority() int {
	switch {
	case !r.closes:
		return 2
	case r.Names != nil:
		return 1
	default:
		return 0
	}
}

// sharedBy returns the requirements that all of the rows have.
func sharedBy(rows []row) policy.Selection {
	shared := slices.DeleteFunc(slices.Clone(rows[0].Selector), func(requirement labels.Requirement) bool {
		return slices.ContainsFunc(rows, func(r row) bool {
			return !slices.ContainsFunc(r.Selector, requirement.Equal)
		})
	})
	return policy.Selection{Selector: shared}
}

// standIn adds one row in place of some others. Its selection covers theirs, and is widened further until it is short.
func (t *Table) standIn(left []row, covering policy.Selection) {
	var s policy.Selection
	fits := func(s policy.Selection) bool { return len(testsOf(s)) <= standInText }
	if fits(policy.Selection{Names: covering.Names}) {
		s.Names = covering.Names
	}
	for _, requirement := range covering.Selector {
		more := append(slices.Clip(s.Selector), requirement)
		if fits(policy.Selection{Names: s.Names, Selector: more}) {
			s.Selector = more
		}
	}
	h := &policy.Header{Selection: s}
	r := row{Header: h, items: textOf(&policy.Header{}, []item{{kind: unsure}})}
	r.entries = []entry{entryOf(everyNode, s, r.items)}
	for _, replaced := range left {
		r.closes = r.closes || replaced.closes
		t.TooLarge = append(t.TooLarge, replaced.Clause.Name)
	}
	t.rows = append(t.rows, r)
	if r.closes {
		t.widened = append(t.widened, s)
	}
}

// Closes reports whether the gate has anything to say.
func (t *Table) Closes() bool {
	return slices.ContainsFunc(t.rows, func(r row) bool { return r.closes })
}

// Serves reports whether the birth policy has anything to say.
func (t *Table) Serves() bool {
	return slices.ContainsFunc(t.rows, func(r row) bool {
		givesTaint := strings.Contains(r.items, "|"+gives) || strings.Contains(r.items, "|"+givesFirmly)
		return givesTaint && !strings.Contains(r.items, "|"+unsure)
	})
}

// Widens is for [planner.Gate].
func (t *Table) Widens(name string, set labels.Set) bool {
	return slices.ContainsFunc(t.widened, func(s policy.Selection) bool {
		return s.SelectsLabels(set) && s.SelectsName(name)
	})
}
