package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

const (
	formatVersion = 1
	key           = "journal.json.gz"
	// room is what a ConfigMap may hold, less some to spare.
	room = 1<<20 - 16<<10
)

var errDamaged = errors.New("it is damaged")

// Read returns nil if the cluster has no journal.
func Read(ctx context.Context, cluster kube.Cluster) (j *Journal, err error) {
	configMap, err := cluster.ConfigMaps().Get(ctx, names.JournalConfigMap, metav1.GetOptions{})
	if err == nil {
		j, err = decode(configMap.BinaryData[key])
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", cluster.Namespace, names.JournalConfigMap, err)
	}
	return j, nil
}

func decode(data []byte) (*Journal, error) {
	var j Journal
	if len(data) == 0 {
		return &j, nil
	}
	err := kube.Unpack(data, &j)
	if j.Version > formatVersion {
		return nil, fmt.Errorf("it has format version %d, so it needs a newer taintkeeper", j.Version)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return &j, nil
}

// store adds a batch to the stored journal, and reports whether that took a write.
// It tries until no other replica comes between.
func (k *Writer) store(ctx context.Context, name string, b Batch) (written bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	configMaps := k.cluster.ConfigMaps()
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		configMap, err := configMaps.Get(ctx, names.JournalConfigMap, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			configMap, err = kube.Ensure(ctx, configMaps,
				applycorev1.ConfigMap(names.JournalConfigMap, k.cluster.Namespace))
		}
		if err != nil {
			return err
		}
		j, err := decode(configMap.BinaryData[key])
		if errors.Is(err, errDamaged) {
			k.log.Error("starting a damaged journal anew", "error", err)
			j, err = &Journal{}, nil
		}
		if err != nil || !j.add(name, b, time.Now()) {
			return err
		}
		data, err := j.fit()
		if err != nil {
			return err
		}
		configMap.BinaryData = map[string][]byte{key: data}
		_, err = configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
		written = err == nil
		return err
	})
	return written, err
}

func (j *Journal) fit() ([]byte, error) {
	for {
		if data, err := kube.Pack(j); err != nil || len(data) <= room || !j.shrink() {
			return data, err
		}
	}
}
