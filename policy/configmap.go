package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// MaxSize is the most bytes in a policy. It leaves room for a full ConfigMap, 1 MiB, saved as UTF-16.
// Parsing takes some 30 times a text's size in memory, so this is checked first.
const MaxSize = 4 << 20

// IsKey reports whether a ConfigMap's key holds policy documents.
func IsKey(key string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(key))
}

// Files returns the entries of a ConfigMap that hold policy documents.
func Files(configMap *corev1.ConfigMap) map[string][]byte {
	// kubectl puts a file that is not UTF-8 under binaryData.
	files := Text{Data: configMap.Data, BinaryData: configMap.BinaryData}.Files()
	maps.DeleteFunc(files, func(key string, _ []byte) bool { return !IsKey(key) })
	return files
}

// hashLength is in hex digits.
const hashLength = 16

// Hash identifies a text, valid or not, by its keys and their bytes.
func Hash(files map[string][]byte) string {
	digest := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(files)) {
		digest.Write(fmt.Appendf(nil, "%q %d\n", key, len(files[key])))
		digest.Write(files[key])
	}
	return hex.EncodeToString(digest.Sum(nil)[:hashLength/2])
}

// Text is the content of a ConfigMap, which keeps UTF-8 apart from other bytes.
type Text struct {
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
}

// TextOf sorts files as kubectl create configmap does.
func TextOf(files map[string][]byte) Text {
	t := Text{Data: map[string]string{}, BinaryData: map[string][]byte{}}
	for key, data := range files {
		if utf8.Valid(data) {
			t.Data[key] = string(data)
		} else {
			t.BinaryData[key] = data
		}
	}
	return t
}

// Files is the reverse of TextOf.
func (t Text) Files() map[string][]byte {
	files := map[string][]byte{}
	maps.Copy(files, t.BinaryData)
	for key, text := range t.Data {
		files[key] = []byte(text)
	}
	return files
}

// Paused reports whether there is a pause once the policy ConfigMap, which may be nil, is stored. With no
// annotation it stays as it was, so that a tool that replaces the ConfigMap does not end it.
func Paused(configMap *corev1.ConfigMap, was bool) bool {
	if configMap == nil {
		return was
	}
	value, set := configMap.Annotations[names.Paused]
	if !set {
		return was
	}
	return !strings.EqualFold(value, "false") // Whoever mistypes the value in a hurry still gets a pause.
}

// NearMiss returns the warning for a ConfigMap of another name that holds a policy.
func NearMiss(name string) []string {
	warnings := []string{
		fmt.Sprintf("ConfigMap %.50q is ignored: taintkeeper reads only %s", name, names.PolicyConfigMap),
	}
	if strings.Contains(name, names.PolicyConfigMap+"-") {
		return append(warnings,
			"if kustomize added the suffix, give its configMapGenerator options: {disableNameSuffixHash: true}")
	}
	return append(warnings, "give it that name, with no namePrefix or nameSuffix from kustomize")
}
