package kube

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// denialCause marks the denials of taintkeeper's webhooks. The API server passes their details on unchanged.
const denialCause metav1.CauseType = "TaintkeeperDenial"

// Denial is a refusal of a write to a Node, as taintkeeper's validating webhook gave it.
type Denial struct{ Reason, Message string }

func (d *Denial) Error() string { return d.Message }

// Details returns what the webhook attaches to its answer, for [DenialIn].
func (d *Denial) Details() *metav1.StatusDetails {
	return &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: denialCause, Field: d.Reason, Message: d.Message}}}
}

// DenialIn returns the denial behind the error of a write, or nil if the error is somebody else's.
func DenialIn(err error) *Denial {
	if cause, found := apierrors.StatusCause(err, denialCause); found {
		return &Denial{Reason: cause.Field, Message: cause.Message}
	}
	return nil
}
