package watches

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

const discoveryTimeout = 10 * time.Second

// Objects is the collection that a source names.
type Objects = kube.Collection[*unstructured.UnstructuredList]

// Connector finds a source's objects. It calls outdated if, before ctx ends, it would find others.
type Connector func(ctx context.Context, source policy.Source, outdated func()) (Objects, error)

// SourcesIn returns the Connector for a cluster, and for those that its Secrets lead to.
func SourcesIn(cluster kube.Cluster) Connector {
	return func(ctx context.Context, source policy.Source, outdated func()) (Objects, error) {
		if source.KubeconfigSecret == "" {
			return collection(ctx, cluster.Config, source)
		}
		config, err := remoteConfig(ctx, cluster, source, outdated)
		if err != nil {
			return nil, err
		}
		return collection(ctx, config, source)
	}
}

// collection looks the kind up afresh, since it may be installed at any time.
func collection(ctx context.Context, config *rest.Config, source policy.Source) (dynamic.ResourceInterface, error) {
	version, err := schema.ParseGroupVersion(source.APIVersion)
	if err != nil {
		return nil, err
	}
	finder, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	served, err := finder.ServerResourcesForGroupVersionWithContext(ctx, source.APIVersion)
	if apierrors.IsNotFound(err) {
		served = &metav1.APIResourceList{}
	} else if err != nil {
		return nil, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind != source.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		if !resource.Namespaced && source.Namespace != "" {
			return nil, errors.New("the kind has no namespaces, but the source names one")
		}
		return client.Resource(version.WithResource(resource.Name)).Namespace(source.Namespace), nil
	}
	return nil, fmt.Errorf("the cluster does not serve this kind in %s", source.APIVersion)
}
