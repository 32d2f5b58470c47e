package replicas

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycoordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

const (
	// BeatPeriod is how often some replica probes the webhooks.
	BeatPeriod = 5 * time.Second
	// LongestPause is the longest time with no replica that does not count as an outage in the audit trail.
	LongestPause = 30 * time.Second

	heartbeatKey     = names.Prefix + "heartbeat"
	heartbeatVersion = 1
)

// Heartbeat is what the replicas last found when they probed the webhooks. It is also the stored format.
//
// It has a Lease of its own, since it is written every few seconds, and every ConfigMap of ours is large.
type Heartbeat struct {
	Version int `json:"version"`
	// Began is since when outages have been noted.
	Began time.Time `json:"began"`
	// Probed is when the Probes were made, and Reached when none last failed.
	Probed  time.Time `json:"probed"`
	Reached time.Time `json:"reached"`
	Probes  []Probe   `json:"probes"`
	// Outages holds those that are over.
	Outages []audit.Gap `json:"outages,omitempty"`
}

// OutagesAt returns the outages, and among them any that goes on.
func (h Heartbeat) OutagesAt(now time.Time) []audit.Gap {
	if h.Began.IsZero() || now.Sub(h.Reached) <= LongestPause {
		return h.Outages
	}
	return audit.Join(append(slices.Clip(h.Outages), audit.Gap{From: h.Reached, To: now}), 0)
}

// dueIn goes by the distance from the last probes, so that one replica's fast clock does not stop the others.
func (h Heartbeat) dueIn(now time.Time) time.Duration {
	period := BeatPeriod
	if anyFailed(h.Probes) { // The end of an outage is to show at once.
		period = time.Second
	}
	return period - now.Sub(h.Probed).Abs()
}

// endsOutage reports whether the probes pass, after some that failed or a time with none.
func (h Heartbeat) endsOutage(probes []Probe, now time.Time) bool {
	wasOut := anyFailed(h.Probes) || now.Sub(h.Probed) > 2*BeatPeriod
	return wasOut && !h.Began.IsZero() && !anyFailed(probes)
}

func (h Heartbeat) after(probes []Probe, now time.Time) Heartbeat {
	h.Version, h.Probed, h.Probes = heartbeatVersion, now, probes
	if h.Began.IsZero() {
		h.Began, h.Reached = now, now
	}
	if !anyFailed(probes) {
		h.Outages = h.OutagesAt(now)
		h.Reached = now
	}
	return h
}

// heartbeatIn returns an empty Heartbeat for one that cannot be read, so that it begins anew.
func heartbeatIn(lease *coordinationv1.Lease) (h Heartbeat) {
	if json.Unmarshal([]byte(lease.Annotations[heartbeatKey]), &h) != nil {
		return Heartbeat{}
	}
	return h
}

// ReadHeartbeat returns an empty Heartbeat if no replica has stored one.
func ReadHeartbeat(ctx context.Context, cluster kube.Cluster) (Heartbeat, error) {
	lease, err := cluster.Leases().Get(ctx, names.HeartbeatLease, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Heartbeat{}, nil
	} else if err != nil {
		return Heartbeat{}, fmt.Errorf("reading Lease %s/%s: %w", cluster.Namespace, names.HeartbeatLease, err)
	}
	return heartbeatIn(lease), nil
}

// Beat probes and stores the result, unless another replica has just done so. It calls recovered
// if the probes show the end of an outage, however short. It returns how long to wait before the next call.
func Beat(
	ctx context.Context, cluster kube.Cluster, probe func(context.Context) []Probe, recovered func(),
) (time.Duration, error) {
	leases := cluster.Leases()
	lease, err := leases.Get(ctx, names.HeartbeatLease, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease, err = kube.Ensure(ctx, leases, applycoordinationv1.Lease(names.HeartbeatLease, cluster.Namespace))
	}
	if err != nil {
		return time.Second, err
	}
	h := heartbeatIn(lease)
	if wait := h.dueIn(time.Now()); wait > 0 {
		return wait, nil
	}
	probes := probe(ctx)
	if h.endsOutage(probes, time.Now()) {
		recovered()
	}
	h = h.after(probes, time.Now().UTC())
	text, _ := json.Marshal(h) // Strings and times from the clock cannot fail to encode.
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, heartbeatKey, string(text))
	if _, err := leases.Update(ctx, lease, metav1.UpdateOptions{}); err != nil && !apierrors.IsConflict(err) {
		return time.Second, err
	}
	return h.dueIn(h.Probed), nil
}

// Results of a Probe.
const (
	Reached = "reached"
	Failed  = "failed"
	Skipped = "skipped"
)

// Probe is the outcome of a dry run that only a live webhook answers as expected.
// A webhook that fails open fails silently, so nothing less proves that it works.
type Probe struct {
	Webhook string `json:"webhook"`
	Result  string `json:"result"`
	Detail  string `json:"detail,omitempty"`
	// NoNode is whether it was skipped for want of a node.
	NoNode bool `json:"noNode,omitempty"`
}

// WithNoNode returns the Probe of a webhook that takes a node, in a cluster that has none.
func WithNoNode(webhook string) Probe {
	return Probe{Webhook: webhook, Result: Skipped, Detail: "there is no node to try it on", NoNode: true}
}

func anyFailed(probes []Probe) bool {
	return slices.ContainsFunc(probes, func(p Probe) bool { return p.Result == Failed })
}
