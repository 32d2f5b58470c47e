package kube

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// Cluster is a connection to the cluster that taintkeeper is installed in.
type Cluster struct {
	kubernetes.Interface
	Config *rest.Config
	// Namespace is taintkeeper's own.
	Namespace string
}

// Connect leaves throttling to the API server's priority and fairness.
func Connect(config *rest.Config, namespace string) (Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.UserAgent, config.WarningHandler = -1, names.App, rest.NoWarnings{}
	binary := rest.CopyConfig(config)
	binary.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(binary)
	return Cluster{Interface: client, Config: config, Namespace: namespace}, err
}

// Revision returns an object's resourceVersion as a number, or 0 if it is none.
func Revision(object metav1.Object) uint64 {
	revision, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	return revision
}

// CreateOptions makes an apply with no fields create an empty object, or leave
// an existing one alone. Unlike a create, RBAC can limit that to one name.
var CreateOptions = metav1.ApplyOptions{FieldManager: names.App + "-create"}

// Signal wakes one goroutine. Signals that it has not yet taken become one.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns when the signal is raised or limit has passed, and reports
// whether ctx still runs. A nil Signal makes it a sleep.
func (s Signal) Wait(ctx context.Context, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-s:
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// LogFailures returns a function that logs an error at most twice a minute,
// for things that are retried every second.
func LogFailures(log *slog.Logger, message string) func(error) {
	var mu sync.Mutex
	var last time.Time
	return func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(last) > 30*time.Second {
			last = time.Now()
			log.Error(message, "error", err)
		}
	}
}
