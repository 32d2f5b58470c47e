// Package teams brings the teams' own policies into force.
//
// A replica's [Keeper] checks each edit of a team's ConfigMap, and stores a good one as a ControllerRevision
// in taintkeeper's namespace. Those are the team's history, and the latest is in force. Replicas and commands alike
// read only them, through a [Store], so they agree, and nothing in a team's namespace can delay them.
package teams

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/archive"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

const formatVersion = 1

// format is the data of a ControllerRevision.
type format struct {
	Version int `json:"version"`
	// Previous is the hash of the team's policy before it.
	Previous string `json:"previous,omitempty"`
	// Main is the revision of the main policy that granted it.
	Main uint64 `json:"main"`
	policy.Text
}

// record is one ControllerRevision.
type record struct {
	archive.Entry
	team, name string
	// resourceVersion orders it among those of all teams.
	resourceVersion uint64
	format
	// lineage has its Spent from an annotation, since the object's data cannot change.
	lineage policy.Lineage
	// err is why it cannot be read.
	err error
}

func recordOf(object *appsv1.ControllerRevision) *record {
	r := &record{team: object.Labels[names.Team], name: object.Name, resourceVersion: kube.Revision(object)}
	r.err = json.Unmarshal(object.Data.Raw, &r.format)
	if r.Version != formatVersion {
		r.err = fmt.Errorf("it has format version %d, and this taintkeeper reads version %d", r.Version, formatVersion)
	}
	r.Entry = archive.Entry{
		Hash: policy.Hash(r.Files()), Time: object.CreationTimestamp.UTC(), Revision: uint64(max(object.Revision, 0)),
		User: object.Annotations[names.User], Disputed: object.Annotations[names.Disputed] != "",
	}
	r.lineage = policy.Lineage{Previous: r.Previous, Since: r.Time}
	r.lineage.Spent, r.lineage.Tracked = object.Annotations[names.Spent]
	return r
}

// newObject names the object by its number, so that of two replicas which would add to the same history only one does.
func newObject(team string, e archive.Entry, spent string, f format) *appsv1.ControllerRevision {
	f.Version = formatVersion
	data, _ := json.Marshal(f) // Strings and numbers cannot fail to encode.
	return &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Name:        fmt.Sprintf("%s%s-%d", names.TeamRevisions, team, e.Revision),
			Labels:      map[string]string{names.Team: team},
			Annotations: labels.Merge(kube.Unpruned, annotationsOf(e, spent)),
		},
		Revision: int64(e.Revision), //nolint:gosec // It counts edits.
		Data:     runtime.RawExtension{Raw: data},
	}
}

func annotationsOf(e archive.Entry, spent string) map[string]string {
	if e.Disputed {
		return map[string]string{names.Spent: spent, names.User: "", names.Disputed: "true"}
	}
	return map[string]string{names.Spent: spent, names.User: e.User}
}

func byNumber(a, b *record) int { return cmp.Compare(a.Revision, b.Revision) }

// ReadHistory returns a team's last good policies.
func ReadHistory(ctx context.Context, cluster kube.Cluster, team string) (*archive.History, error) {
	var all []*record
	err := kube.Each(ctx, cluster.AppsV1().ControllerRevisions(cluster.Namespace), metav1.ListOptions{LabelSelector: names.Team + "=" + team},
		func(object *appsv1.ControllerRevision) error { all = append(all, recordOf(object)); return nil })
	if err != nil {
		return nil, fmt.Errorf("reading the history of team %q: %w", team, err)
	}
	slices.SortFunc(all, byNumber)
	h := &archive.History{Texts: map[string]policy.Text{}}
	for _, r := range slices.Backward(all) {
		if r.err == nil && len(h.Policies) < archive.HistorySize {
			h.Policies, h.Texts[r.Hash] = append(h.Policies, r.Entry), r.Text
		}
	}
	return h, nil
}
