package planner

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// rollStage is maxUnavailable. A running node gets a rule's taints only once backfill has given it a place,
// which the scheduler decides. The node's ledger holds the place, so that any process can count them.
var rollStage = stage{verdict: rolledVerdict, wants: rollWants}

const rollTopic = ".roll"

// The phases of a node that has a place.
const (
	placed Phase = "placed"
	// Emptying means that it has the rule's NoExecute, and that pods may still be leaving.
	Emptying Phase = "emptying"
	// Drained means that they have left.
	Drained Phase = "drained"
	// returning means that the rule is done with it, but that it is not Ready.
	returning Phase = "returning"
)

// MayHavePlace reports, without decoding a node's ledger, whether that holds a place in some roll.
func MayHavePlace(annotations map[string]string) bool {
	return strings.Contains(annotations[names.Ledger], rollTopic+`"`)
}

// HasPlace reports whether a stored node's ledger holds a place in the rule's roll.
func HasPlace(rule *policy.Rule, node *corev1.Node) bool {
	if !MayHavePlace(node.Annotations) {
		return false
	}
	for key, p := range ledger.Decode(node.Annotations).Rules {
		if key == rule.Fingerprint+rollTopic || strings.HasSuffix(key, rollTopic) && p.Rule == rule.Clause.Name {
			return true
		}
	}
	return false
}

// share is what a node has of the taints that a rule keeps on.
type share struct {
	// due holds those that it lacks, and is not released from.
	due []Change
	// on and evicting count those that it has, and released those that it is released from.
	on, released int
	evicting     []corev1.Taint
}

func shareOf(in *stageInput, rule *policy.Rule, v policy.Verdict) (s share) {
	for _, w := range wantsOf(rule, v) {
		if w.Once || policy.IsLabel(w.Mark) {
			continue
		}
		c, found, e := claim{Want: w, rule: rule}, in.marks.get(w.Mark), in.ledger.Entries[w.Mark]
		isReleased := func(m mark) bool { return demand{claims: []claim{c}}.released(in.ledger.Entries[m], in.world.Now) }
		// A value that is somebody else's to choose is as good as the rule's own.
		settled := c.sets(found) || c.leavesAlone(e) || isReleased(w.Mark) || isLaterRules(in.policy, rule, e)
		switch {
		case found.present && settled:
			s.on++
			if w.Mark.Effect == corev1.TaintEffectNoExecute {
				s.evicting = append(s.evicting, w.Mark.With(found.text))
			}
		case isReleased(w.Mark), rule.Drains(w.Mark) && isReleased(policy.DrainTaintOf(w.Mark)):
			s.released++
		default:
			change := edit{w.Mark, found, valued(w.Value)}.planned(rule.Clause)
			change.Drains = rule.Drains(w.Mark)
			s.due = append(s.due, change)
		}
	}
	return s
}

func isLaterRules(p *policy.Policy, rule *policy.Rule, e ledger.Entry) bool {
	other := p.Rules.Named(e.Rule)
	return e.Ours() && other != nil && other.Order > rule.Order
}

// mayGoOn reports whether the node has a place, gets one now, or is out of service for the rule in any case.
func mayGoOn(in *stageInput, rule *policy.Rule, s share) bool {
	granted := in.touch != nil && slices.Contains(in.touch.Place, rule.Clause.Name)
	canRecord := in.may.record && !ledgerIsFromNewerPolicy(in.policy, in.ledger)
	switch {
	case len(s.due) == 0 || in.may.grantAll:
		return true
	case granted && canRecord && !in.may.paused:
		return true
	default:
		stored := in.recordOf(rule, rollTopic)
		return stored.Phase != "" || in.recordOf(rule, ".drain").is(Draining)
	}
}

// rolledVerdict lets a queued node keep what it has from the rule, and get nothing more.
func rolledVerdict(in *stageInput, rule *policy.Rule, v policy.Verdict) (_ policy.Verdict, p progress) {
	if !rule.Rolls() || rule.Warn || !v.Applies() || v.Lingering || !rule.SelectsLabels(in.subject.Labels) {
		return v, p
	}
	if s := shareOf(in, rule, v); !mayGoOn(in, rule, s) {
		v.Lingering, p.queued = true, s.due
	}
	return v, p
}

func rollWants(in *stageInput) (p progress) {
	for _, found := range in.rules {
		if rule := found.clause; rule.Rolls() && !rule.Warn {
			followPlace(in, rule, found.Verdict, &p)
			p.followsMarks = true
		}
	}
	if len(in.ledger.Rules) == 0 {
		return p
	}
	for _, rule := range in.policy.Rolling {
		if !slices.ContainsFunc(in.rules, func(found selected[*policy.Rule]) bool { return found.clause == rule }) {
			followPlace(in, rule, policy.Verdict{Failed: policy.PartLabels}, &p)
		}
	}
	return p
}

// followPlace adds the record of the node's place, if it has one or gets one now.
func followPlace(in *stageInput, rule *policy.Rule, v policy.Verdict, p *progress) {
	r, now := in.recordOf(rule, rollTopic), in.world.Now
	hadPlace, downSince := r.Phase != "", downSince(in.storedNode)
	var s share
	if v.Applies() && !v.Lingering {
		s = shareOf(in, rule, v)
	}
	w := Wait{text: "has given the node a place, and waits for it to be Ready"}
	switch {
	case len(s.evicting) > 0 && len(s.due) == 0:
		r, w.text = emptied(in, r, s.evicting)
		if r.is(Emptying) {
			p.emptying = append(p.emptying, changesBy(rule, s.evicting)...)
		}
	case s.on+len(s.due) > 0:
		r = r.in(placed, now)
	case !hadPlace:
		return
	case v.Unknown != nil || holdsTaintOf(in, rule): // It is not yet known to be done, or its taints have still to come off.
	case !downSince.IsZero() && !in.may.isNew:
		r = r.in(returning, now)
	default:
		r.Phase = ""
	}
	// A place that is being given up counts until that is stored.
	p.places, p.followsMarks = append(p.places, rule.Clause), true
	if r.Phase != "" && !downSince.IsZero() {
		w.Ends = slices.MaxFunc([]time.Time{downSince, r.Since}, time.Time.Compare).Add(rule.RollTimeout())
		w.Overdue = !now.Before(w.Ends)
	}
	if w.Overdue {
		w.text = "waits for a node that has a place and is not Ready, which holds up its roll"
	}
	if isQuiet := r.is(placed) && !w.Overdue; isQuiet || r.Phase == "" {
		p.keep(r)
		p.lookAgain(w.Ends, now)
	} else {
		p.await(r, w, now)
	}
}

// emptied returns the record of a node that has all of the rule's NoExecute taints, and what to say of it.
func emptied(in *stageInput, r record, evicting []corev1.Taint) (record, string) {
	foundEmpty := in.touch != nil && sets.New(in.touch.Emptied...).HasAll(idsOf(evicting)...)
	if foundEmpty || r.is(Drained) && !r.edited {
		return r.in(Drained, in.world.Now), "has drained the node, which keeps its place until the rule stops applying"
	}
	return r.in(Emptying, in.world.Now), "waits for the evicted pods to go"
}

func changesBy(rule *policy.Rule, taints []corev1.Taint) (all []Change) {
	for _, t := range taints {
		all = append(all, Change{Action: Add, Taint: t, By: rule.Clause})
	}
	return all
}

func holdsTaintOf(in *stageInput, rule *policy.Rule) bool {
	for m, e := range in.ledger.Entries {
		if !policy.IsLabel(m) && e.Ours() && !e.Once && in.marks.get(m).present && entryBelongsTo(in.policy, rule, m, e) {
			return true
		}
	}
	return false
}

// downSince returns the zero time unless the node is known not to be Ready.
func downSince(node *corev1.Node) time.Time {
	if node == nil {
		return time.Time{}
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			return cmp.Or(c.LastTransitionTime.Time, time.Unix(0, 0))
		}
	}
	return time.Time{}
}
