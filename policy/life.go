package policy

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Life holds the fields by which a rule follows a node over time.
type Life struct {
	// For and ClearAfter are 0 unless they are set.
	For, ClearAfter time.Duration
	// These are nil unless they are set.
	Until            *Until
	Drain            *Drain
	MaxNodes, Places *intstr.IntOrString
	// MinNodes is the least that MaxNodes comes to.
	MinNodes int
	// MinReady is how long a node must be available again before a roll gives its place to the next.
	MinReady time.Duration

	// Fingerprint stands for the rule's selection and taints. A ledger knows the
	// rule by it, so a rename changes nothing and an edit is noticed.
	Fingerprint string
}

var lifeFields = []string{"for", "clearAfter", "until", "drain", "maxNodes", "maxUnavailable", "minReady"}

// Delayed reports whether the rule starts or ends only after a while.
func (l Life) Delayed() bool { return l.For > 0 || l.ClearAfter > 0 }

// Timed reports whether the rule has a field that keeps a record of time in a node's ledger.
func (l Life) Timed() bool {
	asksForDrain := l.Drain != nil && l.Drain.Explicit
	return l.Delayed() || l.Until != nil || asksForDrain || l.HasPlaces()
}

// Capped reports whether running nodes get its taints only from backfill, which counts them.
func (l Life) Capped() bool { return l.MaxNodes != nil }

// AnyTaint stands for a taint of any key, in a question such as [Rule.Supplies].
var AnyTaint = Mark{Effect: corev1.TaintEffectNoSchedule}

// MayWant reports whether one of the rule's taints passes a test, or its source may supply one that does.
func (r *Rule) MayWant(test func(Want) bool) bool {
	return r.Supplies(AnyTaint) || slices.ContainsFunc(r.Wants, func(w Want) bool { return !IsLabel(w.Mark) && test(w) })
}

// Evicts reports whether the rule may give running nodes a NoExecute.
func (r *Rule) Evicts() bool { return r.MayWant(evicts) }

func evicts(w Want) bool { return w.Mark.Effect == corev1.TaintEffectNoExecute && !w.Once }

func readLife(f fields, team string) Life {
	return Life{
		For:        ReadPositiveDuration(f["for"], "for must be longer than 0; leave it out to start at once"),
		ClearAfter: ReadPositiveDuration(f["clearAfter"], "clearAfter must be longer than 0; leave it out to end at once"),
		Until:      readUntil(f["until"], team), Drain: readDrain(f["drain"]), MaxNodes: ReadLimit(f, "maxNodes", 0),
		Places: ReadLimit(f, "maxUnavailable", 1), MinReady: readMinReady(f["minReady"]),
	}
}

// limitByDefault keeps one condition that many nodes report at once, such as a fault of the reporter, from tainting them all.
func limitByDefault(r *Rule) {
	readsConditions := r.When != nil && r.When.Reads.Has("status.conditions")
	if r.MaxNodes == nil && readsConditions && r.KeepsTaints() && !r.HasPlaces() {
		r.MaxNodes, r.MinNodes = new(intstr.FromString("50%")), 2
	}
}

func (r *Rule) KeepsTaints() bool {
	return r.Until == nil && r.MayWant(func(w Want) bool { return !w.Once })
}

// checkLife reports the fields that can have no effect on the rule.
func checkLife(r *Rule, f fields) {
	useless := func(field string, is bool, because string) {
		if is && f[field].Exists() {
			f[field].Errorf("%s has no effect on %s, because %s", field, r.Clause, because)
		}
	}
	const onlyNewNodes = "it gives running nodes no taint"
	hasUntil, again := r.Until != nil, r.Until != nil && r.Until.AgainOnReboot
	keepsTaints := r.KeepsTaints()
	keepsLabels := r.Supplies(Mark{}) || slices.ContainsFunc(r.Wants, func(w Want) bool { return IsLabel(w.Mark) })
	for _, field := range []string{"for", "clearAfter"} {
		useless(field, !f["when"].Exists() && r.Source == nil, "it has no when and no source")
		useless(field, !keepsTaints && !keepsLabels && r.Absent == nil, onlyNewNodes)
	}
	useless("until", !r.MayWant(func(Want) bool { return true }), "it has no taints")
	useless("releaseFor", hasUntil, "a taint with until is never put back")
	useless("maxNodes", !keepsTaints && !again, onlyNewNodes)
	useless("maxUnavailable", !keepsTaints, onlyNewNodes)
	useless("minReady", !r.HasPlaces(), "it has no maxUnavailable")
	useless("drain", hasUntil || !r.MayWant(evicts), "it gives running nodes no NoExecute taint")
	if again && slices.ContainsFunc(r.Wants, func(w Want) bool { return w.Mark.Effect == corev1.TaintEffectNoExecute }) {
		f["until"].Get("again").Errorf("again: OnReboot cannot go with NoExecute, which would evict the node's pods at every reboot; use NoSchedule")
	}
}
