package policystore

import (
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/policyfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

// ErrMissing is the problem when there is no policy ConfigMap.
var ErrMissing = errors.New("there is no ConfigMap " + names.PolicyConfigMap)

// stored is the two ConfigMaps as they were last read. One that does not exist is nil.
type stored struct{ policy, status *corev1.ConfigMap }

// revisionOf is 0 for a ConfigMap that does not exist.
func revisionOf(configMap *corev1.ConfigMap) uint64 {
	if configMap == nil {
		return 0
	}
	return kube.Revision(configMap)
}

// wentBack reports whether an object has a lower resourceVersion than it had, as after a restore of etcd.
func wentBack(was, is uint64) bool { return is != 0 && is < was }

func (s stored) wentBackTo(now stored) bool {
	return wentBack(revisionOf(s.policy), revisionOf(now.policy)) || wentBack(revisionOf(s.status), revisionOf(now.status))
}

// decision is which policy is in force, and why.
type decision struct {
	stored
	// good is nil if there has never been a valid policy.
	good *version
	// problem is why the policy ConfigMap is not in force, and savedProblem why the saved policy is of no use.
	problem, savedProblem error
}

// decide puts in force the policy ConfigMap if that is valid, and otherwise the last good policy.
func decide(previous decision, now stored) decision {
	d := choose(previous, now)
	// The annotation pauses the last good policy too.
	if d.good != nil && now.policy != nil {
		d.good = d.good.with(d.good.Revision, policyfiles.Paused(now.policy))
	}
	return d
}

func choose(previous decision, now stored) decision {
	d := decision{stored: now, good: previous.good, problem: ErrMissing}
	if now.policy != nil {
		// A ConfigMap is parsed once, however often the status changes.
		if previous.problem != nil && revisionOf(previous.policy) == revisionOf(now.policy) {
			d.problem = previous.problem
		} else {
			d.good, d.problem = d.good.replaced(policy.Files(now.policy), revisionOf(now.policy))
		}
	}
	if d.problem == nil {
		return d
	}
	saved, err := unpack(now.status)
	if saved == nil {
		d.savedProblem = err
		return d
	}
	// What this process remembers may be from a history that a restore has taken away.
	nothingRemembered := d.good == nil || previous.wentBackTo(now)
	if nothingRemembered || saved.laterThan(d.good) {
		d.good, d.savedProblem = d.good.replaced(saved.files, saved.revision)
		if d.savedProblem == nil {
			d.good = d.good.with(saved.revision, saved.paused)
		}
	}
	return d
}

// mustSave reports whether the status lacks the policy in force. confirmed is whether
// the API server has agreed with this decision since the saved policy last changed.
func (d decision) mustSave(confirmed bool) bool {
	if d.good == nil {
		return false
	}
	saved, _ := unpack(d.status)
	switch {
	case saved == nil || saved.origin == savedElsewhere || saved.revision < d.good.Revision:
		return true
	case saved.revision == d.good.Revision && d.good.holds(saved.files) && saved.paused == d.good.paused:
		return false
	default:
		// It claims to be later. Either this replica is behind, or that policy is from another history.
		return confirmed
	}
}

func (d decision) inForce() *policy.Policy {
	if d.good == nil {
		return none
	}
	return d.good.policy
}

var none = policy.None()
