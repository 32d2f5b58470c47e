package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/archive"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/policystore"
	"github.com/taintkeeper/taintkeeper/internal/common/replicas"
	"github.com/taintkeeper/taintkeeper/internal/common/teams"
)

// Subject is the policy that a command is about: the main one, or a team's.
type Subject interface {
	// ConfigMap returns its ConfigMap as that was last read, or nil. It must not be changed.
	ConfigMap() *corev1.ConfigMap
	// InForce returns its text in force, which is empty if there is none.
	InForce() policystore.Version
	// Problem says why the ConfigMap is not in force, or is nil if it is.
	Problem() error
}

type teamView struct {
	name, namespace string
	configMap       *corev1.ConfigMap
	files           map[string][]byte
	problem         error
}

func (t *teamView) ConfigMap() *corev1.ConfigMap { return t.configMap }
func (t *teamView) InForce() policystore.Version { return policystore.Version{Files: t.files} }
func (t *teamView) Problem() error               { return t.problem }

// VerdictWait is how long a command gives the replicas to judge an edit that was stored just now.
const VerdictWait = 3 * time.Second

// Open returns a State that has read the policy in force, for a command.
func Open(ctx context.Context, cluster kube.Cluster) (*State, error) {
	return OpenFor(ctx, cluster, "")
}

// OpenFor is Open for a command that is about a team's policy, if a team is named.
func OpenFor(ctx context.Context, cluster kube.Cluster, team string) (*State, error) {
	s := New(ctx, cluster, slog.New(slog.DiscardHandler))
	if team != "" {
		s.team = &teamView{name: team}
	}
	for deadline := time.Now().Add(VerdictWait); ; {
		err := s.Load(ctx)
		unjudged := errors.Is(s.Subject().Problem(), policystore.ErrUnjudged)
		if err != nil || !unjudged || time.Now().After(deadline) || !kube.Sleep(ctx, 50*time.Millisecond) {
			return s, err
		}
	}
}

// Load reads the policy in force, and the subject's ConfigMap, once.
func (s *State) Load(ctx context.Context) error {
	err := s.Policies.Load(ctx)
	if err == nil && len(s.Policies.Policy().Teams) > 0 {
		err = s.Teams.Load(ctx)
	}
	t := s.team
	if err != nil || t == nil {
		return err
	}
	grant, err := s.Policy().Grant(t.name)
	if err != nil {
		return err
	}
	t.namespace, t.files = grant.Namespace, s.Teams.InForce(t.name)
	t.configMap, err = teams.ReadConfigMap(ctx, s.Cluster, grant)
	t.problem = s.TeamProblem(t.name, t.configMap)
	return err
}

// TeamProblem says why a team's ConfigMap, which may be nil, is not in force.
func (s *State) TeamProblem(team string, configMap *corev1.ConfigMap) error {
	var refusal *policystore.Verdict
	if report := s.Report(); report != nil {
		refusal = report.Unconfirmed[team]
	}
	return teams.Problem(s.Policy(), team, configMap, refusal)
}

// Report returns the leader's report on the policy in force, or nil.
func (s *State) Report() *replicas.Report {
	return replicas.ParseReport(s.Policies.Report(), s.Policy().ID)
}

// Subject returns the policy that the command is about.
func (s *State) Subject() Subject {
	if s.team != nil {
		return s.team
	}
	return s.Policies
}

// Home returns the namespace of the subject's ConfigMap.
func (s *State) Home() string {
	if s.team != nil {
		return s.team.namespace
	}
	return s.Cluster.Namespace
}

// History returns the last good policies of a team or, with none, the main ones.
func (s *State) History(ctx context.Context, team string) (*archive.History, error) {
	if team != "" {
		return teams.ReadHistory(ctx, s.Cluster, team)
	}
	return archive.ReadHistory(ctx, s.Cluster)
}

// RequirePolicy explains that the subject has no policy in force, or returns nil if it has.
func (s *State) RequirePolicy() error {
	if s.Policy().Hash != "" {
		return nil
	}
	return fmt.Errorf("no policy is in force in namespace %s: %w", s.Home(), s.Subject().Problem())
}
