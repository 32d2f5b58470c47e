package webhook

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

const (
	// previewBudget leaves time to sum up before reviewBudget, and that leaves time to
	// answer before the entry's 2 s timeout, at which any edit would be let through.
	previewBudget = 1300 * time.Millisecond
	reviewBudget  = 1600 * time.Millisecond
	// maxMistakes is how many a refusal lists.
	maxMistakes = 10
)

// validatePolicy is for ConfigMaps in taintkeeper's own namespace.
func (o Options) validatePolicy(
	ctx context.Context, req *request[corev1.ConfigMap],
) (admissionv1.AdmissionResponse, error) {
	name := cmp.Or(req.subject().Name, names.PolicyConfigMap)
	switch {
	case req.Kind.Kind != "ConfigMap":
		return admissionv1.AdmissionResponse{}, fmt.Errorf("expected a ConfigMap, not %q", req.Kind.Kind)
	case name != names.PolicyConfigMap:
		return admit(nearMiss(req)...), nil
	case isProbe(req, req.subject()):
		return o.answerProbe(req), nil
	}
	return o.validateEdit(ctx, req, o.Policy()), nil
}

// validateTeam is for those in any other.
func (o Options) validateTeam(
	ctx context.Context, req *request[corev1.ConfigMap],
) (admissionv1.AdmissionResponse, error) {
	whole := o.Policy()
	team := whole.TeamIn(req.Namespace)
	switch {
	case req.Kind.Kind != "ConfigMap":
		return admissionv1.AdmissionResponse{}, fmt.Errorf("expected a ConfigMap, not %q", req.Kind.Kind)
	case req.subject().Name != names.PolicyConfigMap:
		return admit(nearMiss(req)...), nil
	case team == nil && req.Operation == admissionv1.Delete:
		return admit(), nil
	case team == nil:
		return admit(policy.NoTeamIn(req.Namespace)), nil
	}
	response := o.validateEdit(ctx, req, whole.For(team.Name))
	if policy.Paused(req.Object, false) {
		response.Warnings = append(response.Warnings,
			"the annotation "+names.Paused+" is ignored: only the main policy can be paused")
	}
	return response, nil
}

// validateEdit denies a policy that is invalid or that needs confirming, says
// what a valid one will do, and records the edit.
func (o Options) validateEdit(
	ctx context.Context, req *request[corev1.ConfigMap], current *policy.Policy,
) admissionv1.AdmissionResponse {
	if req.Operation == admissionv1.Delete {
		return o.recordEdit(req, current, nil,
			admit("the last good policy stays in force; to end every rule, apply a policy with \"rules: []\""))
	}
	found := o.reviewInTime(ctx, req, current)
	return o.recordEdit(req, current, found.proposed,
		judgeEdit(req, current.After(current.Seeing(req.OldObject)), found.Review, found.err))
}

func admit(warnings ...string) admissionv1.AdmissionResponse {
	return admissionv1.AdmissionResponse{Allowed: true, Warnings: warnings}
}

func nearMiss(req *request[corev1.ConfigMap]) []string {
	if req.Operation == admissionv1.Delete {
		return nil
	}
	for _, data := range policy.Files(req.Object) {
		if bytes.Contains(data, []byte("TaintPolicy")) {
			return policy.NearMiss(req.Object.Name)
		}
	}
	return nil
}

func hashOf(configMap *corev1.ConfigMap) string {
	if configMap == nil {
		return ""
	}
	return policy.Hash(policy.Files(configMap))
}

func judgeEdit(
	req *request[corev1.ConfigMap], current *policy.Policy, review impact.Review, err error,
) admissionv1.AdmissionResponse {
	hash := hashOf(req.Object)
	// A policy that got in during an outage must not stop a pause, or a finalizer's removal.
	sameText := hash == hashOf(req.OldObject)
	unconfirmed := len(review.ToConfirm) > 0 && !current.Confirms(req.Object, hash)
	switch {
	case err != nil && sameText:
		return admit("the policy in this ConfigMap is invalid, and is not in force; see taintkeeper status")
	case err != nil:
		return deny(http.StatusBadRequest, metav1.StatusReasonBadRequest,
			"the taint policy is invalid:\n"+firstMistakes(err))
	case unconfirmed && sameText:
		return admit("the policy in this ConfigMap needs confirming, and is not in force; see taintkeeper status")
	case len(review.Lacking) > 0 && !sameText:
		return deny(http.StatusBadRequest, metav1.StatusReasonBadRequest,
			"this installation cannot carry out the policy: "+strings.Join(review.Lacking, "; "))
	case unconfirmed:
		response := deny(http.StatusForbidden, metav1.StatusReasonForbidden, fmt.Sprintf(
			"this edit needs confirming: %s.\nSee it with \"taintkeeper plan%[4]s -f FILE\". "+
				"To go ahead, use \"taintkeeper apply%[4]s --confirm %[2]s\", "+
				"or give the ConfigMap this annotation in the same edit:\n  %[3]s: %[5]q",
			strings.Join(review.ToConfirm, "; "), hash, names.Confirm,
			policy.TeamFlag(current.Team), current.Confirmation(hash)))
		response.Warnings = review.Warnings
		return response
	}
	for _, key := range slices.Sorted(maps.Keys(req.Object.Data)) {
		if !policy.IsKey(key) {
			review.Warnings = append(review.Warnings,
				fmt.Sprintf("key %q is ignored: only keys ending in .yaml, .yml or .json are read", key))
		}
	}
	return admit(review.Warnings...)
}

func firstMistakes(err error) string {
	lines := strings.SplitN(err.Error(), "\n", maxMistakes+1)
	if len(lines) > maxMistakes {
		lines[maxMistakes] = fmt.Sprintf("and %d more; \"taintkeeper validate\" lists them all",
			1+strings.Count(lines[maxMistakes], "\n"))
	}
	for i, line := range lines {
		lines[i] = plaintext.Clip(line, 350)
	}
	return strings.Join(lines, "\n")
}

// reviewed is what was found of an edit. proposed is nil unless it was read in time, and is valid.
type reviewed struct {
	impact.Review
	proposed *policy.Policy
	err      error
}

// reviewInTime gives up on a policy that takes too long even to read.
func (o Options) reviewInTime(ctx context.Context, req *request[corev1.ConfigMap], current *policy.Policy) reviewed {
	ctx, cancel := context.WithTimeout(ctx, previewBudget)
	defer cancel()
	unfinished := reviewed{Review: impact.Unfinished(current, hashOf(req.Object))}
	done := make(chan reviewed, 1)
	startWork(ctx, func() {
		r := unfinished
		defer func() {
			if cause := recover(); cause != nil {
				o.Log.Error("the preview panicked", "cause", cause, "stack", string(debug.Stack()))
			}
			done <- r
		}()
		r = o.review(ctx, current, req.Object, req.OldObject)
	})
	select {
	case r := <-done:
		return r
	case <-time.After(reviewBudget):
		return unfinished
	}
}

func (o Options) review(ctx context.Context, current *policy.Policy, edited, old *corev1.ConfigMap) reviewed {
	proposed, err := behavior.Language.Edited(current, policy.Files(edited))
	if err != nil {
		return reviewed{err: err}
	}
	if current.Team == "" && policy.Paused(edited, policy.Paused(old, false)) {
		proposed = proposed.Pause()
	}
	// A confirmed policy is in force, even if this replica has not heard of it yet. Any other may never be.
	if hash := hashOf(old); hash != current.Hash && current.Confirms(old, hash) {
		if stored, err := behavior.Language.Edited(current, policy.Files(old)); err == nil {
			current = current.ReplacedBy(stored, old, time.Now())
		}
	}
	return reviewed{Review: o.Review(ctx, proposed, current), proposed: proposed}
}

// recordEdit audits a refusal, and an edit that changes the text or the pause.
func (o Options) recordEdit(
	req *request[corev1.ConfigMap], current, proposed *policy.Policy, response admissionv1.AdmissionResponse,
) admissionv1.AdmissionResponse {
	record := req.record().With(audit.PolicyChanged, nil)
	record.Policy, record.Previous = hashOf(req.Object), cmp.Or(hashOf(req.OldObject), current.Hash)
	record.Team = current.Team
	wasPaused, paused := pauses(current, req, proposed)
	if req.Object != nil && response.Allowed {
		record.Object = audit.Fingerprint(req.Object)
	}
	switch {
	case !response.Allowed:
		record.Decision, record.Message = audit.PolicyDenied, response.Result.Message
	case req.Operation == admissionv1.Delete:
		record.Policy, record.Message = "", "the ConfigMap was deleted"
	case paused && !wasPaused:
		record.Message = "paused"
	case wasPaused && !paused:
		record.Message = "resumed"
	case record.Policy == hashOf(req.OldObject):
		return response
	}
	o.Audit(record)
	response.AuditAnnotations = map[string]string{
		audit.AnnotationDecision: string(record.Decision),
		audit.AnnotationPolicy:   record.Policy, audit.AnnotationPrevious: record.Previous,
	}
	if record.Team != "" {
		response.AuditAnnotations[audit.AnnotationTeam] = record.Team
	}
	return response
}

// pauses says whether there is a pause, by the annotation or by the text, before an edit and after it.
func pauses(current *policy.Policy, req *request[corev1.ConfigMap], proposed *policy.Policy) (before, after bool) {
	if current.Team != "" {
		return false, false
	}
	annotated := policy.Paused(req.OldObject, current.Paused && !current.PausedByText)
	return annotated || current.PausedByText, policy.Paused(req.Object, annotated) ||
		cmp.Or(proposed, current).PausedByText
}

// isProbe reports whether the request is a question from "taintkeeper status".
// Only a dry run of a create can be one, so no answer is ever stored.
func isProbe[T any](req *request[T], object metav1.Object) bool {
	_, marked := object.GetAnnotations()[names.Probe]
	return marked && req.dryRun() && req.Operation == admissionv1.Create
}

func (o Options) answerProbe(req *request[corev1.ConfigMap]) admissionv1.AdmissionResponse {
	// On an open connection the API server would bring every question to this same replica.
	req.replyHeader.Set("Connection", "close")
	response := deny(http.StatusBadRequest, metav1.StatusReasonBadRequest, "this is the answer to a probe")
	response.Result.Details = o.State()
	return response
}
