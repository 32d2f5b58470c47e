package watches

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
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

// secretPeriod is how often a kubeconfig Secret is read again. Polling needs
// only get, where a watch would need list.
const secretPeriod = 5 * time.Second

var errNoKubeconfig = errors.New(
	`it holds no kubeconfig under "value", "kubeconfig", "config" or the key that the source names`)

// remoteConfig reads the source's kubeconfig, and calls replaced if that changes before ctx ends.
func remoteConfig(
	ctx context.Context, cluster kube.Cluster, source policy.Source, replaced func(),
) (*rest.Config, error) {
	text, err := readKubeconfig(ctx, cluster, source)
	var config *rest.Config
	if err == nil {
		config, err = embeddedOnly(text)
	}
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("the chart value rbac.kubeconfigSecrets must name it: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfigSecret %s: %w", source.KubeconfigSecret, err)
	}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		now, err := readKubeconfig(ctx, cluster, source)
		changed := err == nil && !bytes.Equal(now, text)
		gone := apierrors.IsNotFound(err) || errors.Is(err, errNoKubeconfig)
		if changed || gone {
			replaced()
		}
	}, secretPeriod)
	return config, nil
}

func readKubeconfig(ctx context.Context, cluster kube.Cluster, source policy.Source) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	secret, err := cluster.Secrets().Get(ctx, source.KubeconfigSecret, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	keys := []string{"value", "kubeconfig", "config"}
	if source.KubeconfigKey != "" {
		keys = []string{source.KubeconfigKey}
	} else if len(secret.Data) == 1 {
		keys = slices.Collect(maps.Keys(secret.Data))
	}
	for _, key := range keys {
		if text, ok := secret.Data[key]; ok {
			return text, nil
		}
	}
	return nil, errNoKubeconfig
}

// embeddedOnly refuses a kubeconfig that would run a program or read a file.
// Either would let whoever writes the Secret act with this pod's own credentials.
func embeddedOnly(text []byte) (*rest.Config, error) {
	loaded, err := clientcmd.Load(text)
	if err != nil {
		// The parser's message may quote the Secret.
		return nil, errors.New("it does not hold a valid kubeconfig")
	}
	for name, user := range loaded.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil {
			return nil, fmt.Errorf("user %q uses an exec or auth-provider plugin; embed a token or a certificate", name)
		}
		if user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "" {
			return nil, fmt.Errorf("user %q names a file; embed the credentials", name)
		}
	}
	for name, cluster := range loaded.Clusters {
		if cluster.CertificateAuthority != "" {
			return nil, fmt.Errorf("cluster %q names a file; embed certificate-authority-data", name)
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*loaded, "", &clientcmd.ConfigOverrides{}, nil).
		ClientConfig()
	if err != nil {
		return nil, err
	}
	// At client-go's default rate a large list would take many seconds, and the replica could not taint meanwhile.
	config.QPS, config.UserAgent, config.WarningHandler = -1, names.App, rest.NoWarnings{}
	return config, nil
}
