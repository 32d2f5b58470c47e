package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"mime"
	"net/http"
	"runtime/debug"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

const (
	// maxReview holds two objects of the API server's largest size, 3 MiB, and the rest
	// of a review, even if JSON takes six bytes for every one of theirs, as it does for "<".
	maxReview = 2*3*6<<20 + 1<<20
	// maxPooled keeps a rare large review from holding on to its memory.
	maxPooled = 1 << 20
	// Kubernetes asks that a warning fit in 120 characters, and may drop any past 4 KiB in all.
	warningWidth = 120
	maxWarnings  = 20
	// maxMessage bounds a refusal, which the API server passes on and logs whole.
	maxMessage = 4000
)

var reviewType = metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"}

// request is an AdmissionRequest whose objects are decoded with it. Leaving them
// raw, as controller-runtime's own handler does, would read each three times.
type request[T any] struct {
	admissionv1.AdmissionRequest
	Object    *T `json:"object"`
	OldObject *T `json:"oldObject"`

	// body is the whole review, and is valid until it has been answered.
	body []byte
	// replyHeader is the HTTP header of the answer.
	replyHeader http.Header
}

// subject returns the object that is to be stored, or deleted.
func (r *request[T]) subject() *T {
	if r.Operation == admissionv1.Delete {
		return r.OldObject
	}
	return r.Object
}

func (r *request[T]) dryRun() bool { return r.DryRun != nil && *r.DryRun }

// The API server's own JSON is never ambiguous, so the checks for that are not paid for.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// handle serves one webhook. An error from answer means that judging failed,
// not that the write is denied: it goes back as an HTTP error, so that the
// entry's failurePolicy decides and a fault of ours cannot stop nodes from joining.
func handle[T any](
	name string, log *slog.Logger, answer func(context.Context, *request[T]) (admissionv1.AdmissionResponse, error),
) http.Handler {
	duration := metrics.AdmissionDuration.WithLabelValues(name)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		defer func() {
			if cause := recover(); cause != nil {
				log.Error("admission panicked", "webhook", name, "cause", cause, "stack", string(debug.Stack()))
				http.Error(w, "internal error", http.StatusInternalServerError)
			}
			duration.Observe(time.Since(start).Seconds())
		}()

		body := buffers.Get().(*bytes.Buffer) //nolint:errcheck // The pool holds nothing else.
		defer func() {
			if body.Cap() <= maxPooled {
				buffers.Put(body)
			}
		}()
		req, err := decode[T](w, r, body)
		var response admissionv1.AdmissionResponse
		if err == nil {
			response, err = answer(r.Context(), req)
		}
		if err != nil {
			log.Warn("cannot judge an admission review", "webhook", name, "error", err)
			http.Error(w, plaintext.Line(err.Error()), http.StatusBadRequest)
			return
		}
		response.UID, response.Warnings = req.UID, fit(response.Warnings)
		w.Header().Set("Content-Type", "application/json")
		if err := json.MarshalWrite(w,
			admissionv1.AdmissionReview{TypeMeta: reviewType, Response: &response}, lenient); err != nil {
			log.Warn("cannot send an admission response", "webhook", name, "error", err)
		}
	})
}

func decode[T any](w http.ResponseWriter, r *http.Request, body *bytes.Buffer) (*request[T], error) {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if r.Method != http.MethodPost || mediaType != "application/json" {
		return nil, errors.New("expected a POST of application/json")
	}
	body.Reset()
	body.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
	if _, err := body.ReadFrom(r.Body); err != nil {
		return nil, fmt.Errorf("reading the review: %w", err)
	}
	var review struct {
		metav1.TypeMeta
		Request *request[T] `json:"request"`
	}
	switch err := json.Unmarshal(body.Bytes(), &review, lenient); {
	case err != nil:
		return nil, fmt.Errorf("decoding the review: %w", err)
	case review.TypeMeta != reviewType || review.Request == nil || review.Request.UID == "":
		return nil, errors.New("expected an admission.k8s.io/v1 AdmissionReview with a request and a uid")
	case review.Request.subject() == nil:
		return nil, errors.New("the review has no object")
	}
	review.Request.body, review.Request.replyHeader = body.Bytes(), w.Header()
	return review.Request, nil
}

func fit(warnings []string) []string {
	if extra := len(warnings) - maxWarnings; extra > 0 {
		warnings = append(warnings[:maxWarnings:maxWarnings], "and "+plaintext.Count(extra, "more warning"))
	}
	for i, warning := range warnings {
		warnings[i] = plaintext.Clip(plaintext.Line(warning), warningWidth)
	}
	return warnings
}

func deny(code int32, reason metav1.StatusReason, message string) admissionv1.AdmissionResponse {
	return admissionv1.AdmissionResponse{Result: &metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason,
		Message: plaintext.Clip(plaintext.Lines(message), maxMessage),
	}}
}
