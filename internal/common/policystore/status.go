package policystore

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

// A report changes with every node that is touched, and each write is of the whole ConfigMap. So a long backfill
// writes once a second, which still saves a new policy within the 2 seconds that are promised.
const (
	writeGap   = 200 * time.Millisecond
	lastingGap = time.Second
	writeBurst = 10
)

// Publish offers the leader's report for the status ConfigMap. An empty one
// leaves the report to whoever leads now.
func (s *Store) Publish(report string) {
	if *s.report.Swap(&report) != report {
		s.unsaved.Raise()
	}
}

// Report returns the report in the status ConfigMap, or "".
func (s *Store) Report() string {
	if status := s.current.Load().status; status != nil {
		return status.Data[keyReport]
	}
	return ""
}

// KeepStatus writes the status ConfigMap until ctx ends. Every replica does, so
// that a policy is saved even while there is no leader.
func (s *Store) KeepStatus(ctx context.Context) {
	failed := kube.LogFailures(s.Log, "cannot write the status ConfigMap")
	w := statusWriter{store: s, written: map[string]string{}}
	pace := rate.NewLimiter(rate.Every(lastingGap), writeBurst)
	for limit, backoff := time.Hour, kube.Backoff(); s.unsaved.Wait(ctx, limit); {
		if err := w.write(ctx); err == nil {
			limit, backoff = time.Hour, kube.Backoff()
		} else {
			limit = backoff.Step()
			// A conflict means that another replica got there first.
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				failed(err)
			}
		}
		kube.Sleep(ctx, max(writeGap, pace.Reserve().Delay()))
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
	now := s.current.Load()
	if !now.synced {
		return nil
	}
	say := map[string]string{keyError: errorText(now.problem), keyRefusal: refusalText(now.problem)}
	if errors.Is(now.problem, ErrUnjudged) { // That passes in a moment.
		say[keyError] = ""
	}
	if report := *s.report.Load(); report != "" {
		say[keyReport] = report
	} else {
		delete(w.written, keyReport)
	}

	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	d := now.decision
	configMaps := s.Cluster.CoreV1().ConfigMaps(s.Cluster.Namespace)
	if d.status == nil {
		var err error
		d.status, err = configMaps.Apply(ctx, applycorev1.ConfigMap(names.StatusConfigMap, s.Cluster.Namespace).WithAnnotations(kube.Unpruned), kube.CreateOptions)
		if err != nil {
			return err
		}
	}
	patch := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: d.status.ResourceVersion}, Data: map[string]string{}}
	for key, text := range say {
		said, spoken := w.written[key]
		stored, present := d.status.Data[key]
		saidAlready := spoken && said == text
		hasNews := stored != text && !saidAlready
		if hasNews || !present {
			patch.Data[key] = text
		}
	}
	if d.mustSave(now.confirmed.After(now.savedSeen)) {
		saved, err := d.good.pack(d.status.UID)
		if err != nil {
			return err
		}
		patch.Data[keyHash], patch.BinaryData = d.good.policy.Hash, map[string][]byte{keySaved: saved}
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
