package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Life holds the fields by which a rule follows a node over time.
type Life struct {
	// For and ClearAfter are 0 unless they are set.
	For, ClearAfter time.Duration
	// These are nil unless they are set.
	Until    *Until
	Drain    *Drain
	MaxNodes *intstr.IntOrString

	// Fingerprint stands for the rule's selection and taints. A ledger knows the
	// rule by it, so a rename changes nothing and an edit is noticed.
	Fingerprint string
}

// Until says when a rule's taints come off a node. Every part that is set must hold.
type Until struct {
	// DaemonSets holds NAMESPACE/NAME.
	DaemonSets, CSIDrivers []string
	When                   *when.Condition
	// Timeout is 0 if there is none.
	Timeout         time.Duration
	RemoveOnTimeout bool
	AgainOnReboot   bool
}

// Watches reports whether there is an until, and it waits for something outside the Node.
func (u *Until) Watches() bool { return u != nil && len(u.DaemonSets)+len(u.CSIDrivers) > 0 }

// Drain has a node's pods evicted within their budgets before it gets NoExecute.
type Drain struct {
	Timeout        time.Duration
	EvictOnTimeout bool
}

const defaultDrainTimeout = 30 * time.Minute

var (
	lifeFields  = []string{"for", "clearAfter", "until", "drain", "maxNodes"}
	untilFields = []string{"daemonSets", "csiDrivers", "when", "timeout", "onTimeout", "again"}
	drainFields = []string{"timeout", "onTimeout"}
)

// Delayed reports whether the rule starts or ends only after a while.
func (l Life) Delayed() bool { return l.For > 0 || l.ClearAfter > 0 }

// Timed reports whether the rule keeps a record of time in a node's ledger.
func (l Life) Timed() bool { return l.Delayed() || l.Until != nil || l.Drain != nil }

// FenceOf returns the taint that keeps new pods off a node while it is drained for a NoExecute taint.
func FenceOf(m Mark) Mark { return Mark{Key: m.Key, Effect: corev1.TaintEffectNoSchedule} }

// Fences reports whether the rule may set the mark as the fence of a drain.
func (r *Rule) Fences(m Mark) bool {
	if r.Drain == nil || m.Effect != corev1.TaintEffectNoSchedule {
		return false
	}
	_, declares := r.Declares(Mark{Key: m.Key, Effect: corev1.TaintEffectNoExecute})
	return declares || r.Supplies(m)
}

// mayWant reports whether one of the rule's taints passes a test, or its source may supply one that does.
func (r *Rule) mayWant(test func(Want) bool) bool {
	return r.Supplies(FenceOf(Mark{})) || slices.ContainsFunc(r.Wants, func(w Want) bool { return !IsLabel(w.Mark) && test(w) })
}

func evicts(w Want) bool { return w.Mark.Effect == corev1.TaintEffectNoExecute && !w.Once }

// Adapt returns what the rule makes of wants: with until, a taint is given once.
func (r *Rule) Adapt(wants []Want) []Want {
	if r.Until == nil {
		return wants
	}
	wants = slices.Clone(wants)
	for i, w := range wants {
		wants[i].Once = !IsLabel(w.Mark)
	}
	return wants
}

func readLife(f fields) Life {
	return Life{
		For:        readPositiveDuration(f["for"], "for must be longer than 0; leave it out to start at once"),
		ClearAfter: readPositiveDuration(f["clearAfter"], "clearAfter must be longer than 0; leave it out to end at once"),
		Until:      readUntil(f["until"]), Drain: readDrain(f["drain"]), MaxNodes: readLimit(f, "maxNodes"),
	}
}

func readUntil(v yamldoc.Value) *Until {
	if !v.Exists() {
		return nil
	}
	var f fields
	u := &Until{}
	sound := v.Sound(func() {
		f = v.Fields(untilFields...)
		eachText(f["daemonSets"], func(item yamldoc.Value, text string) {
			if namespace, name, _ := strings.Cut(text, "/"); len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
				item.Errorf("invalid DaemonSet %s; write NAMESPACE/NAME", plaintext.Quote(text))
			}
			u.DaemonSets = append(u.DaemonSets, text)
		})
		eachText(f["csiDrivers"], func(item yamldoc.Value, text string) {
			if len(validation.IsDNS1123Subdomain(strings.ToLower(text))) > 0 {
				item.Errorf("invalid CSI driver %s; write its name, such as ebs.csi.aws.com", plaintext.Quote(text))
			}
			u.CSIDrivers = append(u.CSIDrivers, text)
		})
		u.When = readCondition(f["when"])
	})
	if sound && u.When == nil && len(u.DaemonSets)+len(u.CSIDrivers) == 0 {
		v.Errorf("until waits for nothing: give it daemonSets, csiDrivers or when")
	}
	u.Timeout = readPositiveDuration(f["timeout"], "timeout must be longer than 0; leave it out to wait for ever")
	u.RemoveOnTimeout, u.AgainOnReboot = f["onTimeout"].OneOf("Keep", "Remove") == "Remove", f["again"].OneOf("Never", "OnReboot") == "OnReboot"
	if f["onTimeout"].Exists() && !f["timeout"].Exists() {
		f["onTimeout"].Errorf("onTimeout has no effect without a timeout")
	}
	return u
}

func readDrain(v yamldoc.Value) *Drain {
	if !v.Exists() {
		return nil
	}
	if !v.IsMap() {
		v.Errorf("drain is a mapping; write \"drain: {}\" for the defaults, or leave it out")
		return nil
	}
	f := v.Fields(drainFields...)
	return &Drain{
		Timeout:        cmp.Or(readPositiveDuration(f["timeout"], "timeout must be longer than 0"), defaultDrainTimeout),
		EvictOnTimeout: f["onTimeout"].OneOf("Hold", "Evict") == "Evict",
	}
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
	keepsTaints := !hasUntil && r.mayWant(func(w Want) bool { return !w.Once })
	keepsLabels := r.Supplies(Mark{}) || slices.ContainsFunc(r.Wants, func(w Want) bool { return IsLabel(w.Mark) })
	for _, field := range []string{"for", "clearAfter"} {
		useless(field, !f["when"].Exists() && r.Source == nil, "it has no when and no source")
		useless(field, !keepsTaints && !keepsLabels, onlyNewNodes)
	}
	useless("until", !r.mayWant(func(Want) bool { return true }), "it has no taints")
	useless("releaseFor", hasUntil, "a taint with until is never put back")
	useless("maxNodes", !keepsTaints && !again, onlyNewNodes)
	useless("drain", hasUntil || !r.mayWant(evicts), "it gives running nodes no NoExecute taint")
	if again && slices.ContainsFunc(r.Wants, func(w Want) bool { return w.Mark.Effect == corev1.TaintEffectNoExecute }) {
		f["until"].Get("again").Errorf("again: OnReboot cannot go with NoExecute, which would evict the node's pods at every reboot; use NoSchedule")
	}
}
