package teams

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/policystore"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Named selects the ConfigMaps that may be teams' policies. They are all that the replicas may read in other namespaces.
var Named = metav1.ListOptions{FieldSelector: "metadata.name=" + names.PolicyConfigMap}

// ReadConfigMap returns nil if the team has none.
func ReadConfigMap(ctx context.Context, cluster kube.Cluster, grant *policy.Team) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	configMap, err := cluster.CoreV1().ConfigMaps(grant.Namespace).Get(ctx, names.PolicyConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", grant.Namespace, names.PolicyConfigMap, err)
	}
	return configMap, nil
}

func filesOf(configMap *corev1.ConfigMap) map[string][]byte {
	return policy.Files(cmp.Or(configMap, &corev1.ConfigMap{}))
}

// Problem says why a team's ConfigMap is not in force, or returns nil if it is. The ConfigMap and the leader's refusal may be nil.
func Problem(whole *policy.Policy, team string, configMap *corev1.ConfigMap, refusal *policystore.Verdict) error {
	files := filesOf(configMap)
	switch hash := policy.Hash(files); {
	case configMap == nil:
		return policystore.ErrMissing
	case hash == whole.For(team).Hash:
		return nil
	case refusal != nil && refusal.Policy == hash && !whole.For(team).Confirms(configMap, hash):
		return refusal
	}
	_, err := policy.ParseTeam(whole.Teams[team], files)
	return cmp.Or(err, policystore.ErrUnjudged)
}

// versionMirror keeps only the versions, since anybody who has a namespace can make such a ConfigMap.
type versionMirror struct {
	keeper *Keeper
	failed func(error)
}

type version struct{ namespace, resourceVersion string }

func (versionMirror) Trim(object runtime.Object) version {
	o := object.(metav1.Object) //nolint:errcheck // The collection is of objects.
	return version{o.GetNamespace(), o.GetResourceVersion()}
}

func (m versionMirror) Health(err error) { m.failed(err) }

func (m versionMirror) Replace(all []version) {
	versions := map[string]string{}
	for _, v := range all {
		versions[v.namespace] = v.resourceVersion
	}
	m.keeper.mu.Lock()
	m.keeper.versions = versions
	m.keeper.mu.Unlock()
	m.keeper.Review()
}

func (m versionMirror) Put(v version) {
	m.change(v, func(all map[string]string) { all[v.namespace] = v.resourceVersion })
}

func (m versionMirror) Delete(v version) {
	m.change(v, func(all map[string]string) { delete(all, v.namespace) })
}

func (m versionMirror) change(v version, edit func(map[string]string)) {
	m.keeper.mu.Lock()
	edit(m.keeper.versions)
	m.keeper.mu.Unlock()
	if team := m.keeper.policy().TeamIn(v.namespace); team != nil {
		m.keeper.queue.Add(team.Name)
	}
}
