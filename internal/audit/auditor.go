package audit

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/taintkeeper/taintkeeper/internal/metrics"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
)

// eventDelay lets the API server answer the denied write before it has an Event to store.
const eventDelay = 100 * time.Millisecond

// Auditor sends each record to the log, the metrics and, for a denial, an Event.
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
	a.log.Write(r)
	if r.DryRun {
		return
	}
	metrics.Decisions.WithLabelValues(string(r.Decision)).Inc()
	if r.Decision == Denied {
		a.sendEvent(r)
	}
}

func (a *Auditor) sendEvent(r Record) {
	key := [...]string{string(r.NodeUID), r.User, r.Message}
	if _, repeated := a.waiting.LoadOrStore(key, true); repeated {
		return
	}
	time.AfterFunc(eventDelay, func() {
		a.waiting.Delete(key)
		node := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: r.Node, UID: r.NodeUID}
		message := plaintext.Line("Denied an update by " + r.User + ": " + r.Message)
		a.events.Event(node, corev1.EventTypeWarning, "TaintChangeDenied", plaintext.Clip(message, 1000))
	})
}
