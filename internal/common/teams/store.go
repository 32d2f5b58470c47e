package teams

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

// checkPeriod is how often the Store makes sure that no ledger knows of a later policy than it does.
const checkPeriod = 5 * time.Second

// Options connects a Store to the rest of the process.
type Options struct {
	Cluster kube.Cluster
	Log     *slog.Logger
	// Changed is called when a team's policy in force has changed.
	Changed func()
	// LatestInLedgers returns the latest revision of a team's policy that some node's ledger names.
	LatestInLedgers func() uint64
}

// Store holds each team's policy in force. Readers take no lock.
type Store struct {
	Options
	current atomic.Pointer[snapshot]
	// writing guards changes to current, and joining those to joined.
	writing, joining sync.Mutex
	joined           atomic.Pointer[joined]
	// again has the records listed anew, and news is raised at every change to them.
	again, news kube.Signal
}

type snapshot struct {
	teams map[string]held
	// seen is the resourceVersion up to which every record is known, or 0 before the first list.
	seen uint64
	// generation counts the changes that a joined policy must follow.
	generation int
}

// held is what is stored for one team.
type held struct {
	// records is in order. Only inForce, the last that can be read, keeps its text.
	records []*record
	inForce *record
	policy  *policy.TeamPolicy
}

func (h held) number() uint64 {
	if len(h.records) == 0 {
		return 0
	}
	return h.records[len(h.records)-1].Revision
}

type joined struct {
	main, whole *policy.Policy
	generation  int
}

// NewStore returns a Store that holds nothing yet.
func NewStore(o Options) *Store {
	s := &Store{Options: o, again: kube.NewSignal(), news: kube.NewSignal()}
	s.current.Store(&snapshot{})
	return s
}

// Synced reports whether the records have been read.
func (s *Store) Synced() bool { return s.current.Load().seen != 0 }

// InForce returns the text of a team's policy in force, or nil.
func (s *Store) InForce(team string) map[string][]byte {
	if r := s.current.Load().teams[team].inForce; r != nil {
		return r.Files()
	}
	return nil
}

// Join returns a main policy with those of its teams. It remembers the answer for the main policy that is in force.
func (s *Store) Join(main *policy.Policy) *policy.Policy {
	if len(main.Teams) == 0 {
		return main
	}
	if whole := s.remembered(main); whole != nil {
		return whole
	}
	s.joining.Lock()
	defer s.joining.Unlock()
	if whole := s.remembered(main); whole != nil {
		return whole
	}
	now, policies := s.current.Load(), map[string]*policy.TeamPolicy{}
	for name := range main.Teams {
		policies[name] = now.teams[name].policy
	}
	whole := main.Join(policies)
	whole.Seen = max(now.seen, 1)
	s.joined.Store(&joined{main, whole, now.generation})
	return whole
}

func (s *Store) remembered(main *policy.Policy) *policy.Policy {
	j := s.joined.Load()
	if j == nil || j.generation != s.current.Load().generation {
		return nil
	}
	sameText := j.main.Hash == main.Hash && j.main.Lineage == main.Lineage
	if !sameText || j.main.Revision != main.Revision || j.main.Paused != main.Paused {
		return nil
	}
	return j.whole
}

// Load reads the records once.
func (s *Store) Load(ctx context.Context) error {
	var all []*record
	m := s.newMirror()
	err := kube.Each(ctx, m.source, allTeams, func(object *appsv1.ControllerRevision) error { all = append(all, recordOf(object)); return nil })
	if err != nil {
		return fmt.Errorf("reading the teams' policies: %w", err)
	}
	m.Replace(all)
	return nil
}

var allTeams = metav1.ListOptions{LabelSelector: names.Team}

// Follow keeps the Store up to date until ctx ends.
func (s *Store) Follow(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		for kube.Sleep(ctx, checkPeriod) {
			if seen := s.current.Load().seen; seen != 0 && s.LatestInLedgers() > seen {
				s.Relist()
			}
		}
	})
	followAfresh(ctx, s.again, func(ctx context.Context) {
		m := s.newMirror()
		kube.Follow(ctx, m.source, allTeams, m)
	})
}

// Relist makes the Store read everything again. It answers from what it holds meanwhile.
func (s *Store) Relist() { s.again.Raise() }

// relistPeriod bounds how long a watch can be silently wrong.
const relistPeriod = 10 * time.Minute

// followAfresh starts follow anew at each signal, and from time to time, until ctx ends.
func followAfresh(ctx context.Context, again kube.Signal, follow func(context.Context)) {
	for ctx.Err() == nil {
		following, cancel := context.WithCancel(ctx)
		var group sync.WaitGroup
		group.Go(func() { follow(following) })
		again.Wait(ctx, relistPeriod)
		cancel()
		group.Wait()
	}
}
