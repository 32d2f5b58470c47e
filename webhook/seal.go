package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// seal binds a new ledger to the one write that it was made for. It is checked
// only while that write is admitted, so stored ledgers outlive the key.
func seal(key []byte, w planner.Write, annotations map[string]string) string {
	var uid, version string
	if w.Old != nil {
		uid, version = string(w.Old.UID), w.Old.ResourceVersion
	}
	mac := hmac.New(sha256.New, key)
	for _, part := range []string{
		w.New.Name, uid, version, w.Actor.Username, annotations[names.Ledger],
		annotations[names.Protected], annotations[names.Guarded],
	} {
		mac.Write(fmt.Appendf(nil, "%d:%s", len(part), part))
	}
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// sealed reports whether the write's ledger was made for it under one of the keys.
func sealed(keys [][]byte, w planner.Write) bool {
	got := w.New.Annotations[names.Seal]
	return got != "" && w.Old != nil && got != w.Old.Annotations[names.Seal] &&
		slices.ContainsFunc(keys, func(key []byte) bool {
			return hmac.Equal([]byte(got), []byte(seal(key, w, w.New.Annotations)))
		})
}
