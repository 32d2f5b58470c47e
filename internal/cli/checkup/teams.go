package checkup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/common/forecast"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/policystore"
	"github.com/taintkeeper/taintkeeper/internal/common/state"
	"github.com/taintkeeper/taintkeeper/internal/common/teams"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Team is the state of one team's policy.
type Team struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Policy is the hash of its policy in force, or "".
	Policy string `json:"policy"`
	// Nodes counts those in its grant, and Rules its rules and guards.
	Nodes     int    `json:"nodes"`
	Rules     int    `json:"rules"`
	LastError string `json:"lastError"`
}

// readTeams returns the policy ConfigMaps by namespace, once the replicas have had time to judge them.
func readTeams(ctx context.Context, s *state.State) (map[string]*corev1.ConfigMap, error) {
	for deadline := time.Now().Add(state.VerdictWait); ; {
		all, unjudged := map[string]*corev1.ConfigMap{}, false
		err := kube.Each(ctx, s.Cluster.CoreV1().ConfigMaps(""), teams.Named, func(configMap *corev1.ConfigMap) error {
			all[configMap.Namespace] = nil
			if team := s.Policy().TeamIn(configMap.Namespace); team != nil {
				all[configMap.Namespace] = configMap
				unjudged = unjudged || errors.Is(s.TeamProblem(team.Name, configMap), policystore.ErrUnjudged)
			}
			return nil
		})
		if err != nil || !unjudged || time.Now().After(deadline) || !kube.Sleep(ctx, 100*time.Millisecond) {
			return all, err
		}
		if err := s.Load(ctx); err != nil {
			return nil, err
		}
	}
}

func (c *checker) checkTeams(s *state.State, configMaps map[string]*corev1.ConfigMap, unread error) {
	p := s.Policy()
	if unread != nil && len(p.Teams) > 0 {
		c.problem("it is not known whether the teams' ConfigMaps are in force: "+unread.Error(), "check that you have both roles named taintkeeper-viewer")
	}
	for _, namespace := range slices.Sorted(maps.Keys(configMaps)) {
		if namespace != c.cluster.Namespace && p.TeamIn(namespace) == nil {
			c.warnf("%s", policy.NoTeamIn(namespace))
		}
	}
	if len(p.Teams) == 0 {
		return
	}
	nodes := map[string]labels.Set{}
	for node := range forecast.All(c.nodes) {
		nodes[node.Name] = planner.AsSelected(node).Labels
	}
	for _, name := range slices.Sorted(maps.Keys(p.Teams)) {
		grant, own := p.Teams[name], p.For(name).Own()
		row := Team{Name: name, Namespace: grant.Namespace, Policy: own.Hash, Rules: len(own.Names())}
		for node, set := range nodes {
			if grant.Selects(node, set) {
				row.Nodes++
			}
		}
		if unread == nil {
			row.LastError = c.checkTeam(row, p.For(name), s.TeamProblem(name, configMaps[grant.Namespace]))
		}
		if _, err := policy.ParseTeam(grant, s.Teams.InForce(name)); err != nil && own.Hash != "" {
			first, _, _ := strings.Cut(err.Error(), "\n")
			c.warnf("only a part of the policy of team %q is in force: %s", name, first)
		}
		c.Teams = append(c.Teams, row)
	}
}

// checkTeam returns the problem as text. A team that has never had a policy has none.
func (c *checker) checkTeam(t Team, inForce *policy.Policy, problem error) string {
	missing := errors.Is(problem, policystore.ErrMissing)
	neverHadOne := missing && t.Policy == ""
	if problem == nil || neverHadOne {
		return ""
	}
	subject := fmt.Sprintf("the ConfigMap of team %q", t.Name)
	if missing {
		c.problem(subject+" is missing, so its last good policy is in force", `apply it again, with "rules: []" to retire every rule, or remove the team's grant`)
	} else {
		c.checkEdit(subject, t.Namespace, inForce, problem)
	}
	return plaintext.Clip(problem.Error(), 2000)
}
