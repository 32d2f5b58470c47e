// Package archive keeps two things in the cluster that must outlive the replicas: the
// history of policies, and the journal of denials, policy edits and what became of protected taints.
//
// Each is one ConfigMap that every replica adds to by compare-and-swap.
package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
)

const (
	formatVersion = 1
	// room is what a ConfigMap may hold, less some to spare.
	room = 1<<20 - 16<<10
)

var errDamaged = errors.New("it is damaged")

// configMapStore is where one document is stored.
type configMapStore struct{ configMap, key string }

var (
	historyStore = configMapStore{names.HistoryConfigMap, "history.json.gz"}
	journalStore = configMapStore{names.JournalConfigMap, "journal.json.gz"}
)

// read decodes the stored document, and returns its ConfigMap. Both are empty if there is none yet.
func (s configMapStore) read(ctx context.Context, cluster kube.Cluster, document any) (*corev1.ConfigMap, error) {
	configMap, err := cluster.CoreV1().ConfigMaps(cluster.Namespace).Get(ctx, s.configMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{}, nil
	}
	if err == nil {
		err = decode(configMap.BinaryData[s.key], document)
	}
	if err != nil {
		err = fmt.Errorf("reading ConfigMap %s/%s: %w", cluster.Namespace, s.configMap, err)
	}
	return configMap, err
}

func decode(data []byte, document any) error {
	if len(data) == 0 {
		return nil
	}
	var header struct{ Version int }
	err := kube.Unpack(data, &header)
	if header.Version > formatVersion {
		return fmt.Errorf("it has format version %d, so it needs a newer taintkeeper", header.Version)
	}
	err = cmp.Or(err, kube.Unpack(data, document))
	if err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	return nil
}

// document is a history or a journal.
type document interface {
	// shrink drops what matters least, and reports whether there was anything.
	shrink() bool
}

// update reads a document, and stores it again if change says that it changed anything.
// It tries until no other replica comes between the two.
func update[D any, P interface {
	*D
	document
}](ctx context.Context, k *Keeper, s configMapStore, change func(P, metav1.Object) bool) (written bool, err error) {
	configMaps := k.cluster.CoreV1().ConfigMaps(k.cluster.Namespace)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		d := P(new(D))
		configMap, err := s.read(ctx, k.cluster, d)
		if errors.Is(err, errDamaged) {
			k.log.Error("starting a damaged archive anew", "error", err)
			d, err = new(D), nil
		}
		if err == nil && configMap.Name == "" {
			configMap, err = configMaps.Apply(ctx, applycorev1.ConfigMap(s.configMap, k.cluster.Namespace).WithAnnotations(kube.Unpruned), kube.CreateOptions)
			if err == nil { // Another replica may have been first.
				err = decode(configMap.BinaryData[s.key], d)
			}
		}
		if err != nil || !change(d, configMap) {
			return err
		}
		data, err := fit(d)
		if err != nil {
			return err
		}
		configMap.BinaryData = map[string][]byte{s.key: data}
		_, err = configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
		written = err == nil
		return err
	})
	return written, err
}

func fit(d document) ([]byte, error) {
	for {
		if data, err := kube.Pack(d); err != nil || len(data) <= room || !d.shrink() {
			return data, err
		}
	}
}
