package revisions

import (
	"encoding/json"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Up to bf1c19f the main policy in force was in the status ConfigMap, and its history in a ConfigMap of its own.
// A team had one ControllerRevision for each policy. This file reads those, and a Keeper then stores them anew.

const (
	keySaved   = "policy.json.gz"
	keyHistory = "history.json.gz"
)

// earlierTeamState returns what a ControllerRevision of bf1c19f says.
func earlierTeamState(object *appsv1.ControllerRevision, text policy.Text) state {
	s := state{Policies: []Entry{{
		Hash: policy.Hash(text.Files()), Time: object.CreationTimestamp.UTC(),
		Revision: uint64(max(object.Revision, 0)),
		User:     object.Annotations[names.User], Disputed: object.Annotations[names.Prefix+"disputed"] != "",
	}}}
	s.Spent, s.Tracked = object.Annotations[names.Prefix+"spent"]
	return s
}

// earlierHistory is empty if the ConfigMap is nil or damaged.
func earlierHistory(configMap *corev1.ConfigMap) (h History) {
	if configMap == nil || kube.Unpack(configMap.BinaryData[keyHistory], &h) != nil {
		return History{}
	}
	return h
}

// earlierMain returns what the two ConfigMaps say of the main policy. Either is enough.
func earlierMain(status, history *corev1.ConfigMap) (r record) {
	h := earlierHistory(history)
	r.Policies = h.Policies
	if text, kept := h.Texts[r.latest().Hash]; kept {
		r.files = text.Files()
	}
	var saved struct {
		Revision uint64 `json:"revision"`
		Paused   bool   `json:"paused"`
		policy.Lineage
		policy.Text
	}
	if status == nil || kube.Unpack(status.BinaryData[keySaved], &saved) != nil {
		return r
	}
	r.files, r.Paused, r.Spent, r.Tracked = saved.Files(), saved.Paused, saved.Spent, saved.Tracked
	since := times.Latest(saved.Since, r.latest().Time, status.CreationTimestamp.Time)
	r.Policies = pushed(r.Policies, Entry{Hash: policy.Hash(r.files), Time: since.UTC().Truncate(time.Second)})
	r.Policies[0].Revision, r.Seen = saved.Revision, saved.Revision // The ledgers name that one.
	if json.Unmarshal([]byte(status.Data[keyRefusal]), &r.Refusal) != nil {
		r.Refusal = nil
	}
	return r
}
