package revisions

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// snapshot is all that a Store knows at one time. It is never changed once it is current.
type snapshot struct {
	// stored holds each scope's records in order, and last the one that counts. They are all that there are up to
	// the resourceVersion seen, and listed is when they were last listed.
	stored map[string][]*record
	last   map[string]record
	seen   uint64
	listed time.Time

	// held has the main scope and each granted team, and is nil until everything has been read.
	// What is held outlives its record.
	held map[string]held
	// lost holds, for each scope that has had a policy and has no record, the hashes that the policy may have had.
	lost map[string]string
	// lostRevisions and lostJoined are what ledgers name, and the cluster is known not to have.
	lostRevisions []uint64
	lostJoined    uint64

	paused bool
	whole  *policy.Policy
}

// held is a record, with its text parsed as the one kind of policy or the other.
// Both are nil if it has no text that is of use.
type held struct {
	record
	main *policy.Policy
	team *policy.TeamPolicy
}

// isStored reports whether what is held for a scope is in the cluster, in the present format.
func (now *snapshot) isStored(scope string) bool {
	h := now.held[scope]
	isEmpty := len(h.Policies) == 0 && h.Refusal == nil
	return isEmpty || h.name != "" && h.resourceVersion == now.last[scope].resourceVersion && !h.partial
}

// hashes returns, by scope, the hash of each policy that is in force or lost.
func (now *snapshot) hashes() map[string]string {
	all := map[string]string{}
	maps.Copy(all, now.lost)
	for scope, h := range now.held {
		if hash := h.latest().Hash; hash != "" {
			all[scope] = hash
		}
	}
	return all
}

// laterOf returns those of some revisions that are later than the main policy's.
func (now *snapshot) laterOf(revisions sets.Set[uint64]) []uint64 {
	return slices.DeleteFunc(sets.List(revisions), func(revision uint64) bool {
		return now.whole.ID == "" || revision <= now.whole.Revision
	})
}

func (s *Store) recordsChanged(_, now **record) {
	if s.records.Err() != nil && now == nil {
		return
	}
	stored, last := map[string][]*record{}, map[string]record{}
	for r := range s.records.All {
		if r != nil {
			stored[r.scope] = append(stored[r.scope], r)
		}
	}
	for scope, records := range stored {
		slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.number, b.number) })
		last[scope] = folded(records)
	}
	s.update(func(next *snapshot) {
		next.stored, next.last, next.seen, next.listed = stored, last, max(s.records.Version(), 1), s.records.Asked()
	})
}

// update makes a new snapshot current.
func (s *Store) update(edit func(*snapshot)) {
	s.writing.Lock()
	was := s.current.Load()
	next := new(*was)
	edit(next)
	if next.stored != nil && s.configMap.Listed() && s.status.Listed() && s.oldHistory.Listed() {
		s.hold(was, next)
		next.join(was)
	}
	s.current.Store(next)
	if s.keeper != nil {
		s.keeper.storeChanged(was, next)
	}
	s.writing.Unlock()

	if s.plansDiffer(was, next) {
		s.Changed()
	}
	s.news.Notify()
}

func (s *Store) plansDiffer(was, is *snapshot) bool {
	a, b := was.whole, is.whole
	if a.ID != b.ID || a.Paused != b.Paused || a.Revision != b.Revision ||
		!maps.Equal(was.lost, is.lost) || !slices.Equal(was.lostRevisions, is.lostRevisions) {
		return true
	}
	if a.TeamsSyncedTo == b.TeamsSyncedTo {
		return false
	}
	_, joined := s.Stamps()
	return joined > a.TeamsSyncedTo // Those nodes have been left alone until now.
}

// hold settles which record counts for each scope.
func (s *Store) hold(was, next *snapshot) {
	isFirst, main := was.held == nil, s.holdOne(Main, was.held[Main], next.last[Main])
	if isFirst || len(main.Policies) == 0 {
		// An earlier release has the later word if it ran again after a rollback.
		earlier, latest := earlierMain(s.status.Any(), s.oldHistory.Any()), main.latest()
		if e := earlier.latest(); e.Hash != latest.Hash && e.Time.After(latest.Time) {
			main = s.parsed(Main, earlier, held{})
		}
	}
	next.held = map[string]held{Main: main}
	for team := range cmp.Or(main.main, policy.None()).Teams {
		next.held[team] = s.holdOne(team, was.held[team], next.last[team])
	}
	// The annotation counts at once, even while no replica runs or no record can be written.
	next.paused = main.main != nil && policy.Paused(s.configMap.Any(), main.Paused)

	if isFirst {
		next.lost = hashesIn(s.status.Any())
	}
	next.lost = maps.Clone(next.lost)
	maps.DeleteFunc(next.lost, func(scope, _ string) bool {
		h, granted := next.held[scope]
		return len(h.Policies) > 0 || !granted && main.main != nil
	})
}

func (s *Store) holdOne(scope string, was held, last record) held {
	if !last.replaces(was.record) {
		return was
	}
	return s.parsed(scope, last, was)
}

// parsed parses a record's text, unless that has been done.
func (s *Store) parsed(scope string, r record, was held) (h held) {
	var err error
	h.record = r
	wasParsed := was.main != nil || was.team != nil
	switch hash, candidate := r.latest().Hash, s.Candidate(); {
	case hash == "":
		return h
	case hash == was.latest().Hash && wasParsed:
		h.main, h.team = was.main, was.team
		return h
	case scope != Main:
		h.team, err = behavior.Language.ParseAcceptedTeam(scope, r.files)
	case candidate != nil && candidate.Hash == hash:
		h.main = candidate.Own()
	default:
		h.main, err = behavior.Language.ParseAccepted(r.files)
	}
	if h.team != nil {
		h.team.Revision = r.resourceVersion
	}
	if err != nil {
		s.Log.Error("a stored policy is of no use", "team", scope, "policy", r.latest().Hash, "error", err)
	} else {
		s.Log.Info("policy in force", "team", scope, "policy", r.latest().Hash)
	}
	return h
}

// join makes the whole policy from what is held.
func (now *snapshot) join(was *snapshot) {
	sameRecord := func(a, b held) bool { return a.resourceVersion == b.resourceVersion && a.main == b.main }
	whole := was.whole
	if !maps.EqualFunc(was.held, now.held, sameRecord) || !maps.Equal(was.lost, now.lost) || was.paused != now.paused {
		hashes, parts := now.hashes(), map[string]*policy.TeamPolicy{}
		for scope, h := range now.held {
			part := policy.TeamPolicy{Lineage: policy.Lineage{Lost: hashes[scope]}}
			if h.team != nil {
				part = *h.team
				part.Lineage, part.Revision = h.lineage(), min(part.Revision, h.resourceVersion)
			}
			parts[scope] = &part
		}
		whole = policy.None().After(parts[Main].Lineage)
		delete(parts, Main)
		if h := now.held[Main]; h.main != nil {
			whole = h.main.After(h.lineage()).AtRevision(max(h.latest().Revision, 1)).Join(parts)
			whole.Paused = whole.Paused || now.paused
		}
	}
	now.whole = new(*whole)
	now.whole.TeamsSyncedTo = max(now.seen, now.lostJoined)
}
