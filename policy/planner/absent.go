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

func absentWants(in *stageInput) (p progress) {
	p.absent = remembered(in, &p)
	for _, t := range in.marks.taints {
		m := taint.IDOf(t)
		rule, active := keepingOff(in.rules, m)
		if !active {
			continue
		}
		if keeper := keeperOf(in.demands[m]); keeper != "" {
			p.overlaps = append(p.overlaps, fmt.Sprintf("%s stays although %s has it under absent, because %s", taint.Text(t), rule.Clause, keeper))
			continue
		}
		e := in.ledger.Entries[m]
		isDue := !in.stored.get(m).present || in.may.retire         // One that was there before is left to backfill.
		if _, wanted := in.progress.wants[m]; e.Ours() && !wanted { // It may be somebody else's by the next pass, if this one ends its rule.
			p.want(m, want{verb: leave})
		}
		if e.Ours() || !isDue || !in.may.alter(m) {
			continue
		}
		p.wants = put(p.wants, m, want{
			verb: expire, by: rule.Clause, reason: KeptOff, warning: fmt.Sprintf("%s was taken out: %s keeps it off this node", taint.Text(t), rule.Clause),
		})
		// The first value is kept. A controller whose value is a time would otherwise change the node with each try.
		if _, known := p.absent[m]; !known && !e.Timer.Ends() && len(p.absent) < maxAbsent {
			p.absent = put(p.absent, m, ledger.Absent{Value: t.Value, Rule: rule.Clause.Name, Adopted: rule.Existing == policy.Adopt})
		}
	}
	return p
}

// keepingOff returns the last rule that has the taint under absent, and may apply. active is whether it takes such taints off now.
func keepingOff(rules []selected[*policy.Rule], m mark) (rule *policy.Rule, active bool) {
	for _, found := range slices.Backward(rules) {
		if !found.clause.KeepsOff(m) {
			continue
		}
		if found.enforced && found.Applies() && !found.Lingering {
			return found.clause, true
		}
		rule = cmp.Or(rule, found.clause)
	}
	return rule, false
}

// keeperOf says what keeps a taint on the node all the same, or returns "".
func keeperOf(d demand) string {
	switch {
	case len(d.claims) > 0:
		return d.claims[0].rule.Clause.String() + " gives it"
	case d.protected():
		return d.protectors()[0].String() + " protects it"
	default:
		return ""
	}
}

// remembered returns the taints that the ledger is to go on holding, and asks for those whose rule has ended.
func remembered(in *stageInput, p *progress) (kept map[mark]ledger.Absent) {
	for m, a := range in.ledger.Absent {
		rule, active := keepingOff(in.rules, m)
		banned := slices.ContainsFunc(restrictingAdditions(in.guards), func(g *policy.Guard) bool { return g.Covers(m) })
		present := in.marks.get(m).present
		switch {
		case active:
			a.Rule, a.Adopted = rule.Clause.Name, rule.Existing == policy.Adopt
		case rule != nil || !in.may.retire || ledgerIsFromNewerPolicy(in.policy, in.ledger) || !in.policy.Knows(a.Rule):
		case a.Adopted, present && !in.ledger.Entries[m].Ours():
			continue
		case !banned:
			p.wants = put(p.wants, m, want{verb: giveBack, by: ruleNamed(a.Rule), claim: claim{Want: policy.Want{Value: a.Value}}})
		}
		kept = put(kept, m, a)
	}
	return kept
}
