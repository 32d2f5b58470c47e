package audit

import (
	"cmp"
	"slices"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/text/times"
)

// Gap is a period of which the audit trail may lack records.
type Gap struct {
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Reason string    `json:"reason,omitempty"`
}

// maxGaps bounds a stored list of gaps.
const maxGaps = 200

// Join puts gaps in order, and makes one of any two that are at most slack apart. If there are
// still too many, the oldest become one. So the result covers at least what the gaps did.
func Join(gaps []Gap, slack time.Duration) (joined []Gap) {
	gaps = slices.SortedFunc(slices.Values(gaps), func(a, b Gap) int { return a.From.Compare(b.From) })
	for _, g := range gaps {
		last := len(joined) - 1
		switch {
		case last < 0 || g.From.Sub(joined[last].To) > slack:
			joined = append(joined, g)
		case g.To.After(joined[last].To):
			joined[last].To = g.To
		}
	}
	if extra := len(joined) - maxGaps; extra > 0 {
		joined[extra].From = joined[0].From
		joined = joined[extra:]
	}
	return joined
}

// Within returns, in order, the parts of the gaps that lie in a period.
func Within(gaps []Gap, from, to time.Time) []Gap {
	parts := []Gap{}
	for _, g := range gaps {
		if !g.To.Before(from) && !g.From.After(to) {
			parts = append(parts, Gap{times.Latest(g.From, from).UTC(), times.Earliest(g.To, to).UTC(), g.Reason})
		}
	}
	slices.SortFunc(parts, func(a, b Gap) int { return cmp.Or(a.From.Compare(b.From), a.To.Compare(b.To)) })
	return parts
}
