package planner

import (
	"fmt"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// This file tells of the releases and timers that a write begins or ends.

// Ending is the end of a release or of a timed taint.
type Ending struct {
	// Changes is what the ending did to the taint, if anything.
	Changes []Change
	Message string
}

func endings(stored, next state) (all []Ending) {
	for _, m := range sortedMarks(stored.ledger.Entries) {
		was, is := stored.ledger.Entries[m], next.ledger.Entries[m]
		e := edit{m, stored.marks.Get(m), next.marks.Get(m)}
		end := func(what string, exception ledger.Exception, by policy.Clause) {
			ending := Ending{Message: fmt.Sprintf("%s %s by %s has ended", what, m, exception.By)}
			if e.from != e.to {
				ending.Changes = []Change{e.planned(by)}
			}
			all = append(all, ending)
		}
		if was.HasRelease() && !is.HasRelease() {
			end("the release of", was.Release, ruleNamed(was.Rule))
		}
		if was.Timer.IsSet() && !is.Timer.IsSet() {
			end("the time limit set on", was.Timer, timer)
		}
	}
	return all
}

// newException is a release or a timer that a write makes. Its Until takes releaseFor into account.
type newException struct {
	ledger.Exception
	mark  mark
	entry ledger.Entry
}

func newExceptions(stored ledger.Ledger, after *version) (all []newException) {
	for _, m := range sortedMarks(after.ledger.Entries) {
		was, is := stored.Entries[m], after.ledger.Entries[m]
		earlier, exception := was.Timer, is.Timer
		if is.HasRelease() {
			earlier, exception = was.Release, is.Release
			exception.Until = after.Demands[m].releaseEnd(exception)
		}
		renewed := !exception.At.Equal(earlier.At) || !is.Timer.Until.Equal(was.Timer.Until) ||
			!is.Release.Until.Equal(was.Release.Until)
		if exception.IsSet() && renewed {
			all = append(all, newException{exception, m, is})
		}
	}
	return all
}

// termsOf says how long the first exception lasts, and why it was made.
// Removing a taint that no rule puts back makes no exception, so only the request's reason is known.
func termsOf(exceptions []newException, timed *TimedRequest) string {
	if len(exceptions) == 0 {
		return ptr.Deref(timed, TimedRequest{}).Reason
	}
	return strings.TrimSuffix(exceptions[0].lasts()+": "+exceptions[0].Reason, ": ")
}

func (g newException) lasts() string {
	switch {
	case g.Ends():
		return "until " + times.Text(g.Until)
	case g.entry.HasRelease():
		return "until it is put back"
	default:
		return "with no end"
	}
}

// releaseWarnings tells the actor that a plain removal has made a release, or that a release is shorter than requested.
func releaseWarnings(exceptions []newException, timed *TimedRequest) (all []string) {
	for _, g := range exceptions {
		if !g.entry.HasRelease() {
			continue
		}
		if timed == nil {
			all = append(all,
				fmt.Sprintf("this is a release, which lasts %s: %s of %s", g.lasts(), g.mark, ruleNamed(g.entry.Rule)))
			continue
		}
		asked, _ := timed.Duration() // The request would have been refused.
		if g.Ends() && g.Until.Sub(g.At) < asked {
			all = append(all, fmt.Sprintf("the release is shorter than you asked: its rule's releaseFor ends it at %s",
				times.Text(g.Until)))
		}
	}
	return all
}
