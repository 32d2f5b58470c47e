package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/policy"
)

// untilStage is until: a new node's taints come off when what they wait for is there, and may come back after a reboot.
var untilStage = stage{wants: untilWants}

// The phases of until.
const (
	// waiting means that the rule's taints are on the node, and its until does not hold.
	waiting Phase = "waiting"
	done    Phase = "done"
)

// until is the state of one rule's until on one node.
type until struct {
	rule   *policy.Rule
	record record
	// claims holds the rule's, on taints.
	claims []Stake
	frozen bool
	// relabelled is whether it has those claims only because a relabel may not lift protection.
	relabelled bool
	boot       boot
	// missing describes the parts that do not hold, and err why its when could not be tested.
	missing []string
	err     error
	expired bool
	// blocked is whether the policy's own taints keep an awaited DaemonSet off the node.
	blocked bool
	// over is whether the taints are to come off.
	over bool
}

var errNoWorkloads = errors.New("pods and CSINodes are not available")

func untilWants(in *Input) (p Output) {
	if !in.policy.HasUntil {
		return p
	}
	for _, u := range untilsOf(in) {
		if u.frozen {
			for _, w := range u.rule.Wants {
				if !u.rule.Defers() || in.demands[w.Mark].Has(u.rule.Clause.Name) {
					p.Wish(w.Mark, Wish{Verb: Leave})
				}
			}
		} else {
			u.test(in)
		}
		for _, c := range u.claims {
			p.Wish(c.Mark, u.wantOf(c, in))
		}
		if u.err != nil && u.isOn(in.marks) {
			p.Problems = append(p.Problems, FrozenBy(u.rule.Clause, "until.when: "+u.err.Error()))
		}
		if err := unreadable(in.world.Workloads, u.rule.Until, in.node); err != nil {
			p.Problems = append(p.Problems, FrozenBy(u.rule.Clause, "until: "+err.Error()))
		}
		u.remember(in, &p)
	}
	return p
}

// unreadable returns why some part of an until cannot be tested, or nil.
func unreadable(workloads policy.Workloads, u *policy.Until, node *corev1.Node) error {
	for _, name := range u.DaemonSets {
		if _, err := workloads.DaemonSet(name, node); err != nil {
			return fmt.Errorf("DaemonSet %s: %w", name, err)
		}
	}
	if _, err := workloads.CSIDrivers(node); len(u.CSIDrivers) > 0 && err != nil {
		return fmt.Errorf("CSINodes: %w", err)
	}
	return nil
}

// noWorkloads stands in where a World has none.
type noWorkloads struct{}

func (noWorkloads) DaemonSet(string, *corev1.Node) (policy.Daemon, error) {
	return policy.Daemon{}, errNoWorkloads
}
func (noWorkloads) CSIDrivers(*corev1.Node) ([]string, error) { return nil, errNoWorkloads }
func (noWorkloads) MayDrain() error                           { return nil }

// untilsOf returns every until that has a say in the node, untested.
func untilsOf(in *Input) (all []*until) {
	find := func(rule *policy.Rule) *until {
		i := slices.IndexFunc(all, func(u *until) bool { return u.rule == rule })
		if i < 0 {
			i = len(all)
			all = append(all, &until{rule: rule, record: in.recordOf(rule, ".until"), relabelled: true})
		}
		return all[i]
	}
	for _, found := range in.rules {
		if found.Clause.Until != nil && found.Enforced {
			u := find(found.Clause)
			u.relabelled, u.frozen = false, !found.Applies()
		}
	}
	for _, m := range sortedMarks(in.demands) {
		for _, c := range in.demands[m].Stakes {
			if c.Rule.Until != nil && c.Once {
				u := find(c.Rule)
				u.claims = append(u.claims, c)
			}
		}
	}
	return all
}

func (u *until) isOn(s Marks) bool {
	return slices.ContainsFunc(u.claims, func(c Stake) bool { return s.Get(c.Mark).Present })
}

// test finds out whether the wait is over. What cannot be read does not hold.
func (u *until) test(in *Input) {
	spec := u.rule.Until
	if !u.isOn(in.marks) && !in.ledger.New() && !spec.AgainOnReboot {
		return // There is no taint to take off.
	}
	daemons, errs := make([]policy.Daemon, len(spec.DaemonSets)), make([]error, len(spec.DaemonSets))
	for i, name := range spec.DaemonSets {
		daemons[i], errs[i] = in.world.Workloads.DaemonSet(name, in.node)
		if errs[i] != nil {
			daemons[i] = policy.Daemon{}
		}
	}
	u.boot = bootOf(u.record, spec.AgainOnReboot && !u.relabelled, in.node, daemons, in.world.Now)
	if len(daemons) > 0 {
		u.record.Trusted = u.trusted(in)
	}
	for i, d := range daemons {
		if slices.ContainsFunc(d.Ready, u.boot.counts) {
			continue
		}
		if errs[i] != nil {
			u.missing = append(u.missing, "DaemonSet "+spec.DaemonSets[i])
		} else if isAwaited, because := u.awaited(d, in); isAwaited {
			u.missing = append(u.missing, "DaemonSet "+spec.DaemonSets[i]+because)
		}
	}
	for _, driver := range spec.CSIDrivers {
		drivers, err := in.world.Workloads.CSIDrivers(in.node)
		if err != nil || !slices.Contains(drivers, driver) {
			u.missing = append(u.missing, "CSI driver "+driver)
		}
	}
	if spec.When != nil {
		holds, err := in.subject.Whens.Holds(spec.When)
		if !holds {
			u.missing = append(u.missing, "its until.when")
			u.err = err
		}
	}
	timeIsUp := spec.Timeout > 0 && !in.world.Now.Before(u.record.Since.Add(spec.Timeout))
	u.expired = timeIsUp && u.record.is(waiting) && !u.boot.isNew
	gaveUp := u.expired && spec.RemoveOnTimeout
	u.over = u.err == nil && (len(u.missing) == 0 || gaveUp)
}

func (u *until) wantOf(c Stake, in *Input) Wish {
	by := u.rule.Clause
	// Another rule's taint may have been on the node when it rebooted. It stays if that rule ends.
	stillWaiting := u.record.is(waiting) && u.record.AfterReboot && in.stored.Get(c.Mark).Present && !in.edited[c.Mark].from.Present
	switch {
	case u.over && len(u.missing) > 0:
		return Wish{Verb: TakeOff, By: by, Notes: []Note{{"WaitTimedOut", fmt.Sprintf("%s gave up waiting for %s", by, strings.Join(u.missing, ", "))}}}
	case u.over:
		return Wish{Verb: TakeOff, By: by, Notes: []Note{{Message: fmt.Sprintf("all that %s waited for is there", by)}}}
	case u.boot.isNew && c.Mark.Effect != corev1.TaintEffectNoExecute:
		return Wish{Verb: GiveOnce, By: by, Stake: c, Notes: []Note{{"TaintedAfterReboot", fmt.Sprintf("the node has rebooted, so %s waits again", by)}}}
	case stillWaiting:
		return Wish{Verb: GiveOnce, By: by, Stake: c}
	default:
		return Wish{Verb: Leave}
	}
}

// remember adds the record that the ledger is to hold, and the wait if there is one.
func (u *until) remember(in *Input, p *Output) {
	r, spec, now, isOn := u.record, u.rule.Until, in.world.Now, u.isOn(in.marks)
	if u.relabelled && !isOn {
		return
	}
	// The old boot ID stays in the record until the node has got its taints back, so that a later write still sees the reboot.
	notGivenYet := u.boot.isNew && !isOn && !u.over && len(u.claims) > 0
	if u.frozen || notGivenYet {
		p.Keep(r)
		return
	}
	if u.boot.isNew {
		r.Phase, r.AfterReboot = "", true
	}
	if spec.AgainOnReboot {
		r.BootID = cmp.Or(in.node.Status.NodeInfo.BootID, r.BootID)
	}
	if isOn {
		r = u.boot.whileWaiting(r.in(waiting, now), in.touch != nil && spec.AgainOnReboot)
		w := waitUntil(time.Time{}, "waits for "+cmp.Or(strings.Join(u.missing, ", "), "backfill"))
		w.Overdue, w.Blocked = u.expired && !u.over, u.blocked
		if spec.Timeout > 0 {
			w.Until = r.Since.Add(spec.Timeout)
		}
		p.Await(r, w, now)
		p.LookAgain(doubtEnds(r), now)
		return
	}
	// A ledger is also what carries the seal, without which the taint could not come off.
	if !spec.AgainOnReboot && r.Phase == "" && !u.isOn(in.stored) {
		return
	}
	r.AfterReboot, r.Seen, r.Doubted, r.Trusted = false, nil, nil, ""
	switch {
	case !spec.AgainOnReboot:
		r.Pods, r.BootID = nil, ""
	// A reboot may be noticed only when the pods are Ready again, so the ledger has
	// to know them as they were before. Other writes leave keeping that up to backfill.
	case !r.is(done), in.touch != nil && !sets.New(r.Pods...).HasAll(u.boot.ready...):
		r.Pods = u.boot.ready
	}
	p.Keep(r.in(done, now))
}
