package revisions

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// An edit that the webhook admits may never be stored: the API server can still refuse it, or
// another may be first. So a policy's author is known only once the stored ConfigMap is seen.

// authors matches the edits that one replica has admitted with what is stored.
type authors struct {
	admitted []audit.Record
	// latest stands for the ConfigMap's present text, from the first version that had it.
	latest Entry
}

func (a *authors) admit(r audit.Record) {
	kept := audit.Record{Policy: r.Policy, Object: r.Object, User: plaintext.Clip(r.User, 500)}
	a.admitted = append(a.admitted[max(len(a.admitted)-10*HistorySize, 0):], kept)
}

// see takes in a stored version of the ConfigMap, or nil.
func (a *authors) see(configMap *corev1.ConfigMap) {
	if configMap == nil {
		a.latest = Entry{}
		return
	}
	hash, object := policy.Hash(policy.Files(configMap)), audit.Fingerprint(configMap)
	if hash == a.latest.Hash {
		return
	}
	a.latest = Entry{Hash: hash, Revision: kube.Revision(configMap)}
	a.admitted = slices.DeleteFunc(a.admitted, func(r audit.Record) bool {
		if r.Policy == hash && r.Object == object {
			a.latest = a.latest.by(Entry{User: r.User})
		}
		return r.Policy == hash
	})
}

// signed returns a history in which the entry for the ConfigMap's present text has its author, if that is known.
func (a *authors) signed(history []Entry) []Entry {
	history = slices.Clone(history)
	for i, e := range slices.Backward(history) {
		if e.Hash == a.latest.Hash && e.Revision >= a.latest.Revision {
			history[i] = e.by(a.latest)
			break
		}
	}
	return history
}

// by returns the entry with what another says of its author.
func (e Entry) by(other Entry) Entry {
	rivals := e.User != "" && other.User != "" && e.User != other.User
	e.User, e.Disputed = cmp.Or(e.User, other.User), rivals || e.Disputed || other.Disputed
	if e.Disputed {
		e.User = ""
	}
	return e
}
