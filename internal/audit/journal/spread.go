package journal

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
)

// One edit can change every node. So what the policy itself does to nodes has room of its own in the
// journal, where it pushes out no denial, and records that differ only in their node are stored once.

// spreadSize is how many nodes all spreads together may name.
const spreadSize = 20_000

// Spread is one change, and the nodes that had it within one hour.
type Spread struct {
	Record audit.Record     `json:"record"`
	Nodes  map[string]Visit `json:"nodes"`
}

// Visit has the fields that a [Spread] keeps of each node's record.
type Visit struct {
	Time  time.Time `json:"time"`
	First time.Time `json:"first,omitzero"`
	Count int       `json:"count,omitzero"`
}

// fold moves the records that the policy itself has caused into spreads, and keeps the latest of those.
func (b *Batch) fold(most int) {
	b.Records = slices.DeleteFunc(b.Records, func(r audit.Record) bool {
		byPolicy := r.ByPolicy() && !r.OnlyOfTeam()
		if byPolicy {
			b.spread(r)
		}
		return byPolicy
	})
	visits := b.visits()
	if len(visits) <= most {
		return
	}
	slices.SortFunc(visits, func(a, b Visit) int { return a.Time.Compare(b.Time) })
	gap := audit.Gap{To: visits[len(visits)-most-1].Time}
	for _, v := range visits[:len(visits)-most] {
		gap.From = times.Earliest(gap.From, cmp.Or(v.First, v.Time))
	}
	b.Dropped = append(b.Dropped, gap)
	maps.DeleteFunc(b.Spreads, func(_ string, s Spread) bool {
		maps.DeleteFunc(s.Nodes, func(_ string, v Visit) bool { return !v.Time.After(gap.To) })
		return len(s.Nodes) == 0
	})
}

func (b *Batch) spread(r audit.Record) {
	node, visit := r.Node, Visit{r.Time, r.First, r.Count}
	r.Node, r.RequestUID, r.Time = "", "", r.Time.Truncate(time.Hour)
	key := fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, r.Repeat(), r.Policy, r.Time.Unix(), r.Changes)))
	if b.Spreads == nil {
		b.Spreads = map[string]Spread{}
	}
	if b.Spreads[key].Nodes == nil {
		b.Spreads[key] = Spread{r, map[string]Visit{}}
	}
	if known, isRepeat := b.Spreads[key].Nodes[node]; isRepeat {
		first := times.Earliest(cmp.Or(known.First, known.Time), cmp.Or(visit.First, visit.Time))
		visit = Visit{times.Latest(known.Time, visit.Time), first, max(known.Count, 1) + max(visit.Count, 1)}
	}
	b.Spreads[key].Nodes[node] = visit
}

func (b *Batch) visits() (all []Visit) {
	for _, s := range b.Spreads {
		all = slices.AppendSeq(all, maps.Values(s.Nodes))
	}
	return all
}

// All returns the records, with one for each node of a spread.
func (b *Batch) All() []audit.Record {
	all := slices.Clone(b.Records)
	for _, s := range b.Spreads {
		for node, v := range s.Nodes {
			r := s.Record
			r.Node, r.Time, r.First, r.Count = node, v.Time, v.First, v.Count
			all = append(all, r)
		}
	}
	return all
}
