package planner

import (
	"slices"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// violation is an edit that some rules or guards do not allow the actor to make.
type violation struct {
	edit
	by []protector
}

// judgement is what became of the actor's own edits.
type judgement struct {
	// violations are to be denied.
	violations []violation
	// timedRefused is whether the write is to be denied for the end that it asks for.
	timedRefused bool
	// undone are forbidden too, but are put right instead: a denial would stop an initializing node from joining.
	undone []violation
	// released holds allowed edits of protected taints.
	released []Change
	// permitted holds allowed additions that a guard restricts.
	permitted []Change
	// lifted holds the protected taints that an allowed actor relabelled away.
	lifted []mark
	// free holds the edits that needed nobody's permission. Whether one is put back
	// depends on the rules that apply once the whole write is taken into account.
	free map[mark]edit
}

func (j judgement) refused() bool { return len(j.violations) > 0 || j.timedRefused }

// court judges the edits of one write.
type court struct {
	request
	stored state
	before evaluation
	// requested is the evaluation of the node as the write has it. Most writes do not need it.
	requested func() evaluation
}

func newCourt(r request, stored state, before evaluation) court {
	return court{r, stored, before, sync.OnceValue(func() evaluation {
		return evaluate(r, r.write.New, state{marksOf(r.write.New), stored.ledger})
	})}
}

// judge returns the node with the edits that stand, and a ledger that records them.
func judge(r request, stored state, before evaluation) (state, judgement) {
	c := newCourt(r, stored, before)
	next := state{c.withoutRepeats(marksOf(r.write.New)), stored.ledger.Clone()}
	var j judgement
	if r.write.Old == nil {
		return next, j
	}
	for _, e := range editsBetween(stored.marks.taints, next.marks.taints) {
		restrictions := c.restrictions(e)
		switch refusers := c.refusers(restrictions); {
		case len(refusers) > 0 && stored.ledger.Initializing:
			next.marks, j.undone = next.marks.reverted(e.mark, stored.marks), append(j.undone, violation{e, refusers})
		case len(refusers) > 0:
			j.violations = append(j.violations, violation{e, refusers})
		case c.isRelease(e, restrictions):
			next.ledger.Entries[e.mark] = c.released(next.ledger.Entries[e.mark], e)
			j.released = append(j.released, e.attempted(before.demands[e.mark].protectors()[0].clause))
		default:
			j.free = c.accept(next.ledger, e, j.free)
			if len(restrictions) > 0 {
				j.permitted = append(j.permitted, e.attempted(restrictions[0].clause))
			}
		}
	}
	if j.timedRefused = c.refuseTimed() != nil; j.refused() {
		return state{marksOf(r.write.New), stored.ledger}, judgement{violations: j.violations, timedRefused: j.timedRefused}
	}
	if r.timed != nil {
		j = c.grantTimed(next.ledger, j)
	}
	j.free = c.acceptLabels(next, j.free)
	j.lifted = c.carryMatched(next)
	return next, j
}

// withoutRepeats leaves one of a taint of ours that the write lists twice, as kubeadm does
// when it finds its own taint with another value. The API server would refuse the node.
func (c court) withoutRepeats(requested marks) marks {
	for i := len(requested.taints) - 1; i > 0; i-- {
		m := taint.IDOf(requested.taints[i])
		if taint.Index(requested.taints[:i], m) < 0 || policy.IsLabel(m) {
			continue
		}
		if !c.stored.ledger.Entries[m].Ours() && len(c.requested().demands[m].claims) == 0 {
			continue
		}
		repeat, stored := valued(requested.taints[i].Value), c.stored.marks.get(m)
		requested.taints = slices.Delete(slices.Clone(requested.taints), i, i+1)
		if repeat == stored {
			requested = requested.with(m, stored)
		}
	}
	return requested
}

// restrictions returns the rules and guards that must allow the edit.
func (c court) restrictions(e edit) []protector {
	var all []protector
	if e.from.present {
		all = c.before.demands[e.mark].protectors()
	}
	// What a provisioner gives a joining node counts as what the node registered with.
	if e.to.present && !c.stored.ledger.Initializing {
		all = append(all, c.addGuards(e.mark)...)
	}
	if len(all) == 0 || c.doesWhatARuleWould(e) {
		return nil
	}
	return distinct(all)
}

// addGuards returns the guards that restrict adding the taint. They are looked
// for on both versions of the node, or one write could relabel its way past them.
func (c court) addGuards(m mark) (all []protector) {
	if len(c.policy.Guards.All) == 0 {
		return nil
	}
	for _, found := range slices.Concat(c.before.guards, c.requested().guards) {
		if g := found.clause; g.RestrictsAdd && found.Applies() && c.enforces(&g.Header) && g.Covers(m) {
			all = append(all, guardProtector(g))
		}
	}
	return all
}

func (c court) doesWhatARuleWould(e edit) bool {
	if !e.to.present {
		return false
	}
	if !e.from.present {
		return c.requested().demands[e.mark].winner(e.to.text).sets(e.to)
	}
	winner := c.before.demands[e.mark].winner(e.from.text)
	return winner.sets(e.to) && !winner.leavesAlone(c.stored.ledger.Entries[e.mark])
}

// sets reports whether there is a claim, by a rule that applies, for exactly this value.
func (c *claim) sets(v value) bool { return c != nil && c.standing == live && valued(c.Value) == v }

// leavesAlone reports whether the rule leaves a mark with this entry as it finds it.
func (c *claim) leavesAlone(e ledger.Entry) bool {
	keeps := c.rule.Existing == policy.Keep || c.Fence
	return keeps && !e.Ours()
}

// refusers returns those of the protectors that do not allow the actor.
func (c court) refusers(all []protector) []protector { return refusers(c.policy, c.write.Actor, all) }

func refusers(p *policy.Policy, actor authenticationv1.UserInfo, all []protector) []protector {
	return slices.DeleteFunc(slices.Clone(all), func(one protector) bool {
		if one.unknown {
			return false
		}
		return one.allow.Include(actor) || p.Allow.Include(actor)
	})
}

// isRelease reports whether an edit that stands needed a protector's permission.
func (c court) isRelease(e edit, restrictions []protector) bool {
	return e.from.present && len(restrictions) > 0 && c.before.demands[e.mark].protected()
}

// released records an allowed removal or change, so that it is not undone.
func (c court) released(entry ledger.Entry, e edit) ledger.Entry {
	entry.State = ledger.Revalued
	if !e.to.present {
		entry = entry.AfterRemoval()
		entry.State = ledger.Released
	}
	entry.Value, entry.Evicted = e.to.text, false
	entry.Release, entry.Timer = c.grant(), ledger.Grant{}
	return entry
}

func (c court) grant() ledger.Grant {
	return ledger.Grant{By: c.write.Actor.Username, At: c.world.Now.UTC().Truncate(time.Millisecond)}
}

// accept brings the ledger in line with an edit that needed nobody's permission.
// It returns free, with the edit added if a rule may yet put it back.
func (c court) accept(l ledger.Ledger, e edit, free map[mark]edit) map[mark]edit {
	entry, recorded := l.Entries[e.mark]
	if !e.to.present {
		entry = entry.AfterRemoval()
	}
	switch {
	case !entry.HasRelease():
		free = put(free, e.mark, e)
	case e.to.present: // It has been put back.
		entry = entry.WithoutRelease()
		entry.Value = e.to.text
	default:
		entry.State = ledger.Released
	}
	if recorded {
		l.Entries[e.mark] = entry
	}
	return free
}

// acceptLabels is accept for the edits of labels that the ledger has.
func (c court) acceptLabels(next state, free map[mark]edit) map[mark]edit {
	for m, entry := range next.ledger.Entries {
		if !policy.IsLabel(m) || next.marks.get(m) == c.stored.marks.get(m) {
			continue
		}
		to := next.marks.get(m)
		if to.present && entry.Origin != ledger.Added {
			// The label was somebody's before it was ours, and selection still reads it.
			next.ledger.Entries[m] = ledger.Entry{Value: to.text}
		}
		free = c.accept(next.ledger, edit{m, valued(entry.Value), to}, free)
	}
	return free
}
