// Package timed is the request by which a write gives its one edit of a taint an end.
//
// It travels in the touch annotation. So during an outage the lock refuses the write,
// and no taint is ever stored without the timer that was asked for.
package timed

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/times"
)

// MaxReason is the most characters that a reason may have.
const MaxReason = 200

// Request is about the taint that the same write adds or removes.
type Request struct {
	Key    string             `json:"key"`
	Effect corev1.TaintEffect `json:"effect"`
	// For is a duration as a policy writes it. The end is set by the webhook's clock.
	For    string `json:"for"`
	Reason string `json:"reason,omitempty"`
}

type envelope struct {
	Timed *Request `json:"timed"`
}

// Annotation returns the value for the touch annotation.
func (r Request) Annotation() string {
	text, _ := json.Marshal(envelope{&r}) // Strings cannot fail to encode.
	return string(text)
}

// In returns the request in a touch annotation, or nil if that is of another kind.
func In(annotation string) *Request {
	var e envelope
	if json.Unmarshal([]byte(annotation), &e) != nil {
		return nil
	}
	return e.Timed
}

// Duration checks the request, and returns how long it is for.
func (r Request) Duration() (time.Duration, error) {
	d, err := times.ParseDuration(r.For)
	switch {
	case err != nil || d <= 0:
		return 0, fmt.Errorf("%s is no length of time; write a number and a unit, such as 30m, 2h or 7d", yamldoc.Quote(r.For))
	case utf8.RuneCountInString(r.Reason) > MaxReason:
		return 0, fmt.Errorf("the reason has %d characters, and may have %d", utf8.RuneCountInString(r.Reason), MaxReason)
	default:
		return d, nil
	}
}
