package planner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

func TestTransition(t *testing.T) {
	var (
		now       = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
		noExecute = mark{Key: "k", Effect: "NoExecute"}
		ours, old = Valued("ours"), Valued("old")
		absent    = Value{}

		write    = Permissions{Record: true}
		touch    = Permissions{Record: true, Retire: true}
		joining  = Permissions{Record: true, Retire: true, Initializing: true, isNew: true, needsNoPermit: true}
		turn     = Permissions{Record: true, Retire: true, permits: []Permit{{Kind: Give, Rule: "r", Taint: noExecute.String()}}}
		sparing  = Permissions{Record: true, Retire: true, spare: []string{"k:NoSchedule"}}
		noLedger = Permissions{}

		added    = ledger.Entry{Value: "ours", Rule: "r", Origin: ledger.Added}
		overrode = ledger.Entry{Value: "ours", Rule: "r", Origin: ledger.Overrode, Previous: "old"}
		given    = ledger.Entry{Value: "ours", Rule: "r", Origin: ledger.Added, Once: true}
		spent    = ledger.Entry{State: ledger.Spent, Rule: "r", Once: true}
		released = func(ago time.Duration) ledger.Entry {
			return ledger.Entry{State: ledger.Released, Rule: "r", Origin: ledger.Added, Release: ledger.Exception{By: "ops", At: now.Add(-ago)}}
		}
		with = func(e ledger.Entry, change func(*ledger.Entry)) ledger.Entry { change(&e); return e }

		by = func(s standing, once bool, rule policy.Rule) Demand {
			rule.Clause = ruleNamed("r")
			return Demand{Stakes: []Stake{{basis{state: s}, policy.Want{Mark: noExecute, Value: "ours", Once: once}, &rule}}, recordedRuleFits: true}
		}
		wanted    = by(live, false, policy.Rule{})
		protected = by(live, false, policy.Rule{Protected: true, ReleaseFor: time.Hour})
		once      = by(live, true, policy.Rule{})
	)
	type at struct {
		value Value
		entry ledger.Entry
	}
	for name, c := range map[string]struct {
		from, to at
		s        situation
		may      Permissions
		waits    Value
	}{
		"a missing taint is added":    {s: situation{demand: wanted}, may: write, to: at{ours, added}},
		"another value is overridden": {from: at{value: old}, s: situation{demand: wanted}, may: write, to: at{ours, overrode}},
		"Keep leaves another value":   {from: at{value: old}, s: situation{demand: by(live, false, policy.Rule{Existing: policy.Keep})}, may: write, to: at{value: old}},
		"Adopt makes it ours": {from: at{value: old}, s: situation{demand: by(live, false, policy.Rule{Existing: policy.Adopt})}, may: write,
			to: at{ours, with(overrode, func(e *ledger.Entry) { e.Origin = ledger.Adopted })}},
		"with no ledger nothing is overridden": {from: at{value: old}, s: situation{demand: wanted}, may: noLedger, to: at{value: old}},
		"a spared value is not overridden":     {from: at{value: old}, s: situation{demand: wanted}, may: sparing, to: at{value: old}},
		"a dropped taint is put back":          {from: at{absent, added}, s: situation{demand: wanted, stored: ours, mayPutBack: true}, may: write, to: at{ours, added}},
		"one that no rule keeps stays dropped": {from: at{absent, added}, s: situation{stored: ours, mayPutBack: true}, may: write},

		"NoExecute waits for its turn": {s: situation{mark: noExecute, demand: wanted}, may: touch, waits: ours},
		"NoExecute comes on its turn": {s: situation{mark: noExecute, demand: wanted}, may: turn,
			to: at{ours, with(added, func(e *ledger.Entry) { e.Evicted = true })}},
		"a joining node gets NoExecute at once": {s: situation{mark: noExecute, demand: wanted}, may: joining, to: at{ours, added}},
		"an old NoExecute value waits too":      {from: at{ours, overrode}, s: situation{mark: noExecute}, may: touch, to: at{ours, overrode}, waits: old},

		"a touch removes what a retired rule added": {from: at{ours, added}, may: touch},
		"a touch gives back what it overrode":       {from: at{ours, overrode}, may: touch, to: at{value: old}},
		"another write leaves that to backfill":     {from: at{ours, added}, may: write, to: at{ours, added}},
		"unless that write is what ends the rule":   {from: at{ours, added}, s: situation{keptBefore: true}, may: write},
		"a spared taint is not removed":             {from: at{ours, added}, may: sparing, to: at{ours, added}},
		"one that others have claimed stays":        {from: at{ours, added}, s: situation{claimedByOthers: true}, may: touch, to: at{value: ours}},
		"a frozen rule removes nothing":             {from: at{ours, added}, s: situation{demand: by(frozen, false, policy.Rule{})}, may: touch, to: at{ours, added}},
		"a newer policy's taint is left":            {from: at{ours, added}, s: situation{demand: Demand{ProtectedByNewerPolicy: true}}, may: touch, to: at{ours, added}},
		"a relabelled node keeps its protected taint": {from: at{ours, added}, s: situation{demand: by(relabelled, false, policy.Rule{Protected: true})}, may: touch,
			to: at{ours, with(added, func(e *ledger.Entry) { e.Protected = true })}},
		"a rule in Warn mode leaves it unprotected": {from: at{ours, added}, s: situation{demand: by(warnOnly, false, policy.Rule{Protected: true})}, may: touch,
			to: at{ours, with(added, func(e *ledger.Entry) { e.WarnOnly = true })}},

		"a release stands": {from: at{absent, released(time.Hour - 1)}, s: situation{demand: protected}, may: touch, to: at{absent, released(time.Hour - 1)}},
		"a release runs out": {from: at{absent, released(time.Hour)}, s: situation{demand: protected}, may: touch,
			to: at{ours, with(added, func(e *ledger.Entry) { e.Protected = true })}},
		"a release ends with its rule":      {from: at{absent, released(0)}, may: write},
		"also when another rule takes over": {from: at{absent, released(0)}, s: situation{demand: wanted, releaseOutlived: true}, may: write, to: at{ours, added}},

		"a joining node is given a taint once": {s: situation{demand: once}, may: joining, to: at{ours, given}},
		"a running node is not":                {s: situation{demand: once}, may: touch},
		"once taken off it is spent":           {from: at{absent, given}, s: situation{demand: once, edited: true, mayPutBack: true, stillInitializing: true}, may: joining, to: at{absent, spent}},
		"so is one that the node brought": {s: situation{edited: true, mayPutBack: true, givenOnceSomewhere: true, stillInitializing: true}, may: joining,
			to: at{absent, ledger.Entry{State: ledger.Spent, Once: true}}},
		"and forgotten when the node is running": {from: at{absent, spent}, s: situation{demand: once}, may: joining},
		"it stays when its rule is deleted":      {from: at{ours, given}, may: touch, to: at{value: ours}},
	} {
		t.Run(name, func(t *testing.T) {
			if c.s.now = now; c.s.mark == (mark{}) {
				c.s.mark = mark{Key: "k", Effect: "NoSchedule"}
			}
			got := transition(position{value: c.from.value, entry: c.from.entry}, c.s, c.may)
			if !got.entry.WorthKeeping(got.value.Present) {
				got.entry = ledger.Entry{}
			}
			require.Equal(t, c.to, at{got.value, got.entry})
			var waits Value
			for _, due := range got.waiting {
				waits = Valued(due.Taint.Value)
			}
			require.Equal(t, c.waits, waits)
		})
	}
}
