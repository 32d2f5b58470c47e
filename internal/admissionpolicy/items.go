package admissionpolicy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// An item is one thing that a rule or a guard says of the new nodes that it selects. CEL has no
// structs, and compiles one long text far faster than many short ones, so an item is written as
//
//	|KIND SUBJECT VALUE RANK FLAGS RULE LABELS
//
// Of two items that give one taint, the one with the lower RANK wins. RULE and LABELS are for the
// ledger: the rule's name as JSON has it, and the keys that its selector reads, joined by commas.
type item struct {
	kind, subject, value string
	rank                 int
	flags                string
}

// The kinds of item.
const (
	// gives and givesFirmly have a taint's KEY:EFFECT as their subject. The second is a
	// taint that is certain to keep taintkeeper's own pods off, so the gate need not give way.
	gives, givesFirmly = "T", "F"
	// guards has a regular expression for the taints that a guard covers.
	guards = "G"
	// doubts has one for taints that only the planner can deal with, such as those under absent.
	doubts = "D"
	// bans has a pattern of the taints whose addition a guard restricts, as the lock reads it.
	bans = "B"
	// unsure says that only the planner can tell what the node gets.
	unsure = "?"
)

// The flags of an item.
const (
	flagProtected, flagOnce, flagUntil, flagKeep, flagAdopt = "p", "o", "u", "k", "a"
	// flagTeam is on the items of a team, and flagWild on a pattern that passes over other systems' taints.
	flagTeam, flagWild = "t", "w"
)

// named puts an item's vocabulary into CEL, so that w.$value reads w[2] and '$bans' reads 'B'.
var named = strings.NewReplacer(
	".$kind", "[0]", ".$subject", "[1]", ".$value", "[2]", ".$rank", "[3]", ".$rule", "[5]", ".$labels", "[6]",
	".$isProtected", hasFlag(flagProtected), ".$isOnce", hasFlag(flagOnce), ".$isUntil",
	hasFlag(flagUntil), ".$keeps", hasFlag(flagKeep),
	".$adopts", hasFlag(flagAdopt), ".$isOfTeam", hasFlag(flagTeam), ".$isWild", hasFlag(flagWild),
	".$isTaint", "[0] in "+quoted(gives, givesFirmly),
	"$firm", givesFirmly, "$guards", guards, "$doubts", doubts, "$bans", bans, "$unsure", unsure,
).Replace

func hasFlag(flag string) string { return "[4].contains('" + flag + "')" }

func flagIf(set bool, flag string) string {
	if set {
		return flag
	}
	return ""
}

// textOf writes a rule's or a guard's items.
func textOf(h *policy.Header, items []item) string {
	keys := sets.New[string]()
	for _, requirement := range h.Selector {
		keys.Insert(requirement.Key())
	}
	name, labels := escapedForJSON(h.Clause.Name), strings.Join(sets.List(keys), ",")
	var text strings.Builder
	for _, i := range items {
		fmt.Fprintf(&text, "|%s %s %s %d %s %s %s",
			i.kind, i.subject, i.value, i.rank, i.flags+flagIf(h.Defers(), flagTeam), name, labels)
	}
	return text.String()
}

// escapedForJSON also leaves no character that separates rows, items or fields.
func escapedForJSON(name string) string {
	var text strings.Builder
	for _, unit := range utf16.Encode([]rune(name)) {
		if c := rune(unit); strings.ContainsRune(nameCharacters+"ABCDEFGHIJKLMNOPQRSTUVWXYZ_/", c) {
			text.WriteRune(c)
		} else {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

// ruleReader turns rules into items. It must be given them from the last, because a later rule wins a taint's value.
type ruleReader struct {
	policy *policy.Policy
	own    *corev1.PodSpec
	// read counts the rules so far.
	// laterValues holds the values that they give each taint, and laterSource is whether a source may give any.
	read        int
	laterValues map[policy.Mark]sets.Set[string]
	laterSource bool
}

func (rr *ruleReader) itemsOf(r *policy.Rule) (items []item) {
	rr.read++
	isUnsure := r.Supplies(policy.AnyTaint)
	for _, w := range r.Wants {
		if policy.IsLabel(w.Mark) {
			continue
		}
		if rr.laterValues[w.Mark] == nil {
			rr.laterValues[w.Mark] = sets.New[string]()
		}
		rr.laterValues[w.Mark].Insert(w.Value)
		if r.Queues(w) { // It matters only to a node that has the taint from elsewhere.
			items = append(items,
				patternItems(doubts, []taint.Pattern{{Key: w.Mark.Key, Effect: w.Mark.Effect}}, "")...)
			continue
		}
		isUnsure = isUnsure || r.Conditional() || rr.mayBeOverruled(r, w)
		if !r.Conditional() {
			items = append(items, rr.itemOf(r, w))
		}
	}
	rr.laterSource = rr.laterSource || r.Supplies(policy.AnyTaint)
	switch {
	case !r.ActsAtBirth():
		return nil
	case isUnsure:
		return append(items, item{kind: unsure})
	default:
		return append(items, patternItems(doubts, r.Absent, "")...)
	}
}

// mayBeOverruled reports whether the main policy could keep a team's rule from giving the taint, on some node.
// A NoExecute also gives way where the main policy would not let a drain close the node with the same key.
func (rr *ruleReader) mayBeOverruled(r *policy.Rule, w policy.Want) bool {
	if !r.Defers() {
		return false
	}
	drains, closing := r.Drains(w.Mark), policy.DrainTaintOf(w.Mark)
	covers := func(g *policy.Guard) bool {
		concerned := g.Covers(w.Mark) || drains && g.Covers(closing)
		return concerned && !g.Defers() && !g.Warn
	}
	stopsDrain := func(other *policy.Rule) bool {
		declared, _ := other.Declares(closing)
		concerned := declared.Once || other.KeepsOff(closing)
		return concerned && !other.Defers() && !other.Warn
	}
	return slices.ContainsFunc(rr.policy.Guards.All, covers) ||
		drains && slices.ContainsFunc(rr.policy.Rules.All, stopsDrain)
}

func (rr *ruleReader) itemOf(r *policy.Rule, w policy.Want) item {
	i := item{kind: gives, subject: w.Mark.String(), value: w.Value, rank: rr.read}
	i.flags = flagIf(r.Protected, flagProtected) + flagIf(r.Existing == policy.Keep, flagKeep)
	// A taint that is kept on beats one that is given once, and the main policy's beats a team's.
	if r.Defers() {
		i.rank += 2 * len(rr.policy.Rules.All)
	}
	if w.Once {
		i.rank += len(rr.policy.Rules.All)
		i.flags += flagOnce + flagIf(r.EndedBy != "", flagUntil)
		return i
	}
	i.flags += flagIf(r.Existing == policy.Adopt, flagAdopt)
	if !r.Defers() && rr.keepsOwnPodsOff(r, w) {
		i.kind = givesFirmly
	}
	return i
}

func (rr *ruleReader) keepsOwnPodsOff(r *policy.Rule, w policy.Want) bool {
	tolerations := slices.Clone(rr.own.Tolerations)
	mayHaveAnotherValue := r.Existing == policy.Keep || rr.laterSource || rr.laterValues[w.Mark].Len() > 1
	if mayHaveAnotherValue {
		for i := range tolerations {
			tolerations[i].Operator = corev1.TolerationOpExists
		}
	}
	return policy.Closes(w.Mark.Effect) && len(pods.Untolerated(tolerations, []corev1.Taint{w.Mark.With(w.Value)})) > 0
}

func guardItems(g *policy.Guard) []item {
	switch {
	case g.Warn:
		return nil
	case g.Conditional():
		return patternItems(doubts, g.Patterns, "")
	}
	items := patternItems(guards, g.Patterns, flagIf(g.RestrictsRemove, flagProtected))
	if g.RestrictsAdd {
		for _, p := range g.Patterns {
			items = append(items, item{kind: bans, subject: p.ForTheLock()})
		}
	}
	return items
}

func patternItems(kind string, patterns []taint.Pattern, flags string) (items []item) {
	for _, p := range patterns {
		expression := "^" + keyExpression(p.Key) + ":" + cmp.Or(string(p.Effect), ".*") + "$"
		items = append(items, item{kind: kind, subject: expression, flags: flags + flagIf(p.Wild(), flagWild)})
	}
	return items
}

// keyExpression turns the pattern of a taint's key into a regular expression.
var keyExpression = strings.NewReplacer(".", "[.]", "*", ".*").Replace
