package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 10 * time.Second
	// lasting is how many failures in a row are worth reporting. The first few are
	// routine while replicas take up a new policy.
	lasting = 5

	// An edit that backfill has to make again and again is being undone by somebody.
	// After freeRepeats, each repeat waits twice as long as the one before.
	freeRepeats = 3
	firstRepeat = time.Second
	lastRepeat  = 5 * time.Minute
	// quiet is how long an edit must stand, once it may be made again, to be forgotten.
	quiet = 30 * time.Second
)

// backoff is the one way in which anything is put off.
type backoff struct {
	attempts int
	until    time.Time
	cause    error
}

func (b backoff) next(now time.Time, first, last time.Duration, cause error) backoff {
	return backoff{attempts: b.attempts + 1, until: now.Add(min(first<<min(b.attempts, 20), last)), cause: cause}
}

func (b backoff) failed(now time.Time, cause error) backoff {
	return b.next(now, firstRetry, lastRetry, cause)
}

// node is what is known of a node that has work due, or had some lately.
type node struct {
	// These are from its last plan.
	write   bool
	changes []planner.Change
	recheck time.Time
	// dueWrite is write but for any pause.
	dueWrite bool
	// interrupted is passed on to its touches until one has recorded it.
	interrupted []string

	needs []*need
	// places holds the fingerprints of the rules in which the node has a place.
	places []string
	uid    types.UID
	// touch holds the failures of its ordinary touches.
	touch backoff
	// refused holds the edits that the API server may be refusing. They are left out
	// of touches, and tried one at a time.
	refused map[taint.ID]backoff
	// restDone is whether all other work was seen to since a refused edit was last tried.
	restDone bool
	// made has one for each mark. A backfill gives every node some, and maps would take three times the memory.
	made []made

	queued, busy bool
	// wake is the time of the timer that is set for it, if any.
	wake time.Time
}

// made is an edit that backfill made lately.
type made struct {
	edit  planner.Change
	times int
	backoff
}

func idOf(e planner.Change) taint.ID { return taint.IDOf(e.Taint) }

func sameResult(a, b planner.Change) bool {
	if a.Action == planner.Remove || b.Action == planner.Remove {
		return a.Action == b.Action
	}
	return a.Taint.Value == b.Taint.Value
}

// delayOf returns what puts an edit off, if anything does.
func (n *node) delayOf(e planner.Change) backoff {
	if b, refused := n.refused[idOf(e)]; refused {
		return b
	}
	return n.madeBefore(e).backoff
}

// madeBefore returns what is known of the same edit, or the zero value.
func (n *node) madeBefore(e planner.Change) made {
	for _, m := range n.made {
		if idOf(m.edit) == idOf(e) && sameResult(m.edit, e) {
			return m
		}
	}
	return made{}
}

func (n *node) isRefused(e planner.Change) bool {
	_, refused := n.refused[idOf(e)]
	return refused
}

// spared returns the marks of the refused edits, but for one that is to be tried.
func (n *node) spared(except string) (ids []string) {
	for _, e := range n.changes {
		if id := idOf(e).String(); n.isRefused(e) && id != except {
			ids = append(ids, id)
		}
	}
	return ids
}

// nextTouch returns the node's next ordinary touch and when it may be made, or false if there is none.
func (n *node) nextTouch(maxAttempts int) (touch planner.Touch, at time.Time, ok bool) {
	if !n.write || exhausted(n.touch, maxAttempts) {
		return touch, at, false
	}
	touch.Spare = n.spared("")
	// With no edit to make, or only refused ones, its ledger may still need writing.
	if len(touch.Spare) == len(n.changes) {
		ok = len(n.changes) == 0 || !n.restDone
	}
	for _, e := range n.changes {
		delay := n.delayOf(e)
		if n.givenUp(e, maxAttempts) {
			continue
		}
		if !ok || delay.until.Before(at) {
			touch.Spare, at, ok = n.spared(idOf(e).String()), delay.until, true
		}
	}
	if n.touch.until.After(at) {
		at = n.touch.until
	}
	return touch, at, ok
}

func exhausted(b backoff, maxAttempts int) bool { return maxAttempts > 0 && b.attempts >= maxAttempts }

// givenUp reports whether a run that must end leaves the edit undone. It does not sit out a fight.
func (n *node) givenUp(e planner.Change, maxAttempts int) bool {
	if n.isRefused(e) {
		return exhausted(n.delayOf(e), maxAttempts)
	}
	return maxAttempts > 0 && n.delayOf(e).attempts > 0
}

// touched takes the result of an ordinary touch.
func (n *node) touched(now time.Time, r Result) {
	n.restDone = r.Err == nil && len(r.Touch.Spare) == len(n.refused)
	switch {
	case r.Err == nil:
		n.succeeded(now, r.Changes)
		n.touch = backoff{}
	case !r.Refused || !n.suspect(now, r):
		n.touch = n.touch.failed(now, r.Err)
	}
}

// forgetFailures is for an edit of the policy, which may be their cure.
func (n *node) forgetFailures() {
	n.touch, n.refused, n.made, n.restDone = backoff{}, nil, nil, false
	for _, d := range n.needs {
		d.failures = backoff{}
	}
}

// succeeded notes the edits that a touch made, and puts off any that it has had to repeat.
func (n *node) succeeded(now time.Time, edits []planner.Change) {
	for _, e := range edits {
		delete(n.refused, idOf(e))
		earlier := n.madeBefore(e)
		m := made{edit: e, times: earlier.times + 1, backoff: backoff{until: now}}
		if m.times > freeRepeats {
			m.backoff = earlier.next(now, firstRepeat, lastRepeat,
				fmt.Errorf("backfill has to %s for %s again and again, because something keeps undoing that", e, e.By))
		}
		n.made = append(slices.DeleteFunc(n.made, func(old made) bool { return idOf(old.edit) == idOf(e) }), m)
	}
}

// suspect takes the removals and changes of value in a refused touch for the cause,
// as they are on a platform that owns a pool's taints and labels. It reports whether there were any.
func (n *node) suspect(now time.Time, r Result) (found bool) {
	for _, e := range r.Changes {
		if e.Action == planner.Add || slices.Contains(r.Touch.Spare, idOf(e).String()) {
			continue
		}
		cause := fmt.Errorf("backfill may not %s for %s: %w", e, e.By, r.Err)
		n.refused = put(n.refused, idOf(e), n.refused[idOf(e)].failed(now, cause))
		found = true
	}
	return found
}

// forget drops what no longer matters, and returns when there will next be something to drop.
func (n *node) forget(now time.Time) (next time.Time) {
	maps.DeleteFunc(n.refused, func(id taint.ID, _ backoff) bool {
		return !slices.ContainsFunc(n.changes, func(e planner.Change) bool { return idOf(e) == id })
	})
	n.made = slices.DeleteFunc(n.made, func(m made) bool { return !m.until.Add(quiet).After(now) })
	for _, m := range n.made {
		next = times.Earliest(next, m.until.Add(quiet))
	}
	if !n.write && !slices.ContainsFunc(n.needs, func(d *need) bool { return d.queue.turn == NoTurn }) {
		n.touch = backoff{}
	}
	return next
}

// trouble returns the lasting reason why the node is not right, or nil.
func (n *node) trouble() error {
	if n.touch.attempts >= lasting {
		return n.touch.cause
	}
	for _, d := range n.needs {
		if err := d.trouble(); err != nil {
			return err
		}
	}
	var causes []error
	for _, b := range n.refused {
		if b.attempts >= lasting {
			causes = append(causes, b.cause)
		}
	}
	for _, m := range n.made {
		if m.cause != nil {
			causes = append(causes, m.cause)
		}
	}
	if len(causes) == 0 {
		return nil
	}
	// Any would do, as long as it is the same from one report to the next.
	return slices.MinFunc(causes, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
}
