package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
)

// Subject is the policy that a command is about: the main one, or a team's.
type Subject struct {
	Scope string
	// ConfigMap is as it was last loaded, or nil. It must not be changed.
	ConfigMap *corev1.ConfigMap
	// Problem says why the ConfigMap is not in force, or is nil if it is.
	Problem error
}

// JudgementWait is how long a command gives the replicas to judge an edit that was stored just now.
const JudgementWait = 3 * time.Second

// Open returns a State that has read the policy in force, for a command that is about a scope.
func Open(ctx context.Context, cluster kube.Cluster, scope string) (*State, error) {
	s := New(ctx, cluster, slog.New(slog.DiscardHandler))
	s.Subject.Scope = scope
	_, err := kube.Poll(ctx, JudgementWait, func() (bool, error) {
		err := s.Load(ctx)
		return !errors.Is(s.Subject.Problem, revisions.ErrUnjudged), err
	})
	return s, err
}

// Load reads the policy in force, and the subject's ConfigMap, once.
func (s *State) Load(ctx context.Context) error {
	scope := s.Subject.Scope
	err := s.Policies.Load(ctx)
	if err == nil && scope != revisions.Main {
		_, err = s.Policy().Grant(scope)
	}
	if err != nil {
		return err
	}
	s.Subject.ConfigMap, err = s.Policies.ConfigMap(ctx, scope)
	s.Subject.Problem = s.Policies.Problem(scope, s.Subject.ConfigMap)
	return err
}

// Report returns the leader's report on the policy in force, or nil.
func (s *State) Report() *replicas.Report {
	return replicas.ParseReport(s.Policies.Report(), s.Policy().ID)
}

// Home returns the namespace of the subject's ConfigMap.
func (s *State) Home() string { return s.Policies.Home(s.Policy()) }

// RequirePolicy explains that the subject has no policy in force, or returns nil if it has.
func (s *State) RequirePolicy() error {
	if s.Policy().Hash != "" {
		return nil
	}
	return fmt.Errorf("no policy is in force in namespace %s: %w", s.Home(), s.Subject.Problem)
}
