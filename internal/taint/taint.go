// Package taint is the vocabulary of taints: their identity, the ways people
// write them, and which ones belong to other systems.
package taint

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// ID is what makes a taint that taint. A Node may hold each ID once.
type ID struct {
	Key    string
	Effect corev1.TaintEffect
}

// IDOf returns a taint's identity.
func IDOf(t corev1.Taint) ID { return ID{Key: t.Key, Effect: t.Effect} }

// String returns KEY:EFFECT.
func (id ID) String() string { return id.Key + ":" + string(id.Effect) }

// With returns the taint that has this identity and the given value.
func (id ID) With(value string) corev1.Taint {
	return corev1.Taint{Key: id.Key, Value: value, Effect: id.Effect}
}

// Compare orders IDs by key, then effect.
func Compare(a, b ID) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Effect, b.Effect)) }

// Index returns where a list holds the taint, or -1.
func Index(taints []corev1.Taint, id ID) int {
	return slices.IndexFunc(taints, func(t corev1.Taint) bool { return IDOf(t) == id })
}

// Text writes a taint as kubectl does.
func Text(t corev1.Taint) string { return t.ToString() }

// Named reports whether a name is the taint's KEY, KEY:EFFECT, KEY=VALUE or KEY=VALUE:EFFECT.
func Named(t corev1.Taint, name string) bool {
	pair, effect, hasEffect := strings.Cut(strings.TrimSpace(name), ":")
	key, value, hasValue := strings.Cut(pair, "=")
	if parsed, _ := ParseEffect(effect); hasEffect && parsed != t.Effect {
		return false
	}
	if hasValue && unquote(value) != t.Value {
		return false
	}
	return key == t.Key
}

var effects = []string{
	string(corev1.TaintEffectNoSchedule), string(corev1.TaintEffectPreferNoSchedule),
	string(corev1.TaintEffectNoExecute),
}

// ErrRemoval is the cause of the error for kubectl's KEY- and KEY:EFFECT-.
var ErrRemoval = errors.New("the trailing \"-\" is kubectl's form for removing a taint")

// Parse reads KEY[=VALUE]:EFFECT, forgiving spaces, shell quotes and the cloud
// providers' spelling of effects.
func Parse(text string) (corev1.Taint, error) {
	text = strings.TrimSpace(text)
	if strings.HasSuffix(text, "-") {
		return corev1.Taint{}, fmt.Errorf("taint %s: %w; a policy lists only taints that nodes should have, "+
			"so delete it from its rule, or use authoritative", plaintext.Quote(text), ErrRemoval)
	}
	colon := strings.LastIndexByte(text, ':')
	if colon < 0 {
		if _, err := ParseEffect(text); err == nil {
			return corev1.Taint{}, fmt.Errorf("taint %s has no key; write KEY[=VALUE]:EFFECT", plaintext.Quote(text))
		}
		return corev1.Taint{}, fmt.Errorf("taint %s has no effect; write KEY[=VALUE]:EFFECT, such as %s",
			plaintext.Quote(text), plaintext.Quote(text+":NoSchedule"))
	}
	key, value, _ := strings.Cut(text[:colon], "=")
	id := ID{Key: strings.TrimSpace(key)}
	value = unquote(strings.TrimSpace(value))
	var err error
	id.Effect, err = ParseEffect(text[colon+1:])
	err = cmp.Or(CheckKey(id.Key), CheckValue(value), err)
	if err != nil {
		return corev1.Taint{}, fmt.Errorf("taint %s: %w", plaintext.Quote(text), err)
	}
	return id.With(value), nil
}

func unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && strings.ContainsAny(value[:1], `"'`) {
		return value[1 : n-1]
	}
	return value
}

// ParseEffect reads an effect in any letter case, with or without underscores.
func ParseEffect(text string) (corev1.TaintEffect, error) {
	text = strings.TrimSpace(text)
	plain := strings.ReplaceAll(text, "_", "")
	for _, effect := range effects {
		if strings.EqualFold(plain, effect) {
			return corev1.TaintEffect(effect), nil
		}
	}
	if strings.HasSuffix(text, "-") {
		return "", fmt.Errorf("effect %s: %w", plaintext.Quote(text), ErrRemoval)
	}
	return "", fmt.Errorf("unknown effect %s; %s", plaintext.Quote(text), plaintext.Hint(plain, effects))
}

// CheckKey applies the API server's validation of taint and label keys.
func CheckKey(key string) error {
	if strings.Contains(key, "=") {
		return fmt.Errorf("invalid key %s: a key cannot hold \"=\"; give the value separately", plaintext.Quote(key))
	}
	return invalid("key", key, validation.IsQualifiedName(key))
}

// CheckValue applies the API server's validation of taint and label values.
func CheckValue(value string) error {
	return invalid("value", value, validation.IsValidLabelValue(value))
}

func invalid(what, text string, problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	// The API server's messages end in examples and a regular expression.
	problem, _, _ := strings.Cut(problems[0], " (e.g.")
	if hint := plaintext.PasteHint(text); hint != "" {
		return fmt.Errorf("invalid %s %s%s", what, plaintext.Quote(text), hint)
	}
	if strings.ContainsAny(text, " \t") {
		problem = "it holds a space"
	}
	return fmt.Errorf("invalid %s %s: %s", what, plaintext.Quote(text), problem)
}

// Split is the reverse of Text. Unlike Parse it checks nothing, since it is for what has been recorded.
func Split(text string) (t corev1.Taint) {
	if i := strings.LastIndexByte(text, ':'); i >= 0 {
		text, t.Effect = text[:i], corev1.TaintEffect(text[i+1:])
	}
	t.Key, t.Value, _ = strings.Cut(text, "=")
	return t
}
