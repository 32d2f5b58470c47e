package replicas

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/cluster/watches"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// triesEach leaves about one chance in a billion of missing one of two replicas.
const triesEach = 16

// ErrUnnoticed is the error for a dry run that no webhook acted on.
var ErrUnnoticed = errors.New("a dry run passed with no answer from the webhook")

// View is what the replicas said.
type View struct {
	States []State
	// Err is why a question got no answer. Others may have got one.
	Err error
	// Failures holds the sources that some replica cannot read.
	Failures []SourceFailure
	// Workloads is the same for what until and drain need.
	Workloads map[string]string
}

// Deployment returns the replicas' Deployment, or nil and an error.
func Deployment(ctx context.Context, cluster kube.Cluster) (*appsv1.Deployment, error) {
	deployment, err := cluster.AppsV1().Deployments(cluster.Namespace).Get(ctx, names.App, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return deployment, nil
}

// NotHere is the error for a namespace that has no taintkeeper.
type NotHere struct {
	// Home is the namespace that has it, if that is known.
	Namespace, Home string
}

func (e *NotHere) Error() string {
	if e.Home == "" {
		return "there is no taintkeeper in namespace " + e.Namespace
	}
	return fmt.Sprintf("taintkeeper is installed in namespace %s, not %s", e.Home, e.Namespace)
}

// Missing returns nil unless taintkeeper is known not to be installed in the cluster's namespace.
func Missing(ctx context.Context, cluster kube.Cluster) *NotHere {
	_, noDeployment := Deployment(ctx, cluster)
	if noDeployment == nil {
		return nil
	}
	e := &NotHere{Namespace: cluster.Namespace}
	stored, err := cluster.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx,
		names.App, metav1.GetOptions{})
	if err == nil && len(stored.Webhooks) > 0 && stored.Webhooks[0].ClientConfig.Service != nil {
		e.Home = stored.Webhooks[0].ClientConfig.Service.Namespace
	}
	if e.Home == e.Namespace || e.Home == "" && !apierrors.IsNotFound(noDeployment) {
		return nil
	}
	return e
}

// Ask questions the replicas until as many have answered as are ready. If that
// number is not known, it is 0. A replica closes the connection after its answer,
// so the Service picks anew for the next question.
func Ask(ctx context.Context, cluster kube.Cluster, ready int) View {
	v := View{Workloads: map[string]string{}}
	states := map[string]State{}
	// A call that hangs takes the webhook's whole timeout, so few may fail.
	for tries, failures := triesEach*max(ready, 1), 0; tries > 0 && failures < 2; tries-- {
		if state, err := askOne(ctx, cluster); err != nil {
			v.Err = err
			failures++
		} else {
			states[state.Name] = *state
		}
		if ready > 0 && len(states) >= ready {
			break
		}
	}
	for _, name := range slices.Sorted(maps.Keys(states)) {
		v.States = append(v.States, states[name])
		v.Failures = append(v.Failures, states[name].Sources...)
		maps.Copy(v.Workloads, states[name].Workloads)
	}
	return v
}

// askOne offers an invalid policy, which a replica refuses. Admission comes
// before the check that the name is free.
func askOne(ctx context.Context, cluster kube.Cluster) (*State, error) {
	probe := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap, Annotations: map[string]string{names.Probe: ""}},
		Data:       map[string]string{"probe.yaml": "["},
	}
	_, err := cluster.ConfigMaps().Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	cause, stated := apierrors.StatusCause(err, stateCause)
	switch {
	case err == nil || apierrors.IsAlreadyExists(err):
		return nil, ErrUnnoticed
	case !stated:
		return nil, err
	}
	var state State
	if err := json.Unmarshal([]byte(cause.Message), &state); err != nil {
		return nil, fmt.Errorf("reading a replica's answer: %w", err)
	}
	return &state, nil
}

// Failure returns why some replica cannot read the source, or nil.
func (v View) Failure(source policy.Source) error {
	if i := slices.IndexFunc(v.Failures, func(f SourceFailure) bool { return f.Source == source }); i >= 0 {
		return fmt.Errorf("the replicas cannot read it: %s", v.Failures[i].Error)
	}
	return nil
}

// Limit returns the caller's world without the sources and workloads that a replica cannot use.
func (v View) Limit(world planner.World) planner.World {
	l := limited{v, world}
	world.Sources, world.Workloads = l, l
	return world
}

type limited struct {
	view View
	own  planner.World
}

func (l limited) Naming(source policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	if err := l.view.Failure(source); err != nil {
		return nil, err
	}
	return l.own.Sources.Naming(source, node)
}

func (l limited) failure(key string) error {
	if text, fails := l.view.Workloads[key]; fails {
		return errors.New(text)
	}
	return nil
}

func (l limited) DaemonSet(name string, node *corev1.Node) (policy.Daemon, error) {
	d, err := l.own.Workloads.DaemonSet(name, node)
	return d, cmp.Or(l.failure(name), err)
}

func (l limited) CSIDrivers(node *corev1.Node) ([]string, error) {
	drivers, err := l.own.Workloads.CSIDrivers(node)
	return drivers, cmp.Or(l.failure(watches.KeyCSINodes), err)
}

func (l limited) MayDrain() error { return l.failure(watches.KeyDrain) }
