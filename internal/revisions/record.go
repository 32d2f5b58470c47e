package revisions

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	formatVersion = 1
	// room is what etcd takes in one request by default, less some to spare.
	room = 3<<19 - 32<<10
)

// state is what the replicas have decided about one scope. It is a stored format.
type state struct {
	// Policies is the history. The first is in force.
	Policies []Entry `json:"policies"`
	// Seen is the resourceVersion of the ConfigMap that last changed the state.
	Seen uint64 `json:"seen,omitempty"`
	// Spent and Tracked are those of a [policy.Lineage].
	Spent   string `json:"spent,omitempty"`
	Tracked bool   `json:"tracked,omitempty"`
	// Paused keeps a pause in force if the annotation goes.
	Paused bool `json:"paused,omitempty"`
	// Refusal is set while the ConfigMap holds an edit that needs confirming.
	Refusal *Refusal `json:"refusal,omitempty"`
}

// latest returns the zero Entry if there has never been a policy.
func (s state) latest() Entry { return append(slices.Clip(s.Policies), Entry{})[0] }

func (s state) lineage() policy.Lineage {
	l := policy.Lineage{Since: s.latest().Time, Spent: s.Spent, Tracked: s.Tracked}
	if len(s.Policies) > 1 {
		l.Previous = s.Policies[1].Hash
	}
	return l
}

// format is the data of a ControllerRevision. That of bf1c19f has only Version and Text.
type format struct {
	Version int `json:"version"`
	state
	// Text is a team's policy in force.
	// A replica of bf1c19f that could not read it there would take the team's taints off.
	policy.Text
	// Packed holds the other texts of the history by hash, compressed.
	Packed []byte `json:"packed,omitempty"`
}

func decode(object *appsv1.ControllerRevision) (f format, err error) {
	err = json.Unmarshal(object.Data.Raw, &f)
	if f.Version != formatVersion {
		err = fmt.Errorf("it has format version %d, and this taintkeeper reads version %d", f.Version, formatVersion)
	}
	return f, err
}

// texts leaves out what is damaged. A text is filed under the hash that it really has.
func (f format) texts() map[string]policy.Text {
	var packed map[string]policy.Text
	_ = kube.Unpack(f.Packed, &packed)
	all := map[string]policy.Text{}
	for _, text := range append(slices.Collect(maps.Values(packed)), f.Text) {
		all[policy.Hash(text.Files())] = text
	}
	return all
}

// record is one ControllerRevision, with only the text that is in force.
// The zero value is that of a scope which has none.
type record struct {
	scope, name     string
	number          int64
	resourceVersion uint64
	state
	files map[string][]byte
	// partial is whether it has only one entry of the history, and the records before it have the rest.
	partial bool
	// err is why it cannot be read.
	err error
}

// recordOf returns nil for somebody else's ControllerRevision.
func recordOf(object *appsv1.ControllerRevision) *record {
	r := &record{
		scope: object.Labels[names.Team], name: object.Name,
		number: object.Revision, resourceVersion: kube.Revision(object),
	}
	if r.name != nameOf(r.scope, r.number) {
		return nil
	}
	var f format
	f, r.err = decode(object)
	r.state, r.partial = f.state, f.Policies == nil
	if r.partial {
		r.state = earlierTeamState(object, f.Text)
	}
	text, known := f.Text, len(f.Data)+len(f.BinaryData) > 0
	if !known {
		text, known = f.texts()[r.latest().Hash]
	}
	if known {
		r.files = text.Files()
	}
	return r
}

// nameOf has the number, so that of two replicas which would replace the same record only one does.
func nameOf(scope string, number int64) string {
	if scope == Main {
		return fmt.Sprint(names.MainRevisions, number)
	}
	return fmt.Sprint(names.TeamRevisions, scope, "-", number)
}

// folded returns the last of a scope's records that can be read, with the whole history. They must be in order.
func folded(records []*record) (last record) {
	for _, r := range records {
		if r.err != nil {
			continue
		}
		earlier := last.Policies
		last = *r
		if r.partial {
			last.Policies = pushed(earlier, r.latest())
		}
	}
	return last
}

// replaces reports whether a stored record is to be used in place of the one that is held.
func (r record) replaces(held record) bool {
	switch {
	case r.name == "" || r.resourceVersion == held.resourceVersion:
		return false
	case r.resourceVersion < held.resourceVersion: // etcd has been restored.
		return true
	default: // One with an older policy comes from a backup, or from a replica that is behind.
		olderPolicy := r.latest().Hash != held.latest().Hash && r.latest().Time.Before(held.latest().Time)
		return r.number >= held.number && !olderPolicy
	}
}

// newObject drops the oldest texts until the rest fit.
func newObject(scope string, number int64, s state, texts map[string]policy.Text) *appsv1.ControllerRevision {
	object := &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{Name: nameOf(scope, number), Annotations: kube.Unpruned}, Revision: number,
	}
	f, kept := format{Version: formatVersion, state: s}, s.Policies
	f.Policies = append([]Entry{}, s.Policies...)
	if scope != Main {
		object.Labels = map[string]string{names.Team: scope}
		f.Text, kept = texts[s.latest().Hash], kept[min(len(kept), 1):]
	}
	for ; ; kept = kept[:len(kept)-1] {
		packed := map[string]policy.Text{}
		for _, e := range kept {
			if text, known := texts[e.Hash]; known {
				packed[e.Hash] = text
			}
		}
		// Strings, numbers and the times of this era cannot fail to encode.
		f.Packed, _ = kube.Pack(packed)
		object.Data.Raw, _ = json.Marshal(f)
		if len(object.Data.Raw) <= room || len(kept) <= 1 {
			return object
		}
	}
}
