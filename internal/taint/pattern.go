package taint

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// Pattern is KEY or KEY:EFFECT, where * matches any text.
type Pattern struct {
	Key    string
	Effect corev1.TaintEffect // empty for any
}

// ParsePattern reads a Pattern.
func ParsePattern(text string) (Pattern, error) {
	key, effect, hasEffect := strings.Cut(text, ":")
	p := Pattern{Key: strings.TrimSpace(key)}
	if strings.Contains(key, "=") {
		return p, fmt.Errorf("pattern %s has a value; write KEY or KEY:EFFECT", plaintext.Quote(text))
	}
	if hasEffect && strings.TrimSpace(effect) != "*" {
		var err error
		p.Effect, err = ParseEffect(effect)
		if err != nil {
			return p, fmt.Errorf("pattern %s: %w", plaintext.Quote(text), err)
		}
	}
	// A pattern is sound if some valid key matches it.
	err := CheckKey(strings.ReplaceAll(p.Key, "*", "x"))
	switch {
	case err == nil:
		return p, nil
	case strings.HasSuffix(p.Key, "-"):
		return p, fmt.Errorf("pattern %s: %w", plaintext.Quote(text), ErrRemoval)
	case p.Wild():
		return p, fmt.Errorf("pattern %s matches no valid key", plaintext.Quote(text))
	default:
		return p, err
	}
}

// String returns KEY or KEY:EFFECT.
func (p Pattern) String() string { return strings.TrimSuffix(ID(p).String(), ":") }

// ForTheLock returns KEY:EFFECT or KEY:*, as a ledger lists the patterns that are guarded.
func (p Pattern) ForTheLock() string { return p.Key + ":" + cmp.Or(string(p.Effect), "*") }

// Wild reports whether the pattern can match more than one key.
func (p Pattern) Wild() bool { return strings.Contains(p.Key, "*") }

// Matches reports whether the pattern covers a taint.
func (p Pattern) Matches(id ID) bool {
	return cmp.Or(p.Effect, id.Effect) == id.Effect && glob(p.Key, id.Key)
}

// Overlaps reports whether some key matches both patterns.
func (p Pattern) Overlaps(other Pattern) bool {
	if !p.Wild() || !other.Wild() {
		return glob(p.Key, other.Key) || glob(other.Key, p.Key)
	}
	// A star of each can take in all that the other has in its middle, so only the ends count.
	a, b := strings.Split(p.Key, "*"), strings.Split(other.Key, "*")
	lastOfA, lastOfB := a[len(a)-1], b[len(b)-1]
	startAlike := strings.HasPrefix(a[0], b[0]) || strings.HasPrefix(b[0], a[0])
	return startAlike && (strings.HasSuffix(lastOfA, lastOfB) || strings.HasSuffix(lastOfB, lastOfA))
}

// glob differs from path.Match in that * also matches a slash.
func glob(pattern, text string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	if !wild {
		return head == text
	}
	text, found := strings.CutPrefix(text, head)
	for found {
		head, pattern, wild = strings.Cut(pattern, "*")
		if !wild {
			return strings.HasSuffix(text, head)
		}
		_, text, found = strings.Cut(text, head)
	}
	return false
}
