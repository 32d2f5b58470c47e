package revisions

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

var (
	// ErrMissing is the problem when there is no policy ConfigMap.
	ErrMissing = errors.New("there is no ConfigMap " + names.PolicyConfigMap)
	// ErrUnjudged is the problem while a ConfigMap holds a valid edit that no replica has accepted or refused.
	ErrUnjudged = errors.New("no replica has checked the edit yet")
)

// Refusal is the problem with an edit that was stored with no webhook to stop it, and needs confirming.
type Refusal struct {
	// Policy is the edit's hash, and Revision the resourceVersion of its ConfigMap.
	Policy   string `json:"policy"`
	Revision uint64 `json:"revision"`
	// Reasons says why it must be confirmed.
	Reasons []string `json:"reasons"`
}

func (v *Refusal) Error() string {
	return "the edit needs confirming: " + strings.Join(v.Reasons, "; ")
}

// examine says why a ConfigMap, which may be nil, is not the current policy.
// With ErrUnjudged it returns the edited one.
func (s state) examine(current *policy.Policy, configMap *corev1.ConfigMap) (edited *policy.Policy, problem error) {
	if configMap == nil {
		return nil, ErrMissing
	}
	files := policy.Files(configMap)
	parse := behavior.Language.Edited
	switch hash := policy.Hash(files); {
	case hash == current.Hash:
		return nil, nil
	case current.WasLost(hash): // It has been in force, whatever the grant and the limits are by now.
		parse = behavior.Language.Earlier
	case s.Refusal != nil && s.Refusal.Policy == hash && s.Refusal.Revision == kube.Revision(configMap):
		return nil, s.Refusal
	}
	edited, err := parse(current, files)
	return edited, cmp.Or(err, ErrUnjudged)
}

// after returns the state once a version of the ConfigMap has been dealt with.
// With no problem, that version is in force.
func (s state) after(current *policy.Policy, configMap *corev1.ConfigMap, problem error, now time.Time) state {
	next, lineage := s, current.Seeing(configMap)
	revision := s.Seen + 1 // A deletion is later than any version that has been seen.
	if configMap != nil {
		revision = kube.Revision(configMap)
	}
	next.Refusal, _ = errors.AsType[*Refusal](problem)
	if problem == nil {
		// Times never go back in a history, whatever this replica's clock says.
		e := Entry{
			Hash: policy.Hash(policy.Files(configMap)),
			Time: times.Latest(now.UTC().Truncate(time.Second), s.latest().Time), Revision: revision,
		}
		next.Policies = pushed(s.Policies, e)
		lineage = current.ReplacedBy(&policy.Policy{Hash: e.Hash}, configMap, now).Lineage
	}
	if len(next.Policies) > 0 {
		next.Spent, next.Tracked = lineage.Spent, true
		next.Paused = current.Team == Main && policy.Paused(configMap, s.Paused)
	}
	// The record is from another cluster, whose numbers mean nothing here.
	if configMap != nil && next.latest().Revision > revision {
		next.Policies = slices.Clone(next.Policies)
		next.Policies[0].Revision = revision
	}
	if revision < s.Seen || !reflect.DeepEqual(next, s) {
		next.Seen = revision
	}
	return next
}
