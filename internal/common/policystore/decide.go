package policystore

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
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
	// candidate is the ConfigMap's policy, if that is valid but not in force. verdict is this replica's latest on one.
	candidate *version
	verdict   *Verdict
	// problem is why the policy ConfigMap is not in force, and savedProblem why the saved policy is of no use.
	problem, savedProblem error
}

// decide puts in force the policy ConfigMap if that is valid and safe or confirmed, and otherwise the last good policy.
func decide(previous decision, now stored) decision {
	d := choose(previous, now)
	if d.good != nil {
		d.good = d.good.after(d.good.policy.Seeing(now.policy))
	}
	// The annotation pauses the last good policy too.
	if d.good != nil && now.policy != nil {
		d.good = d.good.with(d.good.Revision, policy.Paused(now.policy, wasPaused(previous, now)))
	}
	return d
}

// wasPaused goes by what this process last saw or, if that is later, by what a replica has saved.
func wasPaused(previous decision, now stored) bool {
	saved, _ := unpack(now.status)
	switch {
	case saved == nil:
		return previous.good != nil && previous.good.paused
	case previous.good == nil, saved.origin == savedHere && saved.revision > previous.good.Revision:
		return saved.paused
	default:
		return previous.good.paused
	}
}

func choose(previous decision, now stored) decision {
	d := decision{stored: now, good: previous.good, verdict: previous.verdict}
	var files map[string][]byte
	if now.policy != nil {
		files = policy.Files(now.policy)
	}
	isInForce := func() bool { return now.policy != nil && d.good.holds(files) }
	if !isInForce() {
		d.good, d.savedProblem = lastGood(previous, now)
	}
	switch {
	case now.policy == nil:
		d.problem = ErrMissing
	case isInForce():
		d.good = d.good.with(revisionOf(now.policy), d.good.paused)
	default:
		d.candidate, d.problem = parseOnce(previous, files, revisionOf(now.policy))
		if d.problem == nil {
			d.problem = d.objection(d.candidate)
		}
		if d.problem == nil {
			d.good = d.candidate.after(d.inForce().ReplacedBy(d.candidate.parsed, now.policy, time.Now().UTC()).Lineage)
			d.candidate = nil
		}
	}
	return d
}

// parseOnce parses a ConfigMap once, however often the status changes.
func parseOnce(previous decision, files map[string][]byte, revision uint64) (*version, error) {
	if previous.candidate.holds(files) {
		return previous.candidate.with(revision, false), nil
	}
	if _, invalid := errors.AsType[yamldoc.Errors](previous.problem); invalid && revisionOf(previous.policy) == revision {
		return nil, previous.problem
	}
	return newVersion(policy.Parse, files, revision)
}

// lastGood returns the policy that this process last had in force or, if that is later, the one that a replica has saved.
func lastGood(previous decision, now stored) (*version, error) {
	saved, err := unpack(now.status)
	if saved == nil {
		return previous.good, err
	}
	// What this process remembers may be from a history that a restore has taken away.
	nothingRemembered := previous.good == nil || previous.wentBackTo(now)
	if !nothingRemembered && !saved.laterThan(previous.good) {
		return previous.good, nil
	}
	v := previous.good
	if previous.candidate.holds(saved.files) {
		v = previous.candidate
	} else if !v.holds(saved.files) {
		v, err = newVersion(policy.ParseAccepted, saved.files, saved.revision)
		if err != nil {
			return previous.good, err
		}
	}
	if v == previous.good && v.Revision == saved.revision { // This process has seen later versions of the ConfigMap.
		saved.lineage = v.parsed.Lineage
	}
	return v.after(saved.lineage).with(saved.revision, saved.paused), nil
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
