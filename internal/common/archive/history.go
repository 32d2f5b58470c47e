package archive

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// HistorySize is how many policies the history keeps.
const HistorySize = 10

// History is the last good policies. It is also the stored format.
type History struct {
	Version int `json:"version"`
	// UID is that of the ConfigMap that it was written to.
	UID types.UID `json:"uid"`
	// Policies has the newest first.
	Policies []Entry `json:"policies"`
	// Texts is keyed by hash. It lacks those for which there was no room.
	Texts map[string]policy.Text `json:"texts"`
}

// Entry is one time that a policy came into force.
type Entry struct {
	Hash string    `json:"hash"`
	Time time.Time `json:"time"`
	// User is empty for an edit that no webhook saw, and for one that is Disputed.
	User string `json:"user"`
	// Disputed is whether several users made the same edit at once, so that it is not known whose was stored.
	Disputed bool `json:"disputed,omitempty"`
	// Revision is the policy ConfigMap's resourceVersion, or 0 if that was in another cluster. A team's are counted from 1.
	Revision uint64 `json:"revision"`
}

// ReadHistory returns the stored history, which may be empty.
func ReadHistory(ctx context.Context, cluster kube.Cluster) (*History, error) {
	var h History
	_, err := historyStore.read(ctx, cluster, &h)
	return &h, err
}

// Find returns the hash that starts with a prefix, and that policy's files.
func (h *History) Find(prefix string) (string, map[string][]byte, error) {
	var found []string
	for _, e := range h.Policies {
		if strings.HasPrefix(e.Hash, prefix) && !slices.Contains(found, e.Hash) {
			found = append(found, e.Hash)
		}
	}
	if len(found) != 1 {
		return "", nil, fmt.Errorf("%q matches %d of the policies in the history, and must match one; see \"taintkeeper history\"", prefix, len(found))
	}
	text, kept := h.Texts[found[0]]
	if !kept {
		return "", nil, fmt.Errorf("the history had no room for the text of policy %s", found[0])
	}
	return found[0], text.Files(), nil
}

// sighting is a replica's knowledge that a policy was in force.
type sighting struct {
	Entry
	files map[string][]byte
}

// add takes in what a replica saw, in any order and however often, and reports whether anything was new.
func (h *History) add(stored metav1.Object, sightings []sighting) bool {
	before, texts := slices.Clone(h.Policies), len(h.Texts)
	for i, e := range h.Policies {
		// After a restore, revisions cannot be compared with new ones. The entries keep their order.
		if h.UID != stored.GetUID() || e.Revision > kube.Revision(stored) {
			h.Policies[i].Revision = 0
		}
	}
	for _, s := range sightings {
		h.insert(s.Entry)
	}
	h.Version, h.UID, h.Policies = formatVersion, stored.GetUID(), h.Policies[:min(len(h.Policies), HistorySize)]

	known := map[string]policy.Text{}
	maps.Copy(known, h.Texts)
	for _, s := range sightings {
		known[s.Hash] = policy.TextOf(s.files)
	}
	h.Texts = map[string]policy.Text{}
	for _, e := range h.Policies {
		if text, ok := known[e.Hash]; ok {
			h.Texts[e.Hash] = text
		}
	}
	return !slices.Equal(before, h.Policies) || len(h.Texts) != texts
}

func (h *History) insert(e Entry) {
	at := slices.IndexFunc(h.Policies, func(other Entry) bool { return other.Revision <= e.Revision })
	if at < 0 {
		at = len(h.Policies)
	}
	// Replicas see the same edit, and a new annotation gives the same text a new revision.
	for _, i := range []int{at, at - 1} {
		if i >= 0 && i < len(h.Policies) && h.Policies[i].Hash == e.Hash {
			h.Policies[i] = h.Policies[i].Joined(e)
			return
		}
	}
	h.Policies = slices.Insert(h.Policies, at, e)
}

// Joined returns the entry with what another replica knows of its author.
func (e Entry) Joined(other Entry) Entry {
	rivals := e.User != "" && other.User != "" && e.User != other.User && e.Revision == other.Revision
	switch {
	case rivals || e.Disputed || other.Disputed:
		e.User, e.Disputed = "", true
	case e.User == "" && other.User != "":
		e.User, e.Time = other.User, other.Time
	}
	return e
}

// shrink drops the oldest text. The previous policy's goes last: a rollback needs
// it, and the policy in force is saved in the status ConfigMap too.
func (h *History) shrink() bool {
	byWorth := slices.Clone(h.Policies)
	if len(byWorth) > 1 {
		byWorth[0], byWorth[1] = byWorth[1], byWorth[0]
	}
	var kept []string
	for _, e := range byWorth {
		if _, has := h.Texts[e.Hash]; has && !slices.Contains(kept, e.Hash) {
			kept = append(kept, e.Hash)
		}
	}
	if len(kept) > 0 {
		delete(h.Texts, kept[len(kept)-1])
	}
	return len(kept) > 0
}
