package edit

import (
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/policy"
)

// LeftBySync returns the keys that stay in a ConfigMap, which may be nil, when a manifest that lacks them is applied.
// Applying removes only the keys that were applied before. A ConfigMap that never was is taken to be replaced whole.
func LeftBySync(configMap *corev1.ConfigMap) map[string][]byte {
	if configMap == nil {
		return nil
	}
	// A client-side apply lists the keys in an annotation, and a server-side one in the managed fields.
	var records [][]byte
	if last := configMap.Annotations[corev1.LastAppliedConfigAnnotation]; last != "" {
		records = append(records, []byte(last))
	}
	for _, e := range configMap.ManagedFields {
		if e.Operation == metav1.ManagedFieldsOperationApply && e.FieldsV1 != nil {
			records = append(records, e.FieldsV1.GetRawBytes())
		}
	}
	applied := sets.New[string]()
	for _, record := range records {
		var fields map[string]any
		_ = json.Unmarshal(record, &fields) // One that is damaged lists nothing.
		for _, field := range []string{"data", "binaryData", "f:data", "f:binaryData"} {
			keys, _ := fields[field].(map[string]any)
			applied = applied.Union(sets.KeySet(keys))
		}
	}
	left := policy.Files(configMap)
	maps.DeleteFunc(left, func(key string, _ []byte) bool {
		return applied.Len() == 0 || applied.HasAny(key, "f:"+key)
	})
	return left
}
