// Package kube holds the plumbing for the API server.
package kube

import (
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/time/rate"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// Cluster is a connection to the cluster that taintkeeper is installed in.
type Cluster struct {
	kubernetes.Interface
	Config *rest.Config
	// Namespace is taintkeeper's own.
	Namespace string
	// Name says which cluster this is, for people. Only a command has it.
	Name string
}

// Connect leaves throttling to the API server's priority and fairness.
func Connect(config *rest.Config, namespace string) (Cluster, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next} })
	return connect(config, namespace, rest.NoWarnings{})
}

// The resources of which only the metadata is read somewhere.
var (
	Nodes               = corev1.SchemeGroupVersion.WithResource("nodes")
	ConfigMaps          = corev1.SchemeGroupVersion.WithResource("configmaps")
	ControllerRevisions = appsv1.SchemeGroupVersion.WithResource("controllerrevisions")
)

// MetadataOf returns a client that reads only the metadata of a resource's objects.
func (c Cluster) MetadataOf(resource schema.GroupVersionResource) metadata.Getter {
	return metadata.NewForConfigOrDie(c.Config).Resource(resource) // Connect has made a client from the same config.
}

// WithWarnings returns a connection that passes on the API server's warnings.
func (c Cluster) WithWarnings(show func(string)) (Cluster, error) {
	return connect(c.Config, c.Namespace, warner(show))
}

type warner func(string)

func (w warner) HandleWarningHeader(_ int, _, text string) { w(text) }

func connect(config *rest.Config, namespace string, warnings rest.WarningHandler) (Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.UserAgent, config.WarningHandler = -1, names.App, warnings
	binary := rest.CopyConfig(config)
	binary.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(binary)
	return Cluster{Interface: client, Config: config, Namespace: namespace}, err
}

// Revision returns an object's resourceVersion as a number, or 0 if it is none.
func Revision(object metav1.Object) uint64 { return number(object.GetResourceVersion()) }

func number(resourceVersion string) uint64 {
	n, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return n
}

// LogFailures returns a function that logs an error at most twice a minute,
// for things that are retried every few seconds.
func LogFailures(log *slog.Logger, message string) func(error) {
	limiter := rate.NewLimiter(rate.Every(30*time.Second), 1)
	return func(err error) {
		if err != nil && limiter.Allow() {
			log.Error(message, "error", err)
		}
	}
}
