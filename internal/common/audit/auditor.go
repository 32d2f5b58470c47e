package audit

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
)

// eventDelay lets the API server answer the denied write before it has an Event to store.
const eventDelay = 100 * time.Millisecond

// Auditor sends each record to the log, the metrics and, for what somebody on call should see, an Event.
type Auditor struct {
	log    *Log
	events record.EventRecorder
	// waiting holds the Events that are being delayed. A repeat of one is not sent.
	waiting sync.Map
}

// NewAuditor returns an Auditor that sends Events in the background until ctx ends.
func NewAuditor(ctx context.Context, log *Log, client corev1client.EventsGetter) *Auditor {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.Events("")})
	return &Auditor{log: log, events: broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: names.App})}
}

// Record audits one decision.
func (a *Auditor) Record(r Record) {
	a.log.Record(r)
	if r.DryRun {
		return
	}
	metrics.Decisions.WithLabelValues(string(r.Decision)).Inc()
	switch r.Decision {
	case Denied:
		a.sendEvent(r, corev1.EventTypeWarning, "TaintChangeDenied", "Denied an update by "+r.User+": "+r.Message)
	case Released:
		a.sendEvent(r, corev1.EventTypeNormal, "TaintReleased", "Released by "+r.User+": "+r.Summary())
	case Allowed:
		a.sendEvent(r, corev1.EventTypeNormal, "TaintAdded", "Added by "+r.User+": "+r.Summary())
	case Ended:
		a.sendEvent(r, corev1.EventTypeNormal, "TimeEnded", r.Message)
	}
	for _, note := range r.Notes {
		if note.Event != "" {
			a.sendEvent(r, corev1.EventTypeNormal, note.Event, note.Message)
		}
	}
}

// Warn sends a Warning Event about a node.
func (a *Auditor) Warn(node *corev1.Node, reason, message string) {
	a.sendEvent(Record{Node: node.Name, NodeUID: node.UID}, corev1.EventTypeWarning, reason, message)
}

func (a *Auditor) sendEvent(r Record, kind, reason, message string) {
	key := [...]string{string(r.NodeUID), reason, message}
	if _, repeated := a.waiting.LoadOrStore(key, true); repeated {
		return
	}
	time.AfterFunc(eventDelay, func() {
		a.waiting.Delete(key)
		node := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: r.Node, UID: r.NodeUID}
		a.events.Event(node, kind, reason, plaintext.Clip(plaintext.Line(message), 1000))
	})
}
