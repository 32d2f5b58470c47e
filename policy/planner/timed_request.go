package planner

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/times"
)

// MaxReason is the most characters that a reason may have.
const MaxReason = 200

// TimedRequest asks that the one taint which the same write adds or removes have an end.
//
// It travels in the touch annotation. So during an outage the lock refuses the write,
// and no taint is ever stored without the timer that was asked for.
type TimedRequest struct {
	Key    string             `json:"key"`
	Effect corev1.TaintEffect `json:"effect"`
	// For is a duration as a policy writes it. The end is set by the webhook's clock.
	For    string `json:"for"`
	Reason string `json:"reason,omitempty"`
}

type timedEnvelope struct {
	Timed *TimedRequest `json:"timed"`
}

// Annotation returns the value for the touch annotation.
func (r TimedRequest) Annotation() string {
	text, _ := json.Marshal(timedEnvelope{&r}) // Strings cannot fail to encode.
	return string(text)
}

// timedRequestIn returns the request in a touch annotation, or nil if that is of another kind.
func timedRequestIn(annotation string) *TimedRequest {
	var e timedEnvelope
	if json.Unmarshal([]byte(annotation), &e) != nil {
		return nil
	}
	return e.Timed
}

// Duration checks the request, and returns how long it is for.
func (r TimedRequest) Duration() (time.Duration, error) {
	d, err := times.ParseDuration(r.For)
	switch {
	case err != nil || d <= 0:
		return 0, fmt.Errorf("%s is no length of time; write a number and a unit, such as 30m, 2h or 7d", plaintext.Quote(r.For))
	case utf8.RuneCountInString(r.Reason) > MaxReason:
		return 0, fmt.Errorf("the reason has %d characters, and may have %d", utf8.RuneCountInString(r.Reason), MaxReason)
	default:
		return d, nil
	}
}
