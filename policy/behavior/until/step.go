package until

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const (
	// waiting means that the rule's taints are on the node, and its until does not hold.
	waiting               = planner.Phase(planner.Waiting)
	done    planner.Phase = "done"
)

// memory is stored in ledgers.
type memory struct {
	// BootID is the node's, and AfterReboot is whether a new one began the wait.
	BootID      string `json:"bootID,omitempty"`
	AfterReboot bool   `json:"afterReboot,omitzero"`
	// Pods holds the awaited pods that were Ready: in this boot if the wait is over, and otherwise in the boot before.
	Pods []string `json:"pods,omitempty"`
	// During a wait, Seen holds the pods that are Ready in this boot, and Doubted those that may have been before it.
	Seen    []string `json:"seen,omitempty"`
	Doubted []string `json:"doubted,omitempty"`
	// Trusted holds a digest of each mark that may rule an awaited DaemonSet out. If it is empty, any mark may.
	Trusted string `json:"trusted,omitempty"`
}

type record = planner.Record[memory]

// until is the state of one rule's until on one node.
type until struct {
	*settings
	rule   *policy.Rule
	record record
	// stakes holds the rule's stakes in taints.
	stakes []planner.Stake
	frozen bool
	// relabelled is whether the rule has those stakes only because a relabel may not lift protection.
	relabelled bool
	boot       boot

	// missing describes the parts that do not hold, and err says why until.when could not be tested.
	missing []string
	err     error
	expired bool
	// blocked is whether the policy's own taints keep an awaited DaemonSet off the node.
	blocked bool
	// over is whether the taints are to come off.
	over bool
}

// Step implements [planner.Stepper].
func (Behavior) Step(in *planner.Input, out *planner.Output) {
	for _, u := range untilsOf(in) {
		if u.frozen {
			for _, w := range u.rule.Wants {
				if !u.rule.Defers() || in.Demands[w.Mark].Has(u.rule.Clause.Name) {
					out.Wish(w.Mark, planner.Wish{Verb: planner.Leave})
				}
			}
		} else {
			u.test(in)
		}
		for _, s := range u.stakes {
			out.Wish(s.Mark, u.wishFor(s, in))
		}
		if u.err != nil && u.isOn(in.Marks) {
			out.Freeze(u.rule, "until.when: "+u.err.Error())
		}
		if err := u.unreadable(in.Workloads, in.Node); err != nil {
			out.Freeze(u.rule, "until: "+err.Error())
		}
		u.remember(in, out)
	}
}

// unreadable returns why some part of an until cannot be tested, or nil.
func (s *settings) unreadable(workloads policy.Workloads, node *corev1.Node) error {
	for _, name := range s.daemonSets {
		if _, err := workloads.DaemonSet(name, node); err != nil {
			return fmt.Errorf("DaemonSet %s: %w", name, err)
		}
	}
	if _, err := workloads.CSIDrivers(node); len(s.csiDrivers) > 0 && err != nil {
		return fmt.Errorf("CSINodes: %w", err)
	}
	return nil
}

// untilsOf returns every until that has a say in the node, untested.
func untilsOf(in *planner.Input) (all []*until) {
	find := func(rule *policy.Rule) *until {
		if i := slices.IndexFunc(all, func(u *until) bool { return u.rule == rule }); i >= 0 {
			return all[i]
		}
		u := &until{settings: policy.SettingsOf[settings](rule), rule: rule, relabelled: true}
		u.record, all = planner.Recall[memory](in, rule), append(all, u)
		return u
	}
	for _, found := range in.Rules {
		if found.Enforced && policy.SettingsOf[settings](found.Clause) != nil {
			u := find(found.Clause)
			u.relabelled, u.frozen = false, !found.Applies()
		}
	}
	var stakes []planner.Stake
	for _, d := range in.Demands {
		for _, s := range d.Stakes {
			if s.Once && policy.SettingsOf[settings](s.Rule) != nil {
				stakes = append(stakes, s)
			}
		}
	}
	slices.SortStableFunc(stakes, func(a, b planner.Stake) int { return taint.Compare(a.Mark, b.Mark) })
	for _, s := range stakes {
		u := find(s.Rule)
		u.stakes = append(u.stakes, s)
	}
	return all
}

func (u *until) isOn(marks planner.Marks) bool {
	return slices.ContainsFunc(u.stakes, func(s planner.Stake) bool { return marks.Get(s.Mark).Present })
}

// test finds out whether the wait is over. A part that cannot be read does not hold.
func (u *until) test(in *planner.Input) {
	if !u.isOn(in.Marks) && !in.IsNew && !u.againOnReboot {
		return // There is no taint to take off.
	}
	daemons, errs := make([]policy.Daemon, len(u.daemonSets)), make([]error, len(u.daemonSets))
	for i, name := range u.daemonSets {
		daemons[i], errs[i] = in.Workloads.DaemonSet(name, in.Node)
		if errs[i] != nil {
			daemons[i] = policy.Daemon{}
		}
	}
	u.boot = bootOf(u.record, u.againOnReboot && !u.relabelled, in.Node, daemons, in.Now)
	if len(daemons) > 0 {
		u.record.Memory.Trusted = u.trusted(in)
	}
	for i, d := range daemons {
		if slices.ContainsFunc(d.Ready, u.boot.counts) {
			continue
		}
		if errs[i] != nil {
			u.missing = append(u.missing, "DaemonSet "+u.daemonSets[i])
		} else if isAwaited, because := u.awaited(d, in); isAwaited {
			u.missing = append(u.missing, "DaemonSet "+u.daemonSets[i]+because)
		}
	}
	for _, driver := range u.csiDrivers {
		drivers, err := in.Workloads.CSIDrivers(in.Node)
		if err != nil || !slices.Contains(drivers, driver) {
			u.missing = append(u.missing, "CSI driver "+driver)
		}
	}
	if u.when != nil {
		holds, err := in.Subject.Whens.Holds(u.when)
		if !holds {
			u.missing = append(u.missing, "its until.when")
			u.err = err
		}
	}
	timeIsUp := u.timeout > 0 && !in.Now.Before(u.record.Since.Add(u.timeout))
	u.expired = timeIsUp && u.record.Phase == waiting && !u.boot.isNew
	gaveUp := u.expired && u.removeOnTimeout
	u.over = u.err == nil && (len(u.missing) == 0 || gaveUp)
}

func (u *until) wishFor(s planner.Stake, in *planner.Input) planner.Wish {
	wish := func(verb planner.Verb, event, message string) planner.Wish {
		return planner.Wish{
			Verb: verb, By: u.rule.Clause, Stake: s, Notes: []planner.Note{{Event: event, Message: message}},
		}
	}
	// Another rule may have given the taint before the reboot. If that rule ends, this wait keeps the taint on.
	waitsAfterReboot := u.record.Phase == waiting && u.record.Memory.AfterReboot
	switch rule := u.rule.Clause.String; {
	case u.over && len(u.missing) > 0:
		return wish(planner.TakeOff, "WaitTimedOut", rule()+" gave up waiting for "+strings.Join(u.missing, ", "))
	case u.over:
		return wish(planner.TakeOff, "", "all that "+rule()+" waited for is there")
	case u.boot.isNew && s.Mark.Effect != corev1.TaintEffectNoExecute:
		return wish(planner.GiveOnce, "TaintedAfterReboot", "the node has rebooted, so "+rule()+" waits again")
	case waitsAfterReboot && in.Stored.Get(s.Mark).Present && !in.Edited(s.Mark):
		return planner.Wish{Verb: planner.GiveOnce, By: u.rule.Clause, Stake: s}
	default:
		return planner.Wish{Verb: planner.Leave}
	}
}

// remember adds the record that the ledger is to hold, and the wait if there is one.
func (u *until) remember(in *planner.Input, out *planner.Output) {
	r, isOn := u.record, u.isOn(in.Marks)
	if u.relabelled && !isOn {
		return
	}
	// The record keeps the old boot ID until the node has its taints back, so that a later write still sees the reboot.
	notGivenYet := u.boot.isNew && !isOn && !u.over && len(u.stakes) > 0
	if u.frozen || notGivenYet {
		out.Keep(r)
		return
	}
	if u.boot.isNew {
		r.Phase, r.Memory.AfterReboot = "", true
	}
	if u.againOnReboot {
		r.Memory.BootID = cmp.Or(in.Node.Status.NodeInfo.BootID, r.Memory.BootID)
	}
	if isOn {
		r = r.In(waiting, in.Now)
		r.Memory = u.boot.whileWaiting(r.Memory, in.IsTouch() && u.againOnReboot)
		w := planner.WaitUntil(time.Time{}, "waits for "+cmp.Or(strings.Join(u.missing, ", "), "backfill"))
		w.Overdue, w.Blocked = u.expired && !u.over, u.blocked
		if u.timeout > 0 {
			w.Until = r.Since.Add(u.timeout)
		}
		out.Await(r, w)
		out.LookAgain(doubtEnds(r))
		return
	}
	// A taint that has just come off needs a record even so. Only a ledger can carry the seal that allows its removal.
	if !u.againOnReboot && r.Phase == "" && !u.isOn(in.Stored) {
		return
	}
	r.Memory = memory{BootID: r.Memory.BootID, Pods: r.Memory.Pods}
	// A reboot may be noticed only when the pods are Ready again, so the ledger has to know them
	// as they were before. Backfill keeps that list up to date, and other writes leave it alone.
	switch {
	case !u.againOnReboot:
		r.Memory = memory{}
	case r.Phase != done, in.IsTouch() && !sets.New(r.Memory.Pods...).HasAll(u.boot.ready...):
		r.Memory.Pods = u.boot.ready
	}
	out.Keep(r.In(done, in.Now))
}
