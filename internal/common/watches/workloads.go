package watches

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// These name what can fail, beside each DaemonSet's NAMESPACE/NAME.
const (
	KeyCSINodes = "CSINodes"
	KeyDrain    = "drain"
)

// Workloads watches the named DaemonSets and their pods, CSINodes, and the right to evict. It implements [policy.Workloads].
type Workloads struct {
	set[string, workload]
	// AsReplica is whether this process is the one that needs the chart's permissions. It must be set before Use.
	AsReplica bool

	cluster kube.Cluster
	// nodeChanged is told of a node whose answers may have changed. An empty name stands for all.
	nodeChanged func(node string)
}

// workload is what one key stands for: a DaemonSet, every CSINode, or nothing.
type workload struct {
	daemonSet *DaemonSet
	csiNodes  map[string]CSINode
}

// NewWorkloads returns Workloads whose watches end with ctx.
func NewWorkloads(ctx context.Context, cluster kube.Cluster, changed func(node string)) *Workloads {
	s := &Workloads{cluster: cluster, nodeChanged: changed}
	s.ctx, s.follow = ctx, s.followKey
	s.changed = func(string, error) { changed("") }
	return s
}

// Use starts the watches that the policies need, and stops the others.
func (s *Workloads) Use(policies ...*policy.Policy) {
	var keys []string
	for _, p := range policies {
		keys = append(keys, p.Needs.DaemonSets...)
		if p.Needs.CSINodes {
			keys = append(keys, KeyCSINodes)
		}
		if p.Needs.Drain && s.AsReplica {
			keys = append(keys, KeyDrain)
		}
	}
	s.use(keys)
}

func (s *Workloads) followKey(ctx context.Context, key string, w *watch[workload]) {
	switch key {
	case KeyCSINodes:
		kube.Follow(ctx, s.cluster.StorageV1().CSINodes(), metav1.ListOptions{}, csiMirror{s, w})
	case KeyDrain:
		s.keepCheckingDrain(ctx, w)
	default:
		s.followDaemonSet(ctx, key, w)
	}
}

// explained names the chart value that a refusal comes from.
func (s *Workloads) explained(err error) error {
	if apierrors.IsForbidden(err) && s.AsReplica {
		return errors.New("taintkeeper may not read it; set the chart value rbac.until: true")
	}
	return err
}

// DaemonSet implements [policy.Workloads].
func (s *Workloads) DaemonSet(name string, node *corev1.Node) (d policy.Daemon, err error) {
	err = s.read(name, func(w workload) { d = w.daemonSet.On(node) })
	return d, err
}

// CSIDrivers implements [policy.Workloads].
func (s *Workloads) CSIDrivers(node *corev1.Node) (drivers []string, err error) {
	err = s.read(KeyCSINodes, func(w workload) { drivers = w.csiNodes[node.Name].DriversOn(node) })
	return drivers, err
}

// MayDrain implements [policy.Workloads]. Only a replica knows, so a command assumes so.
func (s *Workloads) MayDrain() error {
	if !s.AsReplica {
		return nil
	}
	return s.read(KeyDrain, func(workload) {})
}

// FailureTexts is Failures as a replica reports them.
func (s *Workloads) FailureTexts() map[string]string {
	texts := map[string]string{}
	for key, err := range s.Failures() {
		texts[key] = plaintext.Clip(err.Error(), 400)
	}
	return texts
}

// Unread reports whether any of the FailureTexts is only that something has not been read yet.
func Unread(failures map[string]string) bool {
	return slices.Contains(slices.Collect(maps.Values(failures)), ErrUnread.Error())
}
