package policy

import (
	"fmt"
	"iter"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Limits is how much a team's policy may ask of the replicas and of the nodes.
type Limits struct {
	// Size is in bytes, and so are WhenText and Ledger.
	Size, Clauses, Whens, WhenText, DaemonSets, Ledger int
}

var (
	ofOneTeam = Limits{Size: 64 << 10, Clauses: 200, Whens: 100, WhenText: 20_000, DaemonSets: 20, Ledger: 96 << 10}
	// ofAllTeams keeps a replica inside its default memory, and leaves room for the
	// main policy in a node's 256 KiB of annotations.
	ofAllTeams = Limits{
		Size: 2 << 20, Clauses: 5000, Whens: 2500, WhenText: 200_000, DaemonSets: 500, Ledger: 160 << 10,
	}
)

// shareLimits gives each team an equal share of the totals. The shares depend only on the grants, so no team can use up
// another's. Room in a ledger is shared only among the teams that one node can belong to.
func shareLimits(teams map[string]*Team) {
	var grants []*Header
	for _, t := range teams {
		grants = append(grants, &Header{Selection: t.Selection})
	}
	index, one, all, n := newIndex(grants), ofOneTeam, ofAllTeams, len(teams)
	neighbours := index.mostOnOneNode(func(*Header) int { return 1 })
	for _, t := range teams {
		t.Limits = Limits{
			Size: min(one.Size, all.Size/n), Clauses: min(one.Clauses, all.Clauses/n),
			Whens:    min(one.Whens, all.Whens/n),
			WhenText: min(one.WhenText, all.WhenText/n), DaemonSets: min(one.DaemonSets, all.DaemonSets/n),
			Ledger: min(one.Ledger, all.Ledger/neighbours),
		}
	}
}

func inKiB(bytes int) string { return fmt.Sprintf("%.3g KiB", float64(bytes)/1024) }

// checkLoad reports the clause with which a team asks too much of the replicas, or of a node's ledger.
func (t *Team) checkLoad(p *Policy, errs *yamldoc.Errors) {
	fail := func(h *Header, format string, args ...any) {
		errs.Add(h.position.File, h.position.Line, h.position.Column, format, args...)
	}
	var needs Needs
	for _, r := range p.Rules.All {
		needs.add(r.Needs)
		if len(needs.DaemonSets) > t.Limits.DaemonSets {
			fail(&r.Header, "the policy waits for more than the limit of %d DaemonSets for this team",
				t.Limits.DaemonSets)
			break
		}
	}
	// Rules for different pools never meet on a node, and rules that give the same taint share its entry.
	// Each fact gives a bound, and the policy fits if either bound does.
	alone := maps.Collect(ledgerShares(p, false))
	sizeOf := func(h *Header) int { return alone[h] }
	if p.Rules.mostOnOneNode(sizeOf)+p.Guards.mostOnOneNode(sizeOf) <= t.Limits.Ledger {
		return
	}
	size := 0
	for h, more := range ledgerShares(p, true) {
		size += more
		if size > t.Limits.Ledger {
			fail(h, "with %s the policy could take more than the limit of %s of one node's ledger for this team; "+
				"use fewer different taints, labels or selectors", h.Clause, inKiB(t.Limits.Ledger))
			break
		}
	}
}

// ledgerShares yields an estimate of the bytes that each clause adds to a node's ledger.
// With together, an entry that an earlier clause has made is not counted again.
func ledgerShares(p *Policy, together bool) iter.Seq2[*Header, int] {
	const perEntry, perWait = 220, 300
	return func(yield func(*Header, int) bool) {
		marks, counted := sets.New[Mark](), sets.New[string]()
		// An entry holds each different set of matched labels and annotations once.
		matched := func(h *Header, m Mark) int {
			reads, size := metadataRead(&h.Selection)
			if key := m.String() + reads; !together || !counted.Has(key) {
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
				if !together || !marks.Has(w.Mark) {
					share += perEntry + 2*len(w.Mark.Key) + len(w.Value) + len(r.Clause.Name)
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
