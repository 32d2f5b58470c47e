package teams

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// source notes the resourceVersion of each list.
type source struct {
	appsv1client.ControllerRevisionInterface
	listed uint64
}

func (s *source) List(ctx context.Context, o metav1.ListOptions) (*appsv1.ControllerRevisionList, error) {
	list, err := s.ControllerRevisionInterface.List(ctx, o)
	if err == nil {
		version, _ := strconv.ParseUint(list.ResourceVersion, 10, 64) // One that is no number counts as 0.
		s.listed = max(s.listed, version)
	}
	return list, err
}

// mirror feeds a Store from one watch.
type mirror struct {
	store  *Store
	source *source
	failed func(error)
}

func (s *Store) newMirror() mirror {
	// A list has every policy that a ledger named before it was made, unless a restore has lost that for good.
	from := &source{s.Cluster.AppsV1().ControllerRevisions(s.Cluster.Namespace), max(s.LatestInLedgers(), 1)}
	return mirror{s, from, kube.LogFailures(s.Log, "cannot watch the teams' policies; the last ones stay in force")}
}

func (mirror) Trim(object runtime.Object) *record {
	return recordOf(object.(*appsv1.ControllerRevision)) //nolint:errcheck // The collection is of those.
}

func (m mirror) Health(err error) { m.failed(err) }

func (m mirror) Replace(all []*record) {
	byTeam := map[string][]*record{}
	for _, r := range all {
		byTeam[r.team] = append(byTeam[r.team], r)
	}
	m.store.change(func(next *snapshot) {
		teams := make(map[string]held, len(byTeam))
		for team, records := range byTeam {
			teams[team] = m.store.hold(records, next.teams[team])
		}
		next.teams, next.seen = teams, m.source.listed
	})
}

func (m mirror) Put(r *record) {
	m.store.change(func(next *snapshot) {
		was := next.teams[r.team]
		next.teams[r.team], next.seen = m.store.hold(append(was.without(r), r), was), max(next.seen, r.resourceVersion)
	})
}

func (m mirror) Delete(r *record) {
	m.store.change(func(next *snapshot) {
		h := next.teams[r.team]
		h.records = h.without(r)
		next.teams[r.team] = h
		switch {
		case len(h.records) == 0:
			delete(next.teams, r.team)
		case h.inForce != nil && h.inForce.name == r.name: // The text of the one before is not held.
			m.store.Relist()
		}
	})
}

func (h held) without(r *record) []*record {
	return slices.DeleteFunc(slices.Clone(h.records), func(other *record) bool { return other.name == r.name })
}

// hold puts in force the last of a team's records that can be read.
func (s *Store) hold(records []*record, was held) held {
	slices.SortFunc(records, byNumber)
	h := held{records: records}
	for i, r := range slices.Backward(records) {
		if h.inForce != nil {
			bare := *r
			bare.Text = policy.Text{}
			records[i] = &bare
			continue
		}
		if was.inForce != nil && was.inForce.name == r.name && was.inForce.Hash == r.Hash {
			h.inForce, h.policy = r, was.policy
			if h.policy.Lineage != r.lineage {
				h.policy = new(*h.policy)
				h.policy.Lineage = r.lineage
			}
			continue
		}
		p, err := policy.ParseAcceptedTeam(r.team, r.Files())
		if err := cmp.Or(r.err, err); err != nil {
			s.Log.Error("a team's stored policy is of no use", "team", r.team, "name", r.name, "error", err)
			continue
		}
		p.Lineage, p.Revision = r.lineage, r.resourceVersion
		h.inForce, h.policy = r, p
		s.Log.Info("policy in force", "team", r.team, "policy", p.Hash)
	}
	return h
}

func (s *Store) change(edit func(*snapshot)) {
	s.writing.Lock()
	was := s.current.Load()
	next := &snapshot{teams: map[string]held{}, seen: was.seen, generation: was.generation}
	maps.Copy(next.teams, was.teams)
	edit(next)
	samePolicies := maps.EqualFunc(was.teams, next.teams, func(a, b held) bool { return a.policy == b.policy })
	if !samePolicies || next.seen != was.seen {
		next.generation++
	}
	s.current.Store(next)
	s.writing.Unlock()

	s.news.Raise()
	// Nodes whose ledgers were ahead have been left alone until now.
	if ahead := s.LatestInLedgers(); !samePolicies || ahead > was.seen {
		s.Changed()
	}
}
