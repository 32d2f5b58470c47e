package archive

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/policy"
)

// An edit that the webhook admits may never be stored: the API server can still refuse it, or
// another may be first. So a policy's author is known only once the stored ConfigMap is seen.

// author is who stored a text.
type author struct {
	hash, user string
	time       time.Time
	// disputed is whether the edits of several users would have stored the very same.
	disputed bool
}

// Authors matches the edits that one replica has admitted with what is stored.
type Authors struct {
	admitted []audit.Record
	// latest is that of the text which the ConfigMap has now.
	latest author
}

// Admit takes in any audit record about the policy.
func (a *Authors) Admit(r audit.Record) {
	if r.Decision == audit.PolicyChanged && r.Object != "" {
		a.admitted = append(a.admitted[max(len(a.admitted)-10*HistorySize, 0):], r)
	}
}

// See takes in a stored version of the policy ConfigMap, or nil.
func (a *Authors) See(configMap *corev1.ConfigMap) {
	if configMap == nil {
		a.latest = author{}
		return
	}
	hash, object := policy.Hash(policy.Files(configMap)), audit.Fingerprint(configMap)
	if hash == a.latest.hash {
		return
	}
	a.latest = author{hash: hash}
	a.admitted = slices.DeleteFunc(a.admitted, func(r audit.Record) bool {
		if r.Policy == hash && r.Object == object {
			a.latest.disputed = a.latest.disputed || cmp.Or(a.latest.user, r.User) != r.User
			a.latest.user, a.latest.time = r.User, r.Time
		}
		return r.Policy == hash
	})
}

// Sign returns the entry with its author, if that is known.
func (a *Authors) Sign(e Entry) Entry {
	switch {
	case a.latest.hash != e.Hash || a.latest.user == "":
	case a.latest.disputed:
		e.Disputed = true
	default:
		e.User, e.Time = a.latest.user, a.latest.time
	}
	return e
}
