package planner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/base/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// Phase is how far a rule has come on a node.
type Phase string

// The phases. Those of for and clearAfter come first, then those of until, then that of drain.
const (
	// Starting means that the rule holds, but has not for as long as its for.
	Starting Phase = "starting"
	active   Phase = "active"
	// Clearing means that the rule's condition is false, but has not been false for as long as its clearAfter.
	Clearing Phase = "clearing"
	// Waiting means that the rule's taints are on the node, and its until does not hold.
	Waiting Phase = "waiting"
	done    Phase = "done"
	// Draining means that the node's pods are being evicted.
	Draining Phase = "draining"
)

// A topic ends the key of a record in the ledger, since one rule can have a record for each.
const (
	topicDelay = ".delay"
	topicUntil = ".until"
	topicDrain = ".drain"
)

// clockSlack is how far the clocks of the replicas and the API server may differ.
const clockSlack = time.Minute

// Wait is something that a rule is waiting for on a node.
type Wait struct {
	Rule  string    `json:"rule"`
	Phase Phase     `json:"phase"`
	Since time.Time `json:"since"`
	// Ends is when the wait is over or times out. It is the zero time if it never does.
	Ends time.Time `json:"ends,omitzero"`
	// For lists the parts of an until that do not hold.
	For []string `json:"for,omitempty"`
	// Overdue is whether the timeout has passed, and the wait goes on.
	Overdue bool `json:"overdue,omitempty"`
	// Forced is whether a drain has timed out, and the node is to get NoExecute anyway.
	Forced bool `json:"forced,omitempty"`
}

// String describes the wait, without its times.
func (w Wait) String() string {
	switch rule := ruleNamed(w.Rule); w.Phase {
	case Starting:
		return fmt.Sprintf("%s matches, and starts once its for has passed", rule)
	case Clearing:
		return fmt.Sprintf("%s no longer matches, and ends once its clearAfter has passed", rule)
	case Draining:
		return fmt.Sprintf("%s is draining the node", rule)
	default:
		return fmt.Sprintf("%s waits for %s", rule, cmp.Or(strings.Join(w.For, ", "), "backfill"))
	}
}

// record is one rule's Progress in one topic.
type record struct {
	key string
	ledger.Progress
	// edited is whether the ledger has it under another key, because the rule has been edited since.
	edited bool
}

func (r record) is(phase Phase) bool { return r.Phase == string(phase) }

// in returns the record in a phase, which begins now unless the record is in it already.
func (r record) in(phase Phase, now time.Time) record {
	if !r.is(phase) {
		r.Phase, r.Since = string(phase), now.UTC().Truncate(time.Millisecond)
	}
	return r
}

func (r record) ended() record { return record{key: r.key} }

// id tells this stay in a phase from any later one.
func (r record) id() string { return r.key + "@" + strconv.FormatInt(r.Since.UnixMilli(), 10) }

// recordOf returns what the ledger has for a rule. Its Phase is empty if that is nothing.
func recordOf(r request, rule *policy.Rule, topic string, l ledger.Ledger) record {
	found := record{key: rule.Fingerprint + topic}
	stored, exact := l.Rules[found.key]
	for _, key := range slices.Sorted(maps.Keys(l.Rules)) {
		if p := l.Rules[key]; !exact && p.Rule == rule.Clause.Name && strings.HasSuffix(key, topic) {
			stored, found.edited = p, true
		}
	}
	found.Progress, found.Rule = stored, rule.Clause.Name
	// A wait cannot have begun in the future, or before there was a node.
	impossible := found.Since.After(r.world.Now.Add(clockSlack)) || found.Since.Before(r.write.New.CreationTimestamp.Add(-clockSlack))
	if impossible && found.Phase != "" {
		found.Since = r.world.Now.UTC().Truncate(time.Millisecond)
	}
	return found
}

// progress is how far the rules have come on a node once a write is stored.
type progress struct {
	records map[string]ledger.Progress
	waits   []Wait
}

// trackProgress works out the records that the ledger is to hold.
func trackProgress(o outcome) (p progress) {
	keep := func(r record, w *Wait) {
		if r.Phase == "" {
			return
		}
		if p.records == nil {
			p.records = map[string]ledger.Progress{}
		}
		p.records[r.key] = r.Progress
		if w != nil {
			w.Rule, w.Phase, w.Since = r.Rule, Phase(r.Phase), r.Since
			p.waits = append(p.waits, *w)
		}
	}
	for _, d := range o.after.delays {
		keep(d.record, d.wait)
	}
	for _, u := range o.after.untils {
		keep(u.next(o))
	}
	for _, found := range o.after.rules {
		if found.clause.Drain != nil {
			keep(nextDrain(o, found))
		}
	}
	// A replica that is behind does not know all the rules that the records are for.
	if knewMore(o.policy, o.stored.ledger) {
		p.records = o.stored.ledger.Rules
	}
	return p
}

// nextChange returns when the first of the waits ends, or the zero time.
func (p progress) nextChange(now time.Time) (next time.Time) {
	for _, w := range p.waits {
		if w.Ends.After(now) {
			next = times.Earliest(next, w.Ends)
		}
	}
	return next
}

var errNoWorkloads = errors.New("pods and CSINodes are not available")

// unreadable returns why a rule's until or drain cannot be carried out, or nil.
func unreadable(workloads policy.Workloads, rule *policy.Rule, node string) error {
	if rule.Drain != nil && workloads != nil {
		if err := workloads.MayDrain(); err != nil {
			return fmt.Errorf("drain: %w", err)
		}
	}
	u := rule.Until
	if u == nil || len(u.DaemonSets)+len(u.CSIDrivers) == 0 {
		return nil
	}
	if workloads == nil {
		return fmt.Errorf("until: %w", errNoWorkloads)
	}
	for _, name := range u.DaemonSets {
		if _, err := workloads.DaemonSet(name, node); err != nil {
			return fmt.Errorf("until: DaemonSet %s: %w", name, err)
		}
	}
	if _, err := workloads.CSIDrivers(node); len(u.CSIDrivers) > 0 && err != nil {
		return fmt.Errorf("until: CSINodes: %w", err)
	}
	return nil
}
