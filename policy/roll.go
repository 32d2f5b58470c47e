package policy

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/policy/when"
)

// Rolls reports whether running nodes get the rule's taints only while they have a place.
func (l Life) Rolls() bool { return l.MaxUnavailable != nil }

// Places returns how many nodes may have a place at once, given how many the rule selects.
func (l Life) Places(selected int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(l.MaxUnavailable, selected, false) // Parse has checked the value.
	return max(n, 1)
}

// RollTimeout is how long a node that has a place may be down before that is reported.
func (l Life) RollTimeout() time.Duration {
	return ptr.Deref(l.Drain, Drain{Timeout: defaultDrainTimeout}).Timeout
}

func readMaxUnavailable(f fields) *intstr.IntOrString {
	v := f["maxUnavailable"]
	if !v.Exists() {
		return nil
	}
	digits, percent := strings.CutSuffix(strings.TrimSpace(v.Text()), "%")
	n, _ := strconv.ParseInt(strings.TrimSpace(digits), 10, 32) // It is 0 after a syntax error.
	if overAll := percent && n > 100; n < 1 || overAll {
		v.Errorf("invalid maxUnavailable %s; write a count of at least 1, or a percentage from 1%% to 100%%", plaintext.Quote(v.Text()))
		return new(intstr.FromInt32(1))
	}
	return readLimit(f, "maxUnavailable")
}

// readyReads has nodes watched for their Ready condition, as they would be for a when that reads it.
var readyReads = sync.OnceValue(func() when.Reads {
	condition, _ := when.Compile("size(node.status.conditions) > 0") // It is valid.
	return condition.Reads
})
