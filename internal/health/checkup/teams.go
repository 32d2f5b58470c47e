package checkup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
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
// unread names the teams whose ConfigMaps the caller may not read.
func readTeams(ctx context.Context, s *state.State) (all map[string]*corev1.ConfigMap, unread []string, err error) {
	_, err = kube.Poll(ctx, state.JudgementWait, func() (bool, error) {
		all, unread, err = teamConfigMaps(ctx, s)
		for name, grant := range s.Policy().Teams {
			if errors.Is(s.Policies.Problem(name, all[grant.Namespace]), revisions.ErrUnjudged) {
				return false, s.Load(ctx)
			}
		}
		return true, err
	})
	return all, unread, err
}

func teamConfigMaps(
	ctx context.Context, s *state.State,
) (all map[string]*corev1.ConfigMap, unread []string, err error) {
	all = map[string]*corev1.ConfigMap{}
	named := metav1.ListOptions{FieldSelector: "metadata.name=" + names.PolicyConfigMap}
	err = kube.Each(ctx, s.Cluster.CoreV1().ConfigMaps(""), named, func(configMap *corev1.ConfigMap) error {
		all[configMap.Namespace] = nil
		if s.Policy().TeamIn(configMap.Namespace) != nil {
			all[configMap.Namespace] = configMap
		}
		return nil
	})
	if !apierrors.IsForbidden(err) {
		return all, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(s.Policy().Teams)) {
		all[s.Policy().Teams[name].Namespace], err = s.Policies.ConfigMap(ctx, name)
		if apierrors.IsForbidden(err) {
			unread = append(unread, name)
		} else if err != nil {
			return nil, nil, err
		}
	}
	return all, unread, nil
}

func (c *checker) checkTeams(s *state.State, configMaps map[string]*corev1.ConfigMap, unread []string) {
	p := s.Policy()
	if len(unread) > 0 {
		c.warnf("you may not read the ConfigMaps of %s (%s), so it is not known whether those are in force",
			plaintext.Count(len(unread), "team"), plaintext.Some(unread, 3))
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
		if p.For(name).Lost != "" {
			c.problem(fmt.Sprintf("the stored policy of team %q is lost: "+
				"its taints stay, new nodes do not get them, and the gate is not updated", name),
				"have the team apply its policy again, or remove its grant")
		}
		if !slices.Contains(unread, name) {
			row.LastError = c.checkTeam(row, p.For(name), s.Policies.Problem(name, configMaps[grant.Namespace]))
		}
		if _, err := behavior.Language.ParseTeam(grant, s.Policies.Files(name)); err != nil && own.Hash != "" {
			first, _, _ := strings.Cut(err.Error(), "\n")
			c.warnf("the policy of team %q no longer fits its grant; "+
				"a key or an effect outside that is not in force, and its next edit must fit: %s", name, first)
		}
		c.Teams = append(c.Teams, row)
	}
}

// checkTeam returns the problem as text. A team that has never had a policy has none.
func (c *checker) checkTeam(t Team, inForce *policy.Policy, problem error) string {
	missing := errors.Is(problem, revisions.ErrMissing)
	neverHadOne := missing && t.Policy == ""
	if problem == nil || neverHadOne {
		return ""
	}
	subject := fmt.Sprintf("the ConfigMap of team %q", t.Name)
	if missing {
		c.warnf(`%s is missing, so its last good policy is in force; `+
			`to end that, apply "rules: []" or remove the team's grant`, subject)
	} else {
		c.checkEdit(subject, t.Namespace, inForce, problem)
	}
	return plaintext.Clip(problem.Error(), 2000)
}
