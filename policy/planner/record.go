package planner

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Phase is how far a rule has come on a node. Each stage declares its own.
type Phase string

// clockSlack is how far the clocks of the replicas and the API server may differ.
const clockSlack = time.Minute

// Wait is something that a rule is waiting for on a node.
type Wait struct {
	Status
	phase Phase
	// forced is whether the timeout has passed, and backfill is to go ahead anyway.
	forced bool
	// event is the reason for an Event when the wait begins, if it deserves one.
	event string
	// pods is what backfill has last said of the node's pods.
	pods string
}

func waitUntil(end time.Time, message string) Wait {
	return Wait{Status: Status{Message: message, Until: end}}
}

// Note tells of a step in a node's life that its changes alone do not show.
type Note struct {
	// Event is the reason for an Event, if the step deserves one.
	Event   string
	Message string
}

// beginnings returns a note for each wait that the stored ledger does not have yet.
func beginnings(waits []Wait, stored map[string]ledger.Record) (all []Note) {
	for _, w := range waits {
		isStored := func(p ledger.Record) bool { return p.Phase == string(w.phase) && p.Since.Equal(w.Since) }
		if !slices.ContainsFunc(slices.Collect(maps.Values(stored)), isStored) {
			all = append(all, Note{w.event, w.String()})
		}
	}
	return all
}

// record is what the ledger holds for one rule in one stage.
type record struct {
	key string
	ledger.Record
	// edited is whether the ledger has it under another key, because the rule has been edited since.
	edited bool
}

func (r record) is(p Phase) bool { return r.Phase == string(p) }

// in returns the record in a phase, which begins now unless the record is in it already.
func (r record) in(p Phase, now time.Time) record {
	if !r.is(p) {
		r.Phase, r.Since = string(p), now.UTC().Truncate(time.Millisecond)
	}
	return r
}

// id tells this stay in a phase from any later one.
func (r record) id() string { return r.key + "@" + strconv.FormatInt(r.Since.UnixMilli(), 10) }

// recordOf returns what the ledger has for a rule. Its Phase is empty if that is nothing.
// topic ends the key, since one rule can have a record in each stage.
func (in *Input) recordOf(rule *policy.Rule, topic string) record {
	found, stored := record{key: rule.Fingerprint + topic}, in.ledger.Rules
	if exact, ok := stored[found.key]; ok {
		found.Record = exact
	} else {
		for _, key := range slices.Sorted(maps.Keys(stored)) {
			if stored[key].Rule == rule.Clause.Name && strings.HasSuffix(key, topic) {
				found.Record, found.edited = stored[key], true
			}
		}
	}
	found.Rule = rule.Clause.Name
	// A wait cannot have begun in the future, or before there was a node.
	impossible := found.Since.After(in.world.Now.Add(clockSlack)) || found.Since.Before(in.node.CreationTimestamp.Add(-clockSlack))
	if impossible && found.Phase != "" {
		found.Since = in.world.Now.UTC().Truncate(time.Millisecond)
	}
	return found
}
