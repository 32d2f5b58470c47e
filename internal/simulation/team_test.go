package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// team is a grant, and the policy that its team has now.
type team struct {
	// nodes is the grant's selection, and key the one taint key in it. It also has the label tier.
	nodes, key string
	policy     *policy.TeamPolicy
}

func (tm *team) evicts() bool { return tm.key == "e" }

func (tm *team) has(node *corev1.Node) bool {
	if strings.HasPrefix(tm.nodes, "nodeNames") {
		return node.Name == "n0" || node.Name == "n2"
	}
	return node.Labels["pool"] == "x"
}

// beside leaves NoExecute to a team that has it. The two would share turns, and evict each other's pods.
func (tm *team) beside(p policyModel) policyModel {
	if tm != nil && tm.evicts() {
		p.rules = slices.DeleteFunc(slices.Clone(p.rules), func(r rule) bool { return noExecute(r.taint) && r.gives() })
	}
	return p
}

// mainText gives the main policy the grant, and a rule that the team's label must not reach.
func (tm *team) mainText(p policyModel) string {
	if tm == nil {
		return p.String()
	}
	effects := "NoSchedule, PreferNoSchedule"
	p.rules = append(slices.Clone(p.rules), rule{name: "by-tier", pool: "tier", taint: "tiered:NoSchedule"})
	if tm.evicts() {
		effects += ", NoExecute"
	}
	return p.String() + fmt.Sprintf("teams: [{name: t, namespace: t, %s, keys: [%s, tier], effects: [%s]}]", tm.nodes, tm.key, effects)
}

func (tm *team) join(main *policy.Policy) *policy.Policy {
	if tm == nil {
		return main
	}
	return main.Join(map[string]*policy.TeamPolicy{"t": tm.policy})
}

// drawTeamText draws any rules and guards, for any key and node. That is what is left of a policy whose grant was once wider.
func drawTeamText(t *rapid.T) string {
	var p policyModel
	for i, r := range rapid.SliceOfN(rapid.Custom(drawRule), 1, 4).Draw(t, "the team's rules") {
		r.name = strconv.Itoa(i)
		if !r.gives() && sometimes(t, "wild", 2) {
			r.taint = "*"
		}
		p.rules = append(p.rules, r)
	}
	return strings.TrimPrefix(p.String(), "allow: {groups: ops}\n")
}

func TestNoTeamChangesAnythingOutsideItsGrant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, story := drawStory(t, 2)
		// A replica that is behind refuses what a later ledger protects, and so goes by who wrote last.
		story = slices.DeleteFunc(story, func(e event) bool { return strings.Contains(e.text, "webhook misses") })
		grant := team{nodes: pick(t, "grant", "nodeNames: 'n[02]'", "nodeSelector: pool=x"), key: pick(t, "key", "a", "a", "b", "e")}
		edits := rapid.MapOfN(rapid.IntRange(0, len(story)-1), rapid.Custom(drawTeamText), 1, 3).Draw(t, "edits")

		with, without := newCluster(t), newCluster(t)
		t.Log(grant.mainText(p))
		for _, c := range []*cluster{with, without} {
			c.team, c.model.muted = new(grant), true
			c.use(p)
		}
		everGranted := map[string]bool{}
		compare := func() {
			for name, node := range with.nodes {
				everGranted[name] = everGranted[name] || grant.has(node)
				require.Equal(t, grant.outside(without.nodes[name], everGranted[name]), grant.outside(node, everGranted[name]), "isolation: node %s", name)
			}
		}
		for i, e := range story {
			if text, edited := edits[i]; edited {
				with.editTeam(text)
			}
			t.Logf("%#v", e)
			for _, c := range []*cluster{with, without} {
				e.do(c)
				c.pass(e.then)
			}
			compare()
		}
		with.settle()
		without.settle()
		compare()
	})
}

func (c *cluster) editTeam(text string) {
	c.t.Log("the team writes", text)
	p, err := policy.ParseAcceptedTeam("t", filesOf(text))
	require.NoError(c.t, err)
	c.version++
	p.Revision, c.team.policy = uint64(c.version), p
	c.policy = c.team.join(c.policy)
	c.leader.planAll()
}

// outside returns a node's taints and labels, and which taints are protected, less what the team may change there.
func (tm *team) outside(node *corev1.Node, granted bool) map[string]string {
	all := map[string]string(taintsOf(node))
	for id := range all {
		if strings.Contains(node.Annotations[names.Protected], strconv.Quote(id)) {
			all[id] += " (protected)"
		}
	}
	maps.Copy(all, node.Labels)
	maps.DeleteFunc(all, func(id, _ string) bool {
		key, _, _ := strings.Cut(id, ":")
		hasEffect := !noExecute(id) || tm.evicts()
		return granted && hasEffect && (key == tm.key || key == "tier")
	})
	return all
}
