package store

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// Publish offers the leader's report for the status ConfigMap. An empty one
// leaves the report to whoever leads now.
func (s *Store) Publish(report string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if report != s.report {
		s.report = report
		s.unsaved.Raise()
	}
}

// Report returns the report in the status ConfigMap, or "".
func (s *Store) Report() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status == nil {
		return ""
	}
	return s.status.Data[keyReport]
}

// KeepStatus writes the status ConfigMap until ctx ends. Every replica does, so
// that a policy is saved even while there is no leader.
func (s *Store) KeepStatus(ctx context.Context) {
	failed := kube.LogFailures(s.log, "cannot write the status ConfigMap")
	w := statusWriter{store: s, written: map[string]string{}}
	for limit := time.Hour; s.unsaved.Wait(ctx, limit); {
		limit = time.Hour
		if err := w.write(ctx); err != nil {
			limit = kube.RetryPeriod
			// A conflict means that another replica got there first.
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				failed(err)
			}
		}
		// Reports can change with every node that is touched.
		kube.Sleep(ctx, 200*time.Millisecond)
	}
}

type statusWriter struct {
	store *Store
	// written holds what this replica last had to say under each key. It speaks
	// again only when that changes or the key is lost, so replicas that disagree
	// for a while do not take turns at overwriting each other.
	written map[string]string
}

func (w *statusWriter) write(ctx context.Context) error {
	s := w.store
	s.mu.Lock()
	good, status, heard := s.good, s.status, s.heardPolicy && s.heardStatus
	say := map[string]string{keyError: errorText(s.problem)}
	if s.report != "" {
		say[keyReport] = s.report
	} else {
		delete(w.written, keyReport)
	}
	s.mu.Unlock()
	if !heard {
		return nil
	}

	configMaps := s.cluster.CoreV1().ConfigMaps(s.cluster.Namespace)
	if status == nil {
		var err error
		if status, err = configMaps.Apply(ctx, applycorev1.ConfigMap(names.StatusConfigMap, s.cluster.Namespace), kube.CreateOptions); err != nil {
			return err
		}
	}
	patch := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: status.ResourceVersion}, Data: map[string]string{}}
	for key, text := range say {
		said, spoken := w.written[key]
		if stored, present := status.Data[key]; !present || stored != text && (!spoken || said != text) {
			patch.Data[key] = text
		}
	}
	if _, revision, _ := unpack(status); good != nil && good.revision > revision {
		packed, err := good.pack()
		if err != nil {
			return err
		}
		patch.Data[keyHash], patch.BinaryData = good.policy.Hash(), map[string][]byte{keySaved: packed}
	}
	if len(patch.Data) > 0 {
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		if _, err := configMaps.Patch(ctx, names.StatusConfigMap, types.MergePatchType, body, metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	w.written = say
	return nil
}
