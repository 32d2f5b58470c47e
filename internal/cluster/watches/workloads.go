package watches

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// These name what can fail, beside each DaemonSet's NAMESPACE/NAME.
const (
	KeyCSINodes = "CSINodes"
	KeyDrain    = "drain"
)

// Workloads watches the named DaemonSets and their pods, CSINodes, and the right to evict.
// It implements [policy.Workloads].
type Workloads struct {
	set[string, watch]
	// AsReplica is whether this process is the one that needs the chart's permissions. It must be set before Use.
	AsReplica bool

	cluster kube.Cluster
	// nodeChanged is told of a node whose answers may have changed. An empty name stands for all.
	nodeChanged func(node string)
}

// NewWorkloads returns Workloads whose watches end with ctx.
func NewWorkloads(ctx context.Context, cluster kube.Cluster, changed func(node string)) *Workloads {
	s := &Workloads{cluster: cluster, nodeChanged: changed}
	s.ctx, s.keysOf, s.newWatch = ctx, s.neededBy, s.watchOf
	return s
}

func (s *Workloads) neededBy(p *policy.Policy) []string {
	keys := slices.Clone(p.Needs.DaemonSets)
	if p.Needs.CSINodes {
		keys = append(keys, KeyCSINodes)
	}
	if p.Needs.Drain && s.AsReplica {
		keys = append(keys, KeyDrain)
	}
	return keys
}

func (s *Workloads) watchOf(key string) watch {
	switch key {
	case KeyCSINodes:
		return kube.NewCache(TrimCSINode, kube.CacheOptions[CSINode]{
			Open:    kube.Select(s.cluster.StorageV1().CSINodes(), metav1.ListOptions{}).Open,
			Changed: func(old, now *CSINode) { s.changed(cmp.Or(now, old, &CSINode{}).name) },
		})
	case KeyDrain:
		return &drainRight{workloads: s}
	default:
		return newDaemonWatch(s.cluster, key, s.changed)
	}
}

func (s *Workloads) changed(node string) {
	s.news.Notify()
	s.nodeChanged(node)
}

// explained names the chart value that a refusal comes from.
func (s *Workloads) explained(err error) error {
	if apierrors.IsForbidden(err) && s.AsReplica {
		return errors.New("taintkeeper may not read it; set the chart value rbac.until: true")
	}
	return err
}

// DaemonSet implements [policy.Workloads].
func (s *Workloads) DaemonSet(name string, node *corev1.Node) (policy.Daemon, error) {
	found, err := s.usable(name)
	if w, ok := found.(*daemonWatch); ok && err == nil {
		if set := w.set.Any(); set != nil {
			return set.On(node, w.pods.Group(node.Name)), nil
		}
	}
	return policy.Daemon{}, s.explained(cmp.Or(err, errMissing))
}

// CSIDrivers implements [policy.Workloads].
func (s *Workloads) CSIDrivers(node *corev1.Node) ([]string, error) {
	found, err := s.usable(KeyCSINodes)
	if cache, ok := found.(*kube.Cache[CSINode]); ok && err == nil {
		csiNode, _ := cache.Get(node.Name)
		return csiNode.DriversOn(node), nil
	}
	return nil, s.explained(err)
}

// MayDrain implements [policy.Workloads]. Only a replica knows, so a command assumes so.
func (s *Workloads) MayDrain() (err error) {
	if s.AsReplica {
		_, err = s.usable(KeyDrain)
	}
	return err
}

// FailureTexts is Failures as a replica reports them.
func (s *Workloads) FailureTexts() map[string]string {
	texts := map[string]string{}
	for key, err := range s.Failures() {
		texts[key] = plaintext.Clip(s.explained(err).Error(), 400)
	}
	return texts
}

// CSINode is as much of one as until reads.
type CSINode struct {
	name    string
	created int64
	drivers []string
}

// TrimCSINode reduces a CSINode.
func TrimCSINode(node *storagev1.CSINode) CSINode {
	trimmed := CSINode{name: node.Name, created: node.CreationTimestamp.Unix()}
	for _, driver := range node.Spec.Drivers {
		trimmed.drivers = append(trimmed.drivers, unique.Make(driver.Name).Value())
	}
	return trimmed
}

// DriversOn returns the names of its drivers, unless it was an earlier Node's.
func (c CSINode) DriversOn(node *corev1.Node) []string {
	if c.created < node.CreationTimestamp.Unix() {
		return nil
	}
	return c.drivers
}
