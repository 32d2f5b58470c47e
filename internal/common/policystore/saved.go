package policystore

import (
	"bytes"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Keys of the status ConfigMap.
const (
	// keySaved, under binaryData, holds the last good policy. It is compressed
	// because the policy alone may fill a ConfigMap.
	keySaved  = "policy.json.gz"
	keyHash   = "policyHash"
	keyError  = "lastError"
	keyReport = "report.json"
	// keyRefusal holds the Verdict on an edit that is stored, but needs confirming.
	keyRefusal = "unconfirmed.json"
)

// version is one valid state of the policy ConfigMap.
type version struct {
	Version
	// parsed is what the text says, with its Lineage. policy has the revision and any pause too.
	parsed, policy *policy.Policy
	// paused is whether the annotation pauses it.
	paused bool
}

// Version is the text of a valid policy, and the resourceVersion of the ConfigMap that had it.
type Version struct {
	Files    map[string][]byte
	Revision uint64
}

func newVersion(parse func(map[string][]byte) (*policy.Policy, error), files map[string][]byte, revision uint64) (*version, error) {
	p, err := parse(files)
	if err != nil {
		return nil, err
	}
	return (&version{Version: Version{Files: files}, parsed: p}).with(revision, false), nil
}

func (v *version) after(l policy.Lineage) *version {
	return (&version{Version: v.Version, parsed: v.parsed.After(l)}).with(v.Revision, v.paused)
}

func (v *version) with(revision uint64, paused bool) *version {
	next := &version{Version{v.Files, revision}, v.parsed, v.parsed.AtRevision(revision), paused}
	if paused {
		next.policy = next.policy.Pause()
	}
	return next
}

func (v *version) holds(files map[string][]byte) bool {
	return v != nil && maps.EqualFunc(v.Files, files, bytes.Equal)
}

func (v *version) same(other *version) bool {
	if v == nil || other == nil {
		return v == nil && other == nil
	}
	return v.Revision == other.Revision && v.paused == other.paused && v.policy.Hash == other.policy.Hash
}

// savedFormat is the format of keySaved.
type savedFormat struct {
	Version  int    `json:"version"`
	Revision uint64 `json:"revision"`
	// UID is that of the status ConfigMap that it was written to. The first release leaves it out.
	UID types.UID `json:"uid,omitempty"`
	// Paused keeps a pause in force if the ConfigMap with its annotation is deleted.
	Paused bool `json:"paused,omitempty"`
	policy.Lineage
	policy.Text
}

func (v *version) pack(status types.UID) ([]byte, error) {
	return kube.Pack(savedFormat{Version: 1, Revision: v.Revision, UID: status, Paused: v.paused, Lineage: v.parsed.Lineage, Text: policy.TextOf(v.Files)})
}

// saved is the policy in a status ConfigMap.
type saved struct {
	files    map[string][]byte
	revision uint64
	origin   origin
	paused   bool
	lineage  policy.Lineage
}

// origin says whether a saved policy's revision can be compared with this cluster's.
type origin int

const (
	savedHere origin = iota
	savedElsewhere
	originUnknown
)

// laterThan reports whether another replica saved it after this one last saw a valid policy.
func (s *saved) laterThan(v *version) bool { return s.origin == savedHere && s.revision >= v.Revision }

func savedBytes(status *corev1.ConfigMap) []byte {
	if status == nil {
		return nil
	}
	return status.BinaryData[keySaved]
}

// unpack returns nil if the status holds no policy.
func unpack(status *corev1.ConfigMap) (*saved, error) {
	if savedBytes(status) == nil {
		return nil, nil
	}
	var format savedFormat
	if err := kube.Unpack(savedBytes(status), &format); err != nil {
		return nil, fmt.Errorf("the saved policy cannot be read: %w", err)
	}
	s := &saved{files: format.Files(), revision: format.Revision, paused: format.Paused, lineage: format.Lineage}
	switch {
	case format.Revision > kube.Revision(status), format.UID != "" && format.UID != status.UID:
		// It was restored from a backup. Its revision means nothing here, so it gets the lowest.
		s.origin, s.revision = savedElsewhere, 1
	case format.UID == "":
		s.origin = originUnknown
	}
	return s, nil
}

// errorText fits an error in the status, beside a policy that may be large.
func errorText(err error) string {
	const most = 16 << 10
	if err == nil {
		return ""
	}
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}
