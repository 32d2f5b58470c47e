package planner

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Phase is how far a behavior of a rule has come on a node. Each behavior declares its own phases, and ledgers store
// them. A phase that has the name of a [State] tells everyone else that the rule is in that state.
type Phase string

// Record is what the ledger holds for one behavior of one rule.
// M is a struct of JSON fields, which are the behavior's own.
type Record[M any] struct {
	// Key is the rule's fingerprint and the behavior's name.
	Key, Rule string
	// Phase is empty if the ledger has no record.
	Phase  Phase
	Since  time.Time
	Memory M
	// Edited is whether the ledger has the record under another key, because the rule's selection or taints
	// have been edited since. An edit of a behavior's own field does not change the key.
	Edited bool

	unknown jsontext.Value
}

type anyRecord interface {
	encode() (key string, stored ledger.Record)
	id() string
}

// storedMemory keeps the fields that a later release has added.
type storedMemory[M any] struct {
	Known   M              `json:",embed"`
	Unknown jsontext.Value `json:",embed"`
}

// clockSlack is how far the clocks of the replicas and the API server may differ.
const clockSlack = time.Minute

// Recall returns the rule's record for the behavior that is being asked.
func Recall[M any](in *Input, rule *policy.Rule) Record[M] {
	r := Record[M]{Key: rule.Fingerprint + "." + in.behavior.Name(), Rule: rule.Clause.Name}
	for _, stored := range RecallAll[M](in) {
		if stored.IsOf(rule) {
			r = r.Inherit(stored)
		}
		if stored.Key == r.Key {
			break
		}
	}
	// A wait cannot have begun in the future, or before there was a node.
	if r.Since.After(in.Now.Add(clockSlack)) || r.Since.Before(in.Node.CreationTimestamp.Add(-clockSlack)) {
		r = r.Anew(in.Now)
	}
	return r
}

// RecallAll returns every record of the behavior that is being asked, whichever rule it is for.
func RecallAll[M any](in *Input) []Record[M] {
	return decodeRecords[M](in.records, in.behavior, in.steps.damaged)
}

// RecordsIn returns a behavior's records in a ledger.
func RecordsIn[M any](l ledger.Ledger, b policy.Behavior) []Record[M] {
	return decodeRecords[M](l.Rules, b, func(error) {}) // Planning the node reports it.
}

func decodeRecords[M any](records map[string]ledger.Record, b policy.Behavior, damaged func(error)) (all []Record[M]) {
	for key, r := range records {
		if _, name, _ := strings.Cut(key, "."); name != b.Name() {
			continue
		}
		var m storedMemory[M]
		if len(r.Memory) > 0 && json.Unmarshal(r.Memory, &m) != nil {
			damaged(ledger.BadEntry(key))
			continue
		}
		all = append(all, Record[M]{
			Key: key, Rule: r.Rule, Phase: Phase(r.Phase), Since: r.Since, Memory: m.Known, unknown: m.Unknown,
		})
	}
	slices.SortFunc(all, func(a, b Record[M]) int { return strings.Compare(a.Key, b.Key) })
	return all
}

// Remembers reports whether the ledger has a record of any rule.
func (in *Input) Remembers() bool { return len(in.records) > 0 }

// Was reports whether the stored ledger has the rule in a state, by any of the rule's behaviors.
func (in *Input) Was(rule *policy.Rule, state State) bool {
	for key, r := range in.records {
		if r.Phase == string(state) && (Record[struct{}]{Key: key, Rule: r.Rule}).IsOf(rule) {
			return true
		}
	}
	return false
}

// IsOf reports whether the record has the rule's name or its fingerprint.
func (r Record[M]) IsOf(rule *policy.Rule) bool {
	fingerprint, _, _ := strings.Cut(r.Key, ".")
	return r.Rule == rule.Clause.Name || fingerprint == rule.Fingerprint
}

// Inherit returns another record under this record's key and rule.
func (r Record[M]) Inherit(other Record[M]) Record[M] {
	other.Edited = other.Key != r.Key
	other.Key, other.Rule = r.Key, r.Rule
	return other
}

// In returns the record in a phase, which begins now unless the record is in that phase already.
func (r Record[M]) In(p Phase, now time.Time) Record[M] {
	if r.Phase == p {
		return r
	}
	r.Phase = p
	return r.Anew(now)
}

// Anew returns the record with its phase beginning now.
func (r Record[M]) Anew(now time.Time) Record[M] {
	r.Since = now.UTC().Truncate(time.Millisecond)
	return r
}

// WasBroken reports whether the leader saw a break in this stored wait. See [Output.Break].
func (r Record[M]) WasBroken(in *Input) bool {
	return in.touch != nil && slices.Contains(in.touch.Interrupted, r.id())
}

// id tells this stay in a phase from any later stay.
func (r Record[M]) id() string { return r.Key + "@" + strconv.FormatInt(r.Since.UnixMilli(), 10) }

func (r Record[M]) encode() (string, ledger.Record) {
	// A memory holds only strings, numbers and times from the caller's clock, which cannot fail to encode.
	memory, _ := json.Marshal(storedMemory[M]{r.Memory, r.unknown}, jsontext.AllowInvalidUTF8(true))
	return r.Key, ledger.Record{Rule: r.Rule, Phase: string(r.Phase), Since: r.Since, Memory: memory}
}
