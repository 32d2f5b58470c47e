// Package edit makes the commands' writes: to the policy ConfigMap for apply, rollback, pause
// and resume, and to nodes for taint, release and cleanup.
package edit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Proposal is a new version of the policy ConfigMap, made from the one that is stored.
type Proposal struct {
	Policy *policy.Policy
	// Keys says of each key that changes whether it is added, changed or dropped.
	Keys []string
	// Manager names another tool that will undo the edit, if one manages the ConfigMap.
	Manager string

	configMap *corev1.ConfigMap
	// inForce is whether the policy is that already.
	inForce      bool
	confirmation string
}

// Propose sets the keys, and drops those others for which drop is true. The state must have read the policy.
func Propose(s *state.State, keys *userfiles.Keys, drop func(key string) bool) (*Proposal, error) {
	if keys.Repeated != nil {
		return nil, keys.Repeated
	}
	if team := s.Policy().TeamIn(keys.Elsewhere); team != nil {
		return nil, fmt.Errorf("the manifest is for the namespace of team %q; pass --team %[1]s", team.Name)
	}
	empty := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap, Namespace: s.Home()}}
	configMap := cmp.Or(s.Subject.ConfigMap, empty).DeepCopy()
	stored := policy.Text{Data: configMap.Data, BinaryData: configMap.BinaryData}.Files()
	if s.Subject.ConfigMap == nil {
		stored = s.Policies.Files(s.Subject.Scope) // Its other keys are still in force, and must not be lost.
	}
	next := map[string][]byte{}
	maps.Copy(next, stored)
	maps.DeleteFunc(next, func(key string, _ []byte) bool { return drop(key) })
	maps.Copy(next, keys.Files)
	text := policy.TextOf(next)
	configMap.Data, configMap.BinaryData = text.Data, text.BinaryData

	p, err := keys.Parse(s.Policy(), policy.Files(configMap))
	if err != nil {
		return nil, err
	}
	if s.Policies.Paused() {
		p = p.Pause()
	}
	delete(configMap.Annotations, names.Confirm)
	return &Proposal{
		Policy: p, Keys: describe(stored, next), Manager: managerOf(configMap),
		configMap: configMap, inForce: p.Hash == s.Policy().Hash,
		confirmation: s.Policy().Seeing(s.Subject.ConfigMap).Confirmation(p.Hash),
	}, nil
}

func describe(before, after map[string][]byte) (lines []string) {
	for _, key := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		was, had := before[key]
		switch is, has := after[key]; {
		case !had:
			lines = append(lines, "key "+key+" is added")
		case !has:
			lines = append(lines, "key "+key+" is dropped")
		case !bytes.Equal(was, is):
			lines = append(lines, "key "+key+" is changed")
		}
	}
	return lines
}

func managerOf(configMap *corev1.ConfigMap) string {
	switch {
	case configMap.Annotations["argocd.argoproj.io/tracking-id"] != "":
		return "Argo CD"
	case configMap.Labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return "Flux"
	case configMap.Annotations["meta.helm.sh/release-name"] != "":
		return "Helm"
	default:
		return ""
	}
}

// Writes reports whether there is anything to store.
func (p *Proposal) Writes() bool {
	return len(p.Keys) > 0 || p.configMap.ResourceVersion == "" || !p.inForce
}

// Confirm adds the annotation that lets a risky edit through.
func (p *Proposal) Confirm() {
	metav1.SetMetaDataAnnotation(&p.configMap.ObjectMeta, names.Confirm, p.confirmation)
}

// Store writes the ConfigMap, unless it has changed since it was read.
func (p *Proposal) Store(ctx context.Context, cluster kube.Cluster) (err error) {
	configMaps := cluster.CoreV1().ConfigMaps(p.configMap.Namespace)
	if p.configMap.ResourceVersion == "" {
		_, err = configMaps.Create(ctx, p.configMap, metav1.CreateOptions{FieldManager: names.App})
	} else {
		_, err = configMaps.Update(ctx, p.configMap, metav1.UpdateOptions{FieldManager: names.App})
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return errors.New("somebody changed the policy ConfigMap after this plan was made, " +
			"so nothing was written; run the command again")
	} else if err != nil {
		return err
	}
	if err := disown(ctx, configMaps); err != nil {
		return fmt.Errorf("the edit is stored, but the ConfigMap's other manager may now need --force-conflicts: %w",
			err)
	}
	return nil
}

// disown gives up the fields that a write has made ours, if another tool keeps the ConfigMap by
// server-side apply, as Helm 4 does. That tool's next apply would otherwise fail on a conflict.
func disown(ctx context.Context, configMaps corev1client.ConfigMapInterface) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, err := configMaps.Get(ctx, names.PolicyConfigMap, metav1.GetOptions{})
		applies := func(e metav1.ManagedFieldsEntry) bool { return e.Operation == metav1.ManagedFieldsOperationApply }
		if err != nil || !slices.ContainsFunc(stored.ManagedFields, applies) {
			return err
		}
		stored.ManagedFields = slices.DeleteFunc(stored.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
			return e.Manager == names.App
		})
		_, err = configMaps.Update(ctx, stored, metav1.UpdateOptions{FieldManager: names.App})
		return err
	})
}

// ClearResumed takes away the annotation that has ended a pause, once the replicas have saved that it is over.
// A copy of the ConfigMap that still had it would end the next pause.
func ClearResumed(ctx context.Context, s *state.State) error {
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		err := s.Policies.Load(ctx)
		return err == nil && !s.Policies.StaysPaused(), err
	})
	if err == nil {
		path := "/metadata/annotations/" + strings.ReplaceAll(names.Paused, "/", "~1")
		patch := fmt.Appendf(nil, `[{"op":"test","path":%q,"value":"false"},{"op":"remove","path":%[1]q}]`, path)
		_, err = s.Cluster.ConfigMaps().Patch(ctx, names.PolicyConfigMap,
			types.JSONPatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("the annotation %s is still on the ConfigMap: %w", names.Paused, err)
	}
	return nil
}

// SetPaused sets the annotation that pauses the policy or ends a pause, and touches nothing else.
func SetPaused(ctx context.Context, cluster kube.Cluster, paused bool) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%t"}}}`, names.Paused, paused)
	_, err := cluster.ConfigMaps().Patch(ctx, names.PolicyConfigMap, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%w; if a policy is still in force, \"taintkeeper rollback\" brings its ConfigMap back", err)
	}
	return err
}
