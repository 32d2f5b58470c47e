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

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// team is a grant, and the policy that its team has now.
type team struct {
	// nodes is the grant's selection, and key the one taint key in it. It also has the label tier.
	nodes, key string
	// isolated is for a story that compares clusters. The team then shares neither turns nor the gate with the main policy.
	// ownsKey is whether the main policy has no rule for the team's key.
	isolated, ownsKey bool
	rules             []rule
	policy            *policy.TeamPolicy
	// contested is whether the main policy has ever had a rule for its key.
	contested bool
}

func drawGrant(t *rapid.T) team {
	return team{nodes: pick(t, "grant", "nodeNames: 'n[02]'", "nodeSelector: pool=x"), key: pick(t, "key", "a", "a", "b", "e")}
}

func (tm *team) grants(id string) bool { return strings.HasPrefix(id, tm.key+":") }

// modelOf returns the team's rules and then the main policy's, as the model takes them.
func (tm *team) modelOf(p policyModel) policyModel {
	if tm == nil {
		return p
	}
	tm.contested = tm.contested || slices.ContainsFunc(p.rules, func(r rule) bool { return tm.grants(r.taint) })
	var own []rule
	for _, written := range tm.rules {
		for i, id := range allTaints {
			r := written
			r.id, r.name, r.taint, r.team, r.yields, r.twoTaints = r.id+i, "t/"+r.name, id, tm, tm.contested, false
			if tm.grants(id) && (written.taint == id || written.taint == "*") {
				own = append(own, r)
			}
		}
		if written.labels && !tm.grants(written.taint) {
			own = append(own, rule{name: "t/" + written.name, taint: "only a label", warn: written.warn, team: tm, yields: true})
		}
	}
	p.rules = append(own, p.rules...)
	return p
}

func (tm *team) evicts() bool { return tm.key == "e" }

func (tm *team) has(node *corev1.Node) bool {
	if strings.HasPrefix(tm.nodes, "nodeNames") {
		return node.Name == "n0" || node.Name == "n2"
	}
	return node.Labels["pool"] == "x"
}

// beside takes out of the main policy what the story leaves to the team.
func (tm *team) beside(p policyModel) policyModel {
	if tm != nil {
		p.rules = slices.DeleteFunc(slices.Clone(p.rules), func(r rule) bool {
			return tm.ownsKey && tm.grants(r.taint) || tm.evicts() && tm.isolated && noExecute(r.taint) && r.gives()
		})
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

// drawRules draws any rules and guards, for any key and node. That is what is left of a policy whose grant was once wider.
func (tm *team) drawRules(t *rapid.T) []rule {
	rules := rapid.SliceOfN(rapid.Custom(drawRule), 1, 4).Draw(t, "the team's rules")
	for i := range rules {
		r := &rules[i]
		r.name = strconv.Itoa(i)
		if !r.gives() && sometimes(t, "wild", 2) {
			r.taint = "*"
		} else if own := map[string]string{"a": closes, "b": repels, "e": evicts}[tm.key]; noExecute(own) == noExecute(r.taint) && sometimes(t, "granted", 2) {
			r.taint = own
		}
	}
	return rules
}

// withTeam gives a story a team that edits its policy now and then. Often the main policy leaves the team's key alone.
func withTeam(t *rapid.T, story []event) []event {
	grant := drawGrant(t)
	grant.ownsKey = sometimes(t, "the key is the team's alone", 2)
	for _, rules := range rapid.SliceOfN(rapid.Custom(grant.drawRules), 1, 3).Draw(t, "the team's edits") {
		story = slices.Insert(story, rapid.IntRange(0, len(story)).Draw(t, "at"), event{text: "the team edits", do: func(c *cluster) { c.editTeam(rules) }})
	}
	return slices.Insert(story, 0, event{text: "a team is granted " + grant.key + " on " + grant.nodes, do: func(c *cluster) {
		c.team = new(grant)
		c.use(c.main)
	}})
}

func TestEveryStoryWithATeamKeepsThePromisesAndSettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, story := drawStory(t, 3)
		play(t, p, withTeam(t, story))
	})
}

func TestNoTeamChangesAnythingOutsideItsGrant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, story := drawStory(t, 2)
		// A replica that is behind refuses what a later ledger protects, and so goes by who wrote last.
		story = slices.DeleteFunc(story, func(e event) bool { return strings.Contains(e.text, "webhook misses") })
		grant := drawGrant(t)
		grant.isolated = true
		edits := rapid.MapOfN(rapid.IntRange(0, len(story)-1), rapid.Custom(grant.drawRules), 1, 3).Draw(t, "edits")

		with, without := newCluster(t), newCluster(t)
		t.Log(grant.mainText(p))
		for _, c := range []*cluster{with, without} {
			c.team = new(grant)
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
			if rules, edited := edits[i]; edited {
				with.editTeam(rules)
			}
			t.Logf("%#v", e)
			for _, c := range []*cluster{with, without} {
				e.do(c)
				c.model.observe(false)
				c.pass(e.then)
			}
			compare()
		}
		with.settle()
		without.settle()
		compare()
	})
}

// parseTeam returns the whole policy as it would be after an edit of the team's.
func (c *cluster) parseTeam(rules []rule) (*policy.TeamPolicy, *policy.Policy) {
	text := strings.TrimPrefix(policyModel{rules: rules}.String(), "allow: {groups: ops}\n")
	c.t.Log("the team writes", text)
	p, err := behavior.Language.ParseAcceptedTeam("t", filesOf(text))
	require.NoError(c.t, err)
	p.Revision = uint64(c.version + 1)
	return p, c.policy.Join(map[string]*policy.TeamPolicy{"t": p})
}

func (c *cluster) editTeam(rules []rule) {
	own, whole := c.parseTeam(rules)
	c.team.policy, c.team.rules = own, slices.Clone(rules)
	for i := range rules {
		c.team.rules[i].id = 1000*(c.version+1000) + i*len(allTaints)
	}
	c.load(whole)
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
