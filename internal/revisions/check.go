package revisions

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// check deals with a scope's ConfigMap, and stores one record if that changes anything.
// The record's arrival has the scope checked again.
func (k *Keeper) check(ctx context.Context, scope string) error {
	judging, interrupt := context.WithCancel(ctx)
	defer interrupt()
	k.with(scope, func(p *scopeCheck) { p.interrupt = interrupt })
	now := k.store.current.Load()
	h, granted := now.held[scope]
	if !granted {
		return k.forget(ctx, now, scope)
	}
	for current := now.whole.For(scope); ; {
		configMap, isLast, err := k.nextVersion(ctx, current, h.Seen)
		if err != nil || !k.admitEdit(scope, configMap) {
			return err
		}
		next, problem := h.state, error(nil)
		if isNew := configMap != nil && kube.Revision(configMap) > h.Seen; isNew || isLast {
			problem = k.objection(judging, h.state, current, configMap, isLast)
			next = h.after(current, configMap, problem, time.Now())
		}
		if judging.Err() != nil {
			return nil
		}
		k.with(scope, func(p *scopeCheck) {
			p.authors.see(configMap)
			next.Policies = p.authors.signed(next.Policies)
		})
		if !now.isStored(scope) || !reflect.DeepEqual(next, h.state) {
			return k.write(ctx, now, scope, next, configMap)
		}
		if isLast {
			k.conclude(current, problem)
			return k.drop(ctx, now.stored[scope], h.number)
		}
		k.dismiss(scope, configMap)
	}
}

// dismiss takes a version of a ConfigMap out of those that wait their turn.
func (k *Keeper) dismiss(scope string, configMap *corev1.ConfigMap) {
	k.with(scope, func(p *scopeCheck) {
		if len(p.versions) > 0 && p.versions[0] == configMap { // It may have been pushed out meanwhile.
			p.versions = slices.Delete(p.versions, 0, 1)
		}
	})
}

// nextVersion returns the version of a ConfigMap that is to be dealt with, or nil if the ConfigMap is missing.
// It asks the API server unless the watch is known to be no further back than the record.
func (k *Keeper) nextVersion(
	ctx context.Context, current *policy.Policy, seen uint64,
) (configMap *corev1.ConfigMap, isLast bool, err error) {
	k.with(current.Team, func(p *scopeCheck) {
		configMap = append(slices.Clip(p.versions), nil)[0]
		isLast = len(p.versions) <= 1
	})
	watchIsBehind := configMap == nil || kube.Revision(configMap) < seen
	if isLast && watchIsBehind {
		configMap, err = k.store.readConfigMap(ctx, current)
	}
	return configMap, isLast, err
}

// admitEdit puts a team's edit off if it follows too many others.
func (k *Keeper) admitEdit(scope string, configMap *corev1.ConfigMap) (admitted bool) {
	if scope == Main || configMap == nil {
		return true
	}
	k.with(scope, func(p *scopeCheck) {
		admitted = p.counted == kube.Revision(configMap) || p.edits.Allow()
		if admitted {
			p.counted = kube.Revision(configMap)
		} else {
			k.teamQueue.AddAfter(scope, editGap)
		}
	})
	return admitted
}

// objection says why a ConfigMap may not be in force, or returns nil. An edit that another has replaced is not judged.
func (k *Keeper) objection(
	ctx context.Context, s state, current *policy.Policy, configMap *corev1.ConfigMap, isLast bool,
) error {
	edited, problem := s.examine(current, configMap)
	if edited == nil {
		return problem
	}
	if current.Team == Main {
		k.consider(edited)
	}
	if current.Confirms(configMap, edited.Hash) || current.Undoes(edited.Hash, time.Now()) {
		return nil
	}
	if !isLast {
		return problem
	}
	if reasons := k.Judge(ctx, edited, current); len(reasons) > 0 {
		return &Refusal{Policy: edited.Hash, Revision: kube.Revision(configMap), Reasons: reasons}
	}
	return nil
}

func (k *Keeper) consider(candidate *policy.Policy) {
	if k.store.candidate.Swap(candidate) != candidate {
		k.CandidateChanged()
	}
}

// write stores a scope's next record.
func (k *Keeper) write(
	ctx context.Context, now *snapshot, scope string, next state, configMap *corev1.ConfigMap,
) error {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	history, err := k.store.History(ctx, scope)
	if err != nil {
		return err
	}
	if err := k.rejectUndone(ctx, now, scope, history, configMap); err != nil {
		return err
	}
	if configMap != nil {
		files := policy.Files(configMap)
		history.Texts[policy.Hash(files)] = policy.TextOf(files)
	}
	number := now.held[scope].number
	for _, r := range now.stored[scope] {
		number = max(number, r.number)
	}
	object := newObject(scope, number+1, next, history.Texts)
	_, err = k.store.objects().Create(ctx, object, metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) { // Another replica was first.
		return nil
	}
	err = fmt.Errorf("ControllerRevision %s cannot be stored: %w", object.Name, err)
	k.conclude(now.whole.For(scope), err)
	return err
}

// rejectUndone fails if a restore of etcd has undone the record or the ConfigMap that a new record would rest on.
// One cache learns of a restore before the other, and a record that was made from both would bring the lost edit back.
func (k *Keeper) rejectUndone(
	ctx context.Context, now *snapshot, scope string, stored *History, configMap *corev1.ConfigMap,
) error {
	if stored.revision != 0 && stored.revision < now.held[scope].resourceVersion {
		k.store.records.Relist()
		return kube.ErrWentBack
	}
	if scope != Main || configMap == nil { // A team's has just been read.
		return nil
	}
	actual, err := k.store.readConfigMap(ctx, now.whole)
	if actual == nil || kube.Revision(actual) >= kube.Revision(configMap) {
		return err
	}
	k.dismiss(scope, configMap)
	k.store.configMap.Relist()
	return kube.ErrWentBack
}

// conclude tells whether a scope's ConfigMap is in force.
func (k *Keeper) conclude(current *policy.Policy, problem error) {
	scope, missing, isNews := current.Team, errors.Is(problem, ErrMissing), false
	if neverHadOne := current.Hash+current.Lost == ""; scope != Main && missing && neverHadOne {
		problem = nil
	}
	k.with(scope, func(p *scopeCheck) {
		isNews = problem != nil && errorText(problem) != errorText(p.problem)
		p.problem, p.checked = problem, true
	})
	if isNews {
		k.store.Log.Warn("a policy ConfigMap is not in force; the last good policy, if any, is",
			"team", scope, "error", plaintext.Clip(problem.Error(), 2000))
	}
	if scope == Main {
		k.consider(nil)
		metrics.SetBool(metrics.PolicyValid, problem == nil)
		if isNews && !missing {
			metrics.PolicyReloadErrors.Inc()
		}
	} else {
		metrics.SetBool(metrics.TeamPolicyValid.WithLabelValues(scope), problem == nil)
	}
	k.unsaid.Raise()
	k.store.news.Notify()
}

// forget drops all that is stored for a team that has no grant, unless the main policy is not known.
func (k *Keeper) forget(ctx context.Context, now *snapshot, team string) error {
	k.mu.Lock()
	delete(k.scopes, team)
	k.mu.Unlock()
	metrics.TeamPolicyValid.DeleteLabelValues(team)
	if now.whole.ID == "" {
		return nil
	}
	return k.drop(ctx, now.stored[team], math.MaxInt64)
}

// drop deletes the records that have a lower number than the one that is kept.
// It leaves any that cannot be read, which may be a later release's.
func (k *Keeper) drop(ctx context.Context, records []*record, kept int64) error {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	for _, r := range records {
		if r.err != nil {
			k.store.Log.Error("a stored policy cannot be read, and is left as it is", "name", r.name, "error", r.err)
		}
		if r.err != nil || r.number >= kept {
			continue
		}
		err := k.store.objects().Delete(ctx, r.name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
