package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// absentStage keeps the taints that a rule's absent names off a node, and gives them back when that rule ends.
var absentStage = stage{wants: absentWants}

// KeptOff is the reason for a removal by absent.
const KeptOff Reason = "absent"

// maxAbsent bounds what writes can add to a ledger under a wildcard. Further taints are taken off, and do not come back.
const maxAbsent = 100

func absentWants(in *Input) (p Output) {
	p.KeptOff = remembered(in, &p)
	for _, t := range in.marks.Taints {
		m := taint.IDOf(t)
		rule, active := keepingOff(in.rules, m)
		if !active {
			continue
		}
		if keeper := keeperOf(in.demands[m]); keeper != "" {
			p.Overlaps = append(p.Overlaps, fmt.Sprintf("%s stays although %s has it under absent, because %s", taint.Text(t), rule.Clause, keeper))
			continue
		}
		e := in.ledger.Entries[m]
		isDue := !in.stored.Get(m).Present || in.may.Retire       // One that was there before is left to backfill.
		if _, wanted := in.steps.wishes[m]; e.Ours() && !wanted { // It may be somebody else's by the next pass, if this one ends its rule.
			p.Wish(m, Wish{Verb: Leave})
		}
		if e.Ours() || !isDue || !in.may.Alter(m) {
			continue
		}
		p.wishes = put(p.wishes, m, Wish{
			Verb: Expire, By: rule.Clause, Reason: KeptOff, Warning: fmt.Sprintf("%s was taken out: %s keeps it off this node", taint.Text(t), rule.Clause),
		})
		// The first value is kept. A controller whose value is a time would otherwise change the node with each try.
		if _, known := p.KeptOff[m]; !known && !e.Timer.Ends() && len(p.KeptOff) < maxAbsent {
			p.KeptOff = put(p.KeptOff, m, ledger.Absent{Value: t.Value, Rule: rule.Clause.Name, Adopted: rule.Existing == policy.Adopt})
		}
	}
	return p
}

// keepingOff returns the last rule that has the taint under absent, and may apply. active is whether it takes such taints off now.
func keepingOff(rules []Match[*policy.Rule], m mark) (rule *policy.Rule, active bool) {
	for _, found := range slices.Backward(rules) {
		if !found.Clause.KeepsOff(m) {
			continue
		}
		if found.Enforced && found.Applies() && !found.Lingering {
			return found.Clause, true
		}
		rule = cmp.Or(rule, found.Clause)
	}
	return rule, false
}

// keeperOf says what keeps a taint on the node all the same, or returns "".
func keeperOf(d Demand) string {
	switch {
	case len(d.Stakes) > 0:
		return d.Stakes[0].Rule.Clause.String() + " gives it"
	case d.Protected():
		return d.protectors()[0].String() + " protects it"
	default:
		return ""
	}
}

// remembered returns the taints that the ledger is to go on holding, and asks for those whose rule has ended.
func remembered(in *Input, p *Output) (kept map[mark]ledger.Absent) {
	for m, a := range in.ledger.Absent {
		rule, active := keepingOff(in.rules, m)
		banned := slices.ContainsFunc(restrictingAdditions(in.guards), func(g *policy.Guard) bool { return g.Covers(m) })
		present := in.marks.Get(m).Present
		switch {
		case active:
			a.Rule, a.Adopted = rule.Clause.Name, rule.Existing == policy.Adopt
		case rule != nil || !in.may.Retire || ledgerIsFromNewerPolicy(in.policy, in.ledger) || !in.policy.Knows(a.Rule):
		case a.Adopted, present && !in.ledger.Entries[m].Ours():
			continue
		case !banned:
			p.wishes = put(p.wishes, m, Wish{Verb: GiveBack, By: ruleNamed(a.Rule), Stake: Stake{Want: policy.Want{Value: a.Value}}})
		}
		kept = put(kept, m, a)
	}
	return kept
}
