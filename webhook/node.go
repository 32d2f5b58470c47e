package webhook

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/policy"
)

// node is a Node with its two large parts left undecoded: managedFields, which
// nothing reads, and the status, which only a when does.
type node struct {
	Metadata struct {
		metav1.ObjectMeta
		Labels        labelSet `json:"labels"`
		ManagedFields span     `json:"managedFields"`
	} `json:"metadata"`
	Spec   *corev1.NodeSpec `json:"spec"`
	Status span             `json:"status"`
}

// span is where a value stands in the review's body.
type span struct{ start, end int64 }

func (s *span) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	value, err := decoder.ReadValue()
	s.start, s.end = decoder.InputOffset()-int64(len(value)), decoder.InputOffset()
	return err
}

// labelSet is made large enough at once, since growing it costs more than filling it.
type labelSet map[string]string

func (l *labelSet) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	*l = make(labelSet, 28)
	return json.UnmarshalDecode(decoder, (*map[string]string)(l))
}

func (n *node) typed(body []byte, p *policy.Policy) (*corev1.Node, error) {
	typed := &corev1.Node{ObjectMeta: n.Metadata.ObjectMeta}
	if n.Spec != nil {
		typed.Spec = *n.Spec
	}
	typed.Labels = n.Metadata.Labels
	if p.Reads("status") && n.Status.end > 0 {
		if err := json.Unmarshal(body[n.Status.start:n.Status.end], &typed.Status, lenient); err != nil {
			return nil, fmt.Errorf("decoding the node's status: %w", err)
		}
	}
	return typed, nil
}

func writeOf(req *request[node], p *policy.Policy) (w policy.Write, err error) {
	update := req.Operation == admissionv1.Update
	switch {
	case req.Kind.Kind != "Node" || req.Kind.Group != "":
		return w, fmt.Errorf("expected a Node, not %q", req.Kind.Kind)
	case !update && req.Operation != admissionv1.Create:
		return w, fmt.Errorf("expected CREATE or UPDATE, not %q", req.Operation)
	case update && req.OldObject == nil:
		return w, errors.New("the review of an UPDATE has no oldObject")
	}
	w = policy.Write{Actor: req.UserInfo, Subresource: req.SubResource}
	if w.New, err = req.Object.typed(req.body, p); err == nil && update {
		w.Old, err = req.OldObject.typed(req.body, p)
	}
	return w, err
}

func (o Options) world() policy.World {
	return policy.World{Now: time.Now(), Sources: o.Sources}
}

func recordOf(req *request[node], w policy.Write, p *policy.Policy) audit.Record {
	return audit.Record{
		Time: time.Now().UTC(), Node: w.New.Name, NodeUID: w.New.UID, User: w.Actor.Username, Groups: w.Actor.Groups,
		Operation: string(req.Operation), RequestUID: string(req.UID), DryRun: req.DryRun != nil && *req.DryRun, Policy: p.Hash(),
	}
}
