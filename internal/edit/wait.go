package edit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/health/checkup"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// replicaWait is how long replicas get to take up a policy.
const replicaWait = 30 * time.Second

const (
	pollPeriod = 100 * time.Millisecond
	// syncPollPeriod is longer, because that wait can last for minutes.
	syncPollPeriod = 500 * time.Millisecond
)

// Outcome is how far the replicas have come with a policy.
type Outcome struct {
	backfill.Outcome
	// Leader is the leader's last report on it, and is empty until there is one.
	Leader replicas.Report
}

// AwaitInForce waits until the replicas hold the policy that is stored now. That must have the hash, if one is given.
func AwaitInForce(ctx context.Context, s *state.State, hash string) error {
	ready := readyReplicas(ctx, s)
	var behind error
	err := wait.PollUntilContextTimeout(ctx, pollPeriod, replicaWait, true, func(ctx context.Context) (bool, error) {
		if err := s.Load(ctx); err != nil {
			return false, err
		}
		if hash != "" && hash != s.Policy().Hash && hash != storedHash(s) {
			return false, ErrReplaced
		}
		var isFinal bool
		isFinal, behind = lag(ctx, s, cmp.Or(hash, s.Policy().Hash), ready)
		return isFinal, nil
	})
	if behind != nil && !errors.Is(err, ErrReplaced) {
		return fmt.Errorf("the edit is stored, but %w; see \"taintkeeper status\"", behind)
	}
	return err
}

// AwaitSync is AwaitInForce for an edit that another tool makes. Until ctx ends it also waits for the edit to be
// stored, for replicas to start and for the API server to answer. With no hash it goes by the ConfigMap.
func AwaitSync(ctx context.Context, s *state.State, hash string, progress func(behind error)) error {
	behind, wanted := errors.New("the cluster does not answer"), hash
	err := wait.PollUntilContextCancel(ctx, syncPollPeriod, true, func(ctx context.Context) (isFinal bool, _ error) {
		found := s.Load(ctx)
		wanted = cmp.Or(hash, storedHash(s))
		switch {
		case found != nil:
			isFinal = apierrors.IsForbidden(found) || apierrors.IsUnauthorized(found)
		case wanted == "":
			found = s.Subject.Problem
		case wanted != s.Policy().Hash && wanted != storedHash(s):
			found = fmt.Errorf("it has not been stored; the ConfigMap holds %s", cmp.Or(storedHash(s), "none"))
		default:
			isFinal, found = lag(ctx, s, wanted, readyReplicas(ctx, s))
		}
		if ctx.Err() != nil { // The last question was cut short.
			return false, nil
		}
		behind = found
		if !isFinal {
			progress(behind)
		}
		return isFinal, nil
	})
	if err != nil {
		behind = fmt.Errorf("%w, and %w", behind, context.Cause(ctx))
	}
	if behind != nil {
		return fmt.Errorf("%s is not in force: %w", cmp.Or(wanted, "the ConfigMap's policy"), behind)
	}
	return nil
}

func readyReplicas(ctx context.Context, s *state.State) int {
	deployment, err := replicas.Deployment(ctx, s.Cluster)
	if err != nil {
		return 0
	}
	return int(deployment.Status.ReadyReplicas)
}

func storedHash(s *state.State) string {
	if s.Subject.ConfigMap == nil {
		return ""
	}
	return policy.Hash(policy.Files(s.Subject.ConfigMap))
}

// lag says why a policy that has been stored is not in force on every replica.
// isFinal is whether waiting would change nothing.
func lag(ctx context.Context, s *state.State, hash string, ready int) (isFinal bool, behind error) {
	if hash != s.Policy().Hash {
		return !errors.Is(s.Subject.Problem, revisions.ErrUnjudged), s.Subject.Problem
	}
	behind = whoIsBehind(replicas.Ask(ctx, s.Cluster, ready), s, s.Policy())
	return behind == nil, behind
}

// ErrReplaced ends the wait for a policy that is no longer the one stored.
var ErrReplaced = errors.New("the edit was stored, but somebody has made another since")

func whoIsBehind(view replicas.View, s *state.State, p *policy.Policy) error {
	for _, r := range view.States {
		if r.ID() != p.ID || r.Paused != p.Paused {
			return fmt.Errorf("replica %s has not taken it up", r.Name)
		}
	}
	// For a caller who may not ask the replicas, the leader's word has to do.
	report := s.Report()
	reported := report != nil && report.Paused == p.Paused
	if len(view.States) > 0 || reported {
		return nil
	}
	return errors.New("no replica has taken it up")
}

// AwaitBackfill watches the leader's work, and writes nothing itself. It returns when nothing
// is due, or when the rest is not going to be done. The state must have read the nodes.
func AwaitBackfill(ctx context.Context, s *state.State, progress func(due int)) (Outcome, error) {
	var last Outcome
	hash := s.Policy().Hash
	watching, stop := context.WithCancel(ctx)
	defer stop()
	look := func(now backfill.Outcome) {
		last.Outcome = ownShare(now, s.Policy())
		if report := s.Report(); report != nil {
			last.Leader = *report
		}
		progress(last.Waiting)
		if last.Waiting <= last.Paused || last.Leader.BackfillOff || last.OnlyFailures() || s.Policy().Hash != hash {
			stop()
		}
	}
	var err error
	if world, hidden := checkup.ReplicasWorld(ctx, s); hidden.Objects == nil {
		_, err = backfill.Once(watching, s, backfill.Options{World: world}, look)
	} else {
		err = followLeader(watching, s, look)
	}
	switch {
	case s.Policy().Hash != hash:
		return last, ErrReplaced
	case err != nil && ctx.Err() != nil:
		return last, fmt.Errorf("the policy is in force, but the wait for backfill ended with %s still due: %w",
			plaintext.Count(last.Waiting, "node"), context.Cause(ctx))
	default:
		return last, nil
	}
}

// followLeader goes by the leader's reports until ctx ends. It is for a caller who cannot read all that the rules do.
func followLeader(ctx context.Context, s *state.State, look func(backfill.Outcome)) error {
	go s.Policies.Follow(ctx)
	start := time.Now()
	return wait.PollUntilContextCancel(ctx, pollPeriod, true, func(context.Context) (bool, error) {
		// A new rule is frozen until the leader has read what it needs.
		r := s.Report()
		mayPass := r != nil && r.Counts[planner.Frozen] > 0 && time.Since(start) < state.JudgementWait
		if r != nil && !mayPass {
			now := schedule.Progress{
				Summary: schedule.Summary{Nodes: r.Nodes, Total: r.Counts, Rules: r.Rules},
				Waiting: r.Counts[planner.Due], Held: r.Counts[planner.Held],
			}
			if r.Paused {
				now.Paused = now.Waiting
			}
			look(backfill.Outcome{Progress: now})
		}
		return false, nil
	})
}

// ownShare leaves out of an outcome what only the rules of another text wait for: a team's, or the main policy's.
func ownShare(o backfill.Outcome, p *policy.Policy) backfill.Outcome {
	own, othersDue := schedule.Counts{}, 0
	o.Rules = slices.DeleteFunc(slices.Clone(o.Rules), func(r schedule.RuleCounts) bool {
		if narrowedAway := r.Retired && p.Team == ""; p.TeamOf(r.Name) != p.Team && !narrowedAway {
			othersDue += r.Counts[planner.Due]
			return true
		}
		for state, n := range r.Counts {
			own[state] += n
		}
		return false
	})
	if othersDue > 0 {
		o.Waiting, o.Paused = min(o.Waiting, own[planner.Due]), min(o.Paused, own[planner.Due])
	}
	if len(p.Teams) > 0 {
		o.Held = min(o.Held, own[planner.Held])
		o.Total[planner.Frozen] = min(o.Total[planner.Frozen], own[planner.Frozen])
	}
	return o
}

// OnlyFailures reports whether nodes are due, but only those that the leader keeps failing on.
func (o Outcome) OnlyFailures() bool { return o.Waiting > 0 && o.Waiting <= o.Leader.Failing }
