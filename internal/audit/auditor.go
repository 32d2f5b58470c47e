package audit

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/lru"

	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// eventDelay lets the API server answer the denied write before it has an Event to store.
const eventDelay = 100 * time.Millisecond

// Auditor sends each record to the log, the metrics and, for what somebody on call should see, an Event.
type Auditor struct {
	log    *Log
	events record.EventRecorder
	// waiting holds the Events that are being delayed. A repeat of one is not sent.
	waiting sync.Map
	// denials holds a limiter for each user who has been denied lately.
	denials *lru.Cache
}

// One user's denials make at most this many Events, on all nodes together. Otherwise
// they could fill the queue of Events, which then drops anybody's.
const (
	denialBurst      = 200
	denialsPerSecond = 5
)

// byUser makes client-go limit and combine each user's Events apart. It would otherwise count by node alone.
var byUser = record.CorrelatorOptions{
	SpamKeyFunc: eventKey,
	KeyFunc:     func(e *corev1.Event) (group, within string) { return eventKey(e), e.Message },
}

func eventKey(e *corev1.Event) string {
	return fmt.Sprintf("%q %q %q %q", e.InvolvedObject.Name, e.InvolvedObject.UID, e.Reason, e.Annotations[names.User])
}

// NewAuditor returns an Auditor that sends Events in the background until ctx ends.
func NewAuditor(ctx context.Context, log *Log, client corev1client.EventsGetter) *Auditor {
	for _, d := range Decisions { // With no series at 0, rate() would miss the first record.
		metrics.Decisions.WithLabelValues(string(d))
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(byUser))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.Events("")})
	return &Auditor{
		log: log, denials: lru.New(1000),
		events: broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: names.App}),
	}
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
	case Relabelled:
		a.sendEvent(r, corev1.EventTypeNormal, "ProtectedTaintStays", r.Summary())
	case Lost:
		a.sendEvent(r, corev1.EventTypeWarning, "ProtectedTaintLost", r.Summary())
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
		if r.Decision == Denied && !a.limiterOf(r.User).Allow() {
			return
		}
		node := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: r.Node, UID: r.NodeUID}
		user := map[string]string{names.User: plaintext.Clip(r.User, 500)}
		a.events.AnnotatedEventf(node, user, kind, reason, "%s", plaintext.Clip(plaintext.Line(message), 1000))
	})
}

func (a *Auditor) limiterOf(user string) *rate.Limiter {
	found, _ := a.denials.Get(user)
	limiter, known := found.(*rate.Limiter)
	if !known {
		limiter = rate.NewLimiter(denialsPerSecond, denialBurst)
		a.denials.Add(user, limiter)
	}
	return limiter
}
