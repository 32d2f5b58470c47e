package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/pods"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// untilStage is until: a new node's taints come off when what they wait for is there, and may come back after a reboot.
var untilStage = stage{verdict: frozenUnlessReadable, wants: untilWants}

// The phases of until.
const (
	// Waiting means that the rule's taints are on the node, and its until does not hold.
	Waiting Phase = "waiting"
	done    Phase = "done"
)

// until is the state of one rule's until on one node.
type until struct {
	rule   *policy.Rule
	record record
	// claims holds the rule's, on taints.
	claims []claim
	frozen bool
	// relabelled is whether it has those claims only because a relabel may not lift protection.
	relabelled bool
	// rebooted is whether the node has booted since the record was made, and is to get the taints again.
	rebooted bool
	// ready holds the awaited pods that are Ready, and stale those that were so before the last reboot.
	ready, stale []string
	// missing describes the parts that do not hold, and err why its when could not be tested.
	missing []string
	err     error
	expired bool
	// over is whether the taints are to come off.
	over bool
}

var errNoWorkloads = errors.New("pods and CSINodes are not available")

func frozenUnlessReadable(in *stageInput, rule *policy.Rule, v policy.Verdict) (policy.Verdict, progress) {
	if v.Applies() {
		v.Unknown = unreadable(in.world.Workloads, rule.Until, in.node.Name)
	}
	return v, progress{}
}

// unreadable returns why an until, which may be nil, cannot be tested.
func unreadable(workloads policy.Workloads, u *policy.Until, node string) error {
	if !u.Watches() {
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

func untilWants(in *stageInput) (p progress) {
	if !in.policy.HasUntil {
		return p
	}
	for _, u := range untilsOf(in) {
		if u.frozen {
			for _, w := range u.rule.Wants {
				p.want(w.Mark, want{verb: leave})
			}
		} else {
			u.test(in)
		}
		for _, c := range u.claims {
			p.want(c.Mark, u.wantOf(c))
		}
		if u.err != nil && u.isOn(in.marks) {
			p.problems = append(p.problems, problemOf(u.rule.Clause, "until.when: "+u.err.Error()))
		}
		u.remember(in, &p)
	}
	return p
}

// untilsOf returns every until that has a say in the node, untested.
func untilsOf(in *stageInput) (all []*until) {
	find := func(rule *policy.Rule) *until {
		i := slices.IndexFunc(all, func(u *until) bool { return u.rule == rule })
		if i < 0 {
			i = len(all)
			all = append(all, &until{
				rule: rule, record: in.recordOf(rule, ".until"), relabelled: true, frozen: unreadable(in.world.Workloads, rule.Until, in.node.Name) != nil,
			})
		}
		return all[i]
	}
	for _, found := range in.rules {
		if found.clause.Until != nil && found.enforced {
			u := find(found.clause)
			u.relabelled, u.frozen = false, !found.Applies()
		}
	}
	for _, m := range sortedMarks(in.demands) {
		for _, c := range in.demands[m].claims {
			if c.rule.Until != nil && c.Once {
				u := find(c.rule)
				u.claims = append(u.claims, c)
			}
		}
	}
	return all
}

func (u *until) isOn(s marks) bool {
	return slices.ContainsFunc(u.claims, func(c claim) bool { return s.get(c.Mark).present })
}

// test finds out whether the wait is over.
func (u *until) test(in *stageInput) {
	spec, bootID := u.rule.Until, in.node.Status.NodeInfo.BootID
	newBoot := bootID != "" && u.record.BootID != "" && bootID != u.record.BootID
	u.rebooted = spec.AgainOnReboot && !u.relabelled && newBoot
	if !u.isOn(in.marks) && !in.ledger.New() && !spec.AgainOnReboot {
		return // There is no taint to take off.
	}
	u.testDaemonSets(in)
	for _, driver := range spec.CSIDrivers {
		drivers, _ := in.world.Workloads.CSIDrivers(in.node.Name) // After an error the rule would be frozen.
		if !slices.Contains(drivers, driver) {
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
	u.expired = timeIsUp && u.record.is(Waiting) && !u.rebooted
	gaveUp := u.expired && spec.RemoveOnTimeout
	u.over = u.err == nil && (len(u.missing) == 0 || gaveUp)
}

func (u *until) testDaemonSets(in *stageInput) {
	names := u.rule.Until.DaemonSets
	daemons := make([]policy.Daemon, len(names))
	for i, name := range names {
		daemons[i], _ = in.world.Workloads.DaemonSet(name, in.node.Name) // After an error the rule would be frozen.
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
		if !isReady && awaited(d, in.node.Name, in.version) {
			u.missing = append(u.missing, "DaemonSet "+names[i])
		}
	}
}

// awaited reports whether the DaemonSet has a pod on the node, or will put one there.
func awaited(d policy.Daemon, name string, s *version) bool {
	// The labels that select a joining node may be yet to come.
	joining := s.ledger.Initializing && taint.Starting(s.visible().taints)
	if joining || d.Placed {
		return true
	}
	lasting := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Merge(s.marks.labels, nil)}}
	for m, demand := range s.demands {
		if v := demand.wanted(s.marks.get(m).text); policy.IsLabel(m) && v.present {
			lasting.Labels[m.Key] = v.text
		}
	}
	// A taint that passes, or is about to go, only delays the pod.
	lasting.Spec.Taints = slices.DeleteFunc(slices.Clone(s.marks.taints), func(t corev1.Taint) bool {
		d, e := s.demands[taint.IDOf(t)], s.ledger.Entries[taint.IDOf(t)]
		going := e.Ours() && !d.keeps(t.Value)
		return going || taint.Passing(t.Key) || d.once() != nil || e.Timer.IsSet()
	})
	return pods.Fits(d.Template, &lasting)
}

func (u *until) wantOf(c claim) want {
	by := u.rule.Clause
	switch {
	case u.over && len(u.missing) > 0:
		return want{verb: takeOff, by: by, notes: []Note{{"WaitTimedOut", fmt.Sprintf("%s gave up waiting for %s", by, strings.Join(u.missing, ", "))}}}
	case u.over:
		return want{verb: takeOff, by: by, notes: []Note{{Message: fmt.Sprintf("all that %s waited for is there", by)}}}
	case u.rebooted && c.Mark.Effect != corev1.TaintEffectNoExecute:
		return want{verb: giveOnce, by: by, claim: c, notes: []Note{{"TaintedAfterReboot", fmt.Sprintf("the node has rebooted, so %s waits again", by)}}}
	default:
		return want{verb: leave}
	}
}

// remember adds the record that the ledger is to hold, and the wait if there is one.
func (u *until) remember(in *stageInput, p *progress) {
	r, spec, now, isOn := u.record, u.rule.Until, in.world.Now, u.isOn(in.marks)
	if u.relabelled && !isOn {
		return
	}
	// The old boot ID stays in the record until the node has got its taints back, so that a later write still sees the reboot.
	notGivenYet := u.rebooted && !isOn && !u.over && len(u.claims) > 0
	if u.frozen || notGivenYet {
		p.keep(r)
		return
	}
	if u.rebooted {
		r.Phase = ""
	}
	if spec.AgainOnReboot {
		r.BootID = cmp.Or(in.node.Status.NodeInfo.BootID, r.BootID)
	}
	switch {
	case isOn:
		r = r.in(Waiting, now)
		r.Pods = u.stale
		w := Wait{For: u.missing, Overdue: u.expired && !u.over, text: "waits for " + cmp.Or(strings.Join(u.missing, ", "), "backfill")}
		if spec.Timeout > 0 {
			w.Ends = r.Since.Add(spec.Timeout)
		}
		p.await(r, w, now)
		return
	// A ledger is also what carries the seal, without which the taint could not come off.
	case !spec.AgainOnReboot && r.Phase == "" && !u.isOn(in.stored):
		return
	case !spec.AgainOnReboot:
		r.Pods, r.BootID = nil, ""
	// A reboot may be noticed only when the pods are Ready again, so the ledger has
	// to know them as they were before. Other writes leave keeping that up to backfill.
	case !r.is(done), in.touch != nil && !sets.New(r.Pods...).HasAll(u.ready...):
		r.Pods = u.ready
	}
	p.keep(r.in(done, now))
}
