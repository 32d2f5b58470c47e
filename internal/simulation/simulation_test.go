package simulation

import (
	"errors"
	"flag"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"
)

// TestMain seeds the stories. -rapid.seed=0 -rapid.checks=N explores further.
func TestMain(m *testing.M) {
	if errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000"), flag.Set("rapid.nofailfile", "true")) != nil {
		os.Exit(2)
	}
	os.Exit(m.Run())
}

// drawStory returns a first policy, and events.
func drawStory(t *rapid.T, chapters int) (policyModel, []event) {
	var p policyModel
	for i, r := range rapid.SliceOfN(rapid.Custom(drawRule), 1, 3).Draw(t, "rules") {
		r.id, r.name = -1-i, string(rune('a'+i))
		p.rules = append(p.rules, r)
	}
	story := rapid.SliceOfN(rapid.Custom(register), 1, 4).Draw(t, "nodes")
	// rapid prefers short lists, so a story is made of several.
	for range chapters {
		story = append(story, rapid.SliceOfN(oneOf(events...), 0, 20).Draw(t, "events")...)
	}
	return p, story
}

func TestEveryStoryKeepsThePromisesAndSettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, story := drawStory(t, 4)
		play(t, p, story)
	})
}

// tell returns a cluster after a story.
func tell(t *rapid.T, p policyModel, story []event) *cluster {
	c := newCluster(t)
	t.Log(p)
	c.use(p)
	for _, e := range story {
		t.Logf("%#v", e)
		e.do(c)
		c.model.observe(false)
		c.pass(e.then)
	}
	return c
}

func play(t *rapid.T, p policyModel, story []event) {
	c := tell(t, p, story)
	t.Log("all settles, and then every rule is retired")
	c.settle()
	c.use(policyModel{})
	if c.team != nil {
		c.editTeam(nil)
	}
	c.settle()
}

func newCluster(t *rapid.T) *cluster {
	c := &cluster{t: t, facts: facts{
		now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), nodes: map[string]*corev1.Node{}, machines: map[string]*machine{},
	}}
	for _, name := range nodeNames {
		c.machines[name] = &machine{}
	}
	c.model, c.leader = newModel(t, &c.facts), newLeader(c)
	return c
}
