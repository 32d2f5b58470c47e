package revisions

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// HistorySize is how many policies a scope's history keeps.
const HistorySize = 10

// Entry is one time that a policy came into force.
type Entry struct {
	Hash string    `json:"hash"`
	Time time.Time `json:"time"`
	// User is empty for an edit that no webhook saw, and for one that is Disputed.
	User string `json:"user"`
	// Disputed is whether several users made the same edit at once, so that it is not known whose was stored.
	Disputed bool `json:"disputed,omitempty"`
	// Revision is the resourceVersion of the ConfigMap that brought the policy.
	Revision uint64 `json:"revision"`
}

// pushed returns a history with a later entry.
func pushed(history []Entry, e Entry) []Entry {
	if len(history) > 0 && history[0].Hash == e.Hash {
		return history
	}
	return slices.Concat([]Entry{e}, history[:min(len(history), HistorySize-1)])
}

// History is a scope's last good policies. It is also the format of the ConfigMap that earlier releases kept.
type History struct {
	// Policies has the newest first.
	Policies []Entry `json:"policies"`
	// Texts is keyed by hash. It lacks those for which there was no room.
	Texts map[string]policy.Text `json:"texts"`
	// revision is the resourceVersion of the newest record that the cluster had when Texts was read.
	revision uint64
}

// Find returns the files of the policy whose hash starts with a prefix.
func (h *History) Find(prefix string) (map[string][]byte, error) {
	found := sets.New[string]()
	for _, e := range h.Policies {
		if strings.HasPrefix(e.Hash, prefix) {
			found.Insert(e.Hash)
		}
	}
	if found.Len() != 1 {
		return nil,
			fmt.Errorf("%q matches %d of the policies in the history, and must match one; see \"taintkeeper history\"",
				prefix, found.Len())
	}
	hash, _ := found.PopAny()
	text, kept := h.Texts[hash]
	if !kept {
		return nil, fmt.Errorf("the history had no room for the text of policy %s, or has lost it", hash)
	}
	return text.Files(), nil
}

// History returns a scope's history. It reads the earlier texts from the cluster, since they are not held in memory.
func (s *Store) History(ctx context.Context, scope string) (*History, error) {
	h, selector := &History{Texts: map[string]policy.Text{}}, names.Team+"="+scope
	if scope == Main {
		selector = "!" + names.Team
		maps.Copy(h.Texts, earlierHistory(s.oldHistory.Any()).Texts)
	}
	selection := metav1.ListOptions{LabelSelector: selector}
	err := kube.Each(ctx, s.objects(), selection, func(object *appsv1.ControllerRevision) error {
		if f, err := decode(object); err == nil && object.Name == nameOf(scope, object.Revision) {
			maps.Copy(h.Texts, f.texts())
			h.revision = max(h.revision, kube.Revision(object))
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading the history: %w", err)
	}
	held := s.current.Load().held[scope]
	h.Policies = held.Policies
	if held.files != nil {
		h.Texts[held.latest().Hash] = policy.TextOf(held.files)
	}
	return h, nil
}
