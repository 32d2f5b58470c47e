package planner

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// until is how a rule with that field stands on a node.
type until struct {
	rule   *policy.Rule
	record record
	// taints holds those that the rule has a say in.
	taints []mark
	// relabelled is whether it has that say only because a relabel may not lift protection.
	frozen, relabelled bool
	// rebooted is whether the node has booted since the record was made, and is to get the taints again.
	rebooted bool
	// ready holds the awaited pods that are Ready, and stale those that were so before the last reboot.
	ready, stale []string
	// missing describes the parts that do not hold, and err why its when could not be tested.
	missing []string
	err     error
	expired bool
	// untested is whether nothing was tested, because there is no taint to take off.
	untested bool
}

// over reports whether the taints are to come off.
func (u until) over() bool {
	timedOut := u.expired && u.rule.Until.RemoveOnTimeout
	ready := len(u.missing) == 0
	return !u.frozen && !u.untested && u.err == nil && (ready || timedOut)
}

// untilsOf evaluates every until that has a say in the node, in policy order.
func untilsOf(r request, ev evaluation, node *corev1.Node, s state) (all []until) {
	add := func(rule *policy.Rule, isFrozen, isRelabelled bool) int {
		i := slices.IndexFunc(all, func(u until) bool { return u.rule.Order == rule.Order })
		if i < 0 {
			i, all = len(all), append(all, until{rule: rule, record: recordOf(r, rule, topicUntil, s.ledger), frozen: isFrozen, relabelled: isRelabelled})
		}
		return i
	}
	for _, found := range ev.rules {
		if found.clause.Until != nil && r.enforces(&found.clause.Header) {
			add(found.clause, !found.Applies(), false)
		}
	}
	for _, m := range sortedMarks(ev.demands) {
		for _, c := range ev.demands[m].claims {
			if c.rule.Until != nil && c.Once {
				i := add(c.rule, unreadable(r.world.Workloads, c.rule, node.Name) != nil, true)
				all[i].taints = append(all[i].taints, m)
			}
		}
	}
	for i, u := range all {
		if !u.frozen {
			all[i] = u.tested(r, ev, node, s)
		}
	}
	return all
}

func (u until) tested(r request, ev evaluation, node *corev1.Node, s state) until {
	want, bootID := u.rule.Until, node.Status.NodeInfo.BootID
	u.rebooted = want.AgainOnReboot && !u.relabelled && bootID != "" && u.record.BootID != "" && bootID != u.record.BootID
	if !u.isOn(s.marks) && !s.ledger.New() && !want.AgainOnReboot {
		u.untested = true
		return u
	}
	daemons := make([]policy.Daemon, len(want.DaemonSets))
	for i, name := range want.DaemonSets {
		daemons[i], _ = r.world.Workloads.DaemonSet(name, node.Name) // The rule would be frozen.
		u.ready = append(u.ready, daemons[i].Ready...)
	}
	slices.Sort(u.ready)
	// No clock is compared. A pod is Ready anew when it is no longer as it was before the reboot.
	switch {
	case u.rebooted && u.record.is(Waiting):
		u.stale = u.ready
	case u.rebooted || u.record.is(Waiting):
		u.stale = u.record.Pods
	}
	for i, d := range daemons {
		isReady := slices.ContainsFunc(d.Ready, func(pod string) bool { return !slices.Contains(u.stale, pod) })
		if !isReady && awaited(d, ev, node, s) {
			u.missing = append(u.missing, "DaemonSet "+want.DaemonSets[i])
		}
	}
	for _, driver := range want.CSIDrivers {
		if drivers, _ := r.world.Workloads.CSIDrivers(node.Name); !slices.Contains(drivers, driver) {
			u.missing = append(u.missing, "CSI driver "+driver)
		}
	}
	if want.When != nil {
		var holds bool
		if holds, u.err = ev.subject.Whens.Holds(want.When); !holds {
			u.missing = append(u.missing, "its until.when")
		}
	}
	u.expired = want.Timeout > 0 && u.record.is(Waiting) && !u.rebooted && !r.world.Now.Before(u.record.Since.Add(want.Timeout))
	return u
}

func (u until) isOn(s marks) bool {
	return slices.ContainsFunc(u.taints, func(m mark) bool { return s.get(m).present })
}

// awaited reports whether the DaemonSet has a pod on the node, or will put one there.
func awaited(d policy.Daemon, ev evaluation, node *corev1.Node, s state) bool {
	// The labels that select a joining node may be yet to come.
	if joining := s.ledger.Initializing && taint.Starting(s.visible().taints); joining || d.Placed {
		return true
	}
	lasting := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: labels.Merge(s.marks.labels, nil)}}
	for m, demand := range ev.demands {
		if v := demand.wanted(s.marks.get(m).text); policy.IsLabel(m) && v.present {
			lasting.Labels[m.Key] = v.text
		}
	}
	// A taint that passes, or is about to go, only delays the pod.
	lasting.Spec.Taints = slices.DeleteFunc(slices.Clone(s.marks.taints), func(t corev1.Taint) bool {
		d, e := ev.demands[taint.IDOf(t)], s.ledger.Entries[taint.IDOf(t)]
		going := e.Ours() && !d.keeps(t.Value)
		return going || taint.Passing(t.Key) || d.once() != nil || e.Timer.IsSet()
	})
	return pods.Fits(d.Template, &lasting)
}

// untilFor reports whether every until that has a say in a taint is over, and whether one is to give it again.
func (ev evaluation) untilFor(m mark) (over bool, again *policy.Rule) {
	waits := false
	for _, u := range ev.untils {
		if !slices.Contains(u.taints, m) {
			continue
		}
		over, waits = true, waits || !u.over()
		if u.rebooted && !u.over() && m.Effect != corev1.TaintEffectNoExecute {
			again = u.rule
		}
	}
	return over && !waits, again
}

// next returns the record that the ledger is to hold after the write, and the wait if there is one.
func (u until) next(o outcome) (record, *Wait) {
	r, want, now, isOn := u.record, u.rule.Until, o.world.Now, u.isOn(o.next.marks)
	if u.relabelled && !isOn {
		return r.ended(), nil
	}
	// The old boot ID stays in the record until the node has got its taints back, so that a later write still sees the reboot.
	if notGivenYet := u.rebooted && !isOn && !u.over() && len(u.taints) > 0; u.frozen || notGivenYet {
		return r, nil
	}
	if u.rebooted {
		r.Phase = ""
	}
	if want.AgainOnReboot {
		r.BootID = cmp.Or(o.write.New.Status.NodeInfo.BootID, r.BootID)
	}
	switch {
	case isOn:
		r = r.in(Waiting, now)
		r.Pods = u.stale
		w := &Wait{For: u.missing, Overdue: u.expired && !u.over()}
		if want.Timeout > 0 {
			w.Ends = r.Since.Add(want.Timeout)
		}
		return r, w
	// A ledger is also what carries the seal, without which the taint could not come off.
	case !want.AgainOnReboot && r.Phase == "" && !u.isOn(o.stored.marks):
		return r, nil
	case !want.AgainOnReboot:
		r.Pods, r.BootID = nil, ""
	// A reboot may be noticed only when the pods are Ready again, so the ledger has
	// to know them as they were before. Other writes leave keeping that up to backfill.
	case !r.is(done), o.touch != nil && !sets.New(r.Pods...).HasAll(u.ready...):
		r.Pods = u.ready
	}
	return r.in(done, now), nil
}
