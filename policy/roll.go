package policy

import (
	"time"

	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// defaultMinReady is longer than the 50 s or so for which a node that has lost power still shows Ready.
const defaultMinReady = 90 * time.Second

// HasPlaces reports whether nodes get the rule's taints only while they have a place.
func (l Life) HasPlaces() bool { return l.Places != nil }

// RollTimeout is how long a node that has a place may be down before that is reported.
func (l Life) RollTimeout() time.Duration {
	return ptr.Deref(l.Drain, Drain{Timeout: defaultDrainTimeout}).Timeout
}

// HasKey reports whether the rule may give a taint with this key.
func (r *Rule) HasKey(key string) bool {
	return r.MayWant(func(w Want) bool { return w.Mark.Key == key })
}

func readMinReady(v yamldoc.Value) time.Duration {
	if !v.Exists() {
		return defaultMinReady
	}
	return ReadDuration(v)
}
