package webhook

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/text/jsonspan"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// node is a Node with its large parts left undecoded: managedFields, which nothing
// reads, the status, which few policies do, and the labels, which an update seldom changes.
type node struct {
	Metadata struct {
		metav1.ObjectMeta
		Labels        jsonspan.Span `json:"labels"`
		ManagedFields jsonspan.Span `json:"managedFields"`
	} `json:"metadata"`
	Spec   *corev1.NodeSpec `json:"spec"`
	Status jsonspan.Span    `json:"status"`
}

// decodePart fills a value from a part of the review, if it had that part.
func decodePart(text []byte, into any) error {
	if len(text) == 0 {
		return nil
	}
	return json.Unmarshal(text, into, lenient)
}

// status is a NodeStatus with its images, which are most of it, left undecoded.
type status struct {
	corev1.NodeStatus
	Images jsonspan.Span `json:"images"`
}

func (n *node) bare() *corev1.Node {
	return &corev1.Node{ObjectMeta: n.Metadata.ObjectMeta, Spec: ptr.Deref(n.Spec, corev1.NodeSpec{})}
}

func (n *node) labels(body []byte) (map[string]string, error) {
	labels := make(map[string]string, 28) // Growing it would cost more than filling it.
	err := decodePart(n.Metadata.Labels.In(body), &labels)
	return labels, err
}

// status decodes what the policy reads of it.
func (n *node) status(body []byte, p *policy.Policy) (_ corev1.NodeStatus, err error) {
	var s status
	if p.Reads.Has("status.images") {
		err = decodePart(n.Status.In(body), &s.NodeStatus)
	} else {
		err = decodePart(n.Status.In(body), &s)
	}
	return s.NodeStatus, err
}

// nodesOf decodes the old and the new node, and a part that is the same in both only once. The planner changes neither.
func nodesOf(req *request[node], p *policy.Policy) (old, next *corev1.Node, err error) {
	var errs [4]error
	next = req.Object.bare()
	next.Labels, errs[0] = req.Object.labels(req.body)
	readsStatus := p.Reads.Has("status")
	if readsStatus {
		next.Status, errs[1] = req.Object.status(req.body, p)
	}
	if req.Operation == admissionv1.Update {
		old = req.OldObject.bare()
		old.Labels, old.Status = next.Labels, next.Status
		if !bytes.Equal(req.OldObject.Metadata.Labels.In(req.body), req.Object.Metadata.Labels.In(req.body)) {
			old.Labels, errs[2] = req.OldObject.labels(req.body)
		}
		if readsStatus && !bytes.Equal(req.OldObject.Status.In(req.body), req.Object.Status.In(req.body)) {
			old.Status, errs[3] = req.OldObject.status(req.body, p)
		}
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, nil, fmt.Errorf("decoding the node: %w", err)
	}
	return old, next, nil
}

func writeOf(req *request[node], p *policy.Policy) (w planner.Write, err error) {
	update := req.Operation == admissionv1.Update
	switch {
	case req.Kind.Kind != "Node" || req.Kind.Group != "":
		return w, fmt.Errorf("expected a Node, not %q", req.Kind.Kind)
	case !update && req.Operation != admissionv1.Create:
		return w, fmt.Errorf("expected CREATE or UPDATE, not %q", req.Operation)
	case update && req.OldObject == nil:
		return w, errors.New("the review of an UPDATE has no oldObject")
	}
	w = planner.Write{Actor: req.UserInfo, Subresource: req.SubResource}
	w.Old, w.New, err = nodesOf(req, p)
	return w, err
}

func recordOf(req *request[node], w planner.Write, p *policy.Policy) audit.Record {
	record := req.record()
	record.Node, record.NodeUID, record.Policy = w.New.Name, w.New.UID, p.Hash
	return record
}

func (r *request[T]) record() audit.Record {
	return audit.Record{
		Time: time.Now().UTC(), User: r.UserInfo.Username, Groups: r.UserInfo.Groups,
		Operation: string(r.Operation), RequestUID: string(r.UID), DryRun: r.dryRun(),
	}
}
