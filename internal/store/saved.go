package store

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/kube"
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
)

// maxSaved bounds what keySaved may unpack to.
const maxSaved = 16 << 20

// version is one valid state of the policy ConfigMap.
type version struct {
	policy   *policy.Policy
	files    map[string][]byte
	revision uint64
}

func parse(files map[string][]byte, revision uint64) (*version, error) {
	p, err := policy.Parse(files)
	if err != nil {
		return nil, err
	}
	return &version{policy: p.AtRevision(revision), files: files, revision: revision}, nil
}

// at returns the same policy as found at another revision.
func (v *version) at(revision uint64) *version {
	return &version{policy: v.policy.AtRevision(revision), files: v.files, revision: revision}
}

func (v *version) holds(files map[string][]byte) bool {
	return v != nil && maps.EqualFunc(v.files, files, bytes.Equal)
}

// saved is the format of keySaved. Like a ConfigMap, it keeps text apart from other bytes.
type saved struct {
	Version    int               `json:"version"`
	Revision   uint64            `json:"revision"`
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
}

func (v *version) pack() ([]byte, error) {
	s := saved{Version: 1, Revision: v.revision, Data: map[string]string{}, BinaryData: map[string][]byte{}}
	for name, data := range v.files {
		if utf8.Valid(data) {
			s.Data[name] = string(data)
		} else {
			s.BinaryData[name] = data
		}
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	if err := json.NewEncoder(zipper).Encode(s); err != nil {
		return nil, err
	}
	err := zipper.Close()
	return packed.Bytes(), err
}

// unpack returns the saved files, or nil if the status holds none.
func unpack(status *corev1.ConfigMap) (files map[string][]byte, revision uint64, err error) {
	if status == nil || status.BinaryData[keySaved] == nil {
		return nil, 0, nil
	}
	var s saved
	zipped, err := gzip.NewReader(bytes.NewReader(status.BinaryData[keySaved]))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(zipped, maxSaved)).Decode(&s)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("the saved policy cannot be read: %w", err)
	}
	// A revision past the status's own was restored from another cluster's backup.
	if s.Revision > kube.Revision(status) {
		s.Revision = 1
	}
	return policy.Files(&corev1.ConfigMap{Data: s.Data, BinaryData: s.BinaryData}), s.Revision, nil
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
