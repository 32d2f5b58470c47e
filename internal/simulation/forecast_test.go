package simulation

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// The same story is told to two clusters, and then one of them gets an edit. Nothing else happens to either.
func TestAnEditEndsAsItsForecastSaidAndIsCalledRiskyIfItIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, story := drawStory(t, 1)
		hasTeam := sometimes(t, "a team", 2)
		if hasTeam {
			story = withTeam(t, story)
		}
		edited, unedited := tell(t, p, story), tell(t, p, story)
		edited.calm()
		unedited.calm()

		current := edited.policy
		saved := impact.Cluster{World: edited.world(), Nodes: forecast.Snapshot(maps.Clone(edited.nodes)), Own: &corev1.PodSpec{NodeSelector: map[string]string{"no": "node"}}}
		var report *impact.Report
		if hasTeam && sometimes(t, "the team edits", 3) {
			edited.editTeam(edited.team.drawRules(t))
			report = impact.Compare(t.Context(), edited.policy.For("t"), current.For("t"), saved)
		} else {
			_, mainAfter := drawEdit(t)
			edited.use(mainAfter(edited))
			report = impact.Compare(t.Context(), edited.policy, current, saved)
		}
		edited.settle()
		unedited.settle()

		for _, o := range report.Edited.Outcomes {
			foretold := planner.Applied(saved.Nodes.Get(o.Name, nil), o.Changes)
			require.Equal(t, marksOf(foretold, report.Edited.Policy), marksOf(edited.nodes[o.Name], report.Edited.Policy), "forecast: node %s", o.Name)
		}
		if harm := harmDone(saved.Nodes, unedited, edited); harm != "" {
			require.NotEmpty(t, report.ToConfirm, "risk: the edit was not called risky, and %s", harm)
		}
	})
}

// calm ends all trouble, and leaves backfill where it is. The forecast knows neither pods, nor how long a node has queued.
func (c *cluster) calm() {
	c.down, c.blind, c.stale, c.budgetSpent = false, false, "", false
	for _, m := range c.machines {
		m.pods = nil
	}
	c.now = c.now.Add(interval)
	c.model.observe(false)
	c.leader = newLeader(c)
	p := c.main
	p.paused = false
	c.use(p)
}

// marksOf returns the taints and labels of a node that a policy's forecast is about. The node controller takes the birth taint off.
func marksOf(node *corev1.Node, p *policy.Policy) map[string]string {
	all := taintsOf(node)
	if p.Team == "" {
		maps.Copy(all, node.Labels)
	}
	maps.DeleteFunc(all, func(id, _ string) bool { return id == birth || p.Team != "" && !p.Teams[p.Team].GrantsKey(id[:1]) })
	return all
}

// harmDone goes by what is on the nodes of the two clusters, and by what their webhooks let a user do.
func harmDone(before forecast.Nodes, unedited, edited *cluster) string {
	var running, evicted, closed int
	for name, node := range edited.nodes {
		without, was := unedited.nodes[name], before.Get(name, nil)
		for id := range taintsOf(without) {
			if unedited.protects(without, id) && !edited.protects(node, id) {
				return "it lifted the protection of " + id + " on " + name
			}
		}
		if taintsOf(was).has(joining) || taintsOf(was).has(birth) {
			running++ // It may be, and so counts against the share.
			continue
		}
		gained := func(ids ...string) int {
			return min(1, len(slices.DeleteFunc(ids, func(id string) bool {
				return !taintsOf(node).has(id) || taintsOf(without).has(id) || taintsOf(was).has(id)
			})))
		}
		running, evicted, closed = running+1, evicted+gained(evicts, evictsToo), closed+gained(closes)
	}
	switch {
	case evicted > 1:
		return "it gave NoExecute to several nodes"
	case closed > 2 && 2*closed > running:
		return "it closed most nodes"
	default:
		return ""
	}
}

// protects reports whether a user who is not allowed is refused the removal of a taint.
func (c *cluster) protects(node *corev1.Node, id string) bool {
	asked := node.DeepCopy()
	drop(id)(asked)
	_, refusal := c.admit(planner.Write{Old: node, New: asked, Actor: actors["dev"]})
	return refusal != ""
}
