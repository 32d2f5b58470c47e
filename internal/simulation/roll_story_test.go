package simulation

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// In stories about everything, few rolls get far enough to hand over a place. These have one roll, as their first rule.
func TestEveryRollKeepsToItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := []rule{{
			id: -1, name: "a", pool: "x", taint: pick(t, "taint", evicts, evicts, closes), maxUnavailable: pick(t, "maxUnavailable", 1, 1, 2),
			twoTaints: sometimes(t, "two taints", 3), protected: sometimes(t, "protected", 3),
		}}
		if sometimes(t, "agents", 3) {
			rules = append(rules, rule{id: -2, name: "agents", pool: "all", taint: drainingToo, until: "agent", again: true})
		}
		story := []event{slowness(t), pool(t)}
		story = append(story, rapid.SliceOfN(oneOf(death, cordon, startPod, budget), 0, 3).Draw(t, "before")...)
		story = append(story, event{text: "the roll begins", then: 2 * interval, do: func(c *cluster) { c.use(policyModel{rules: rules}) }})
		for _, e := range rapid.SliceOfN(oneOf(rollEvents...), 5, 15).Draw(t, "events") {
			if sometimes(t, "a long time passes", 3) {
				e.then = minReady + interval
			}
			story = append(story, e)
		}
		story = append(story, event{text: "all settles, and status counts", do: func(c *cluster) {
			c.settle()
			c.model.counted(c.leader.scheduler.Progress(c.now).Rules[0].Done)
		}})
		play(t, policyModel{}, story)
	})
}

// pool makes every node, with its agent and one pod.
func pool(t *rapid.T) event {
	kind := pick(t, "pods", budgetedPod, freePod, vmPod, tolerantPod)
	return event{text: "pool x is there, with pods that are " + kind, then: time.Second, do: func(c *cluster) {
		for _, name := range nodeNames {
			c.register(name, true, setLabel("pool=x"))
			c.machines[name].pods = []*corev1.Pod{c.newPod(kind)}
		}
	}}
}

var rollEvents = []func(*rapid.T) event{
	upgrade, upgrade, upgrade, release, release, power, death, cordon, relabel, register, startPod, budget, editRoll, editRoll, changeLeader, pause, outage,
}

// upgrade is a careless script. It labels each node that the roll has emptied as done, as soon as it has told the machine to reboot.
func upgrade(t *rapid.T) event {
	const never time.Duration = -1
	takes, agentTakes := pick(t, "a reboot takes", never, 20*time.Second, 70*time.Second, 2*minReady), drawAgentTime(t)
	return event{text: fmt.Sprintf("the script reboots nodes, which takes %s, and their agents %s more", takes, agentTakes), do: func(c *cluster) {
		r := c.model.policy.rules[0]
		for _, name := range nodeNames {
			m, node := c.machines[name], c.nodes[name]
			emptied := c.shownAs(node, "drained") || !noExecute(r.taint) && closedFor(node, r)
			if !emptied || c.down || !m.offSince.IsZero() || c.model.holds(r, node) != yes {
				continue
			}
			c.powerOff(name)
			m.upgrading = true
			c.write("ops", name, "", setLabel("pool=y"))
			if takes == never {
				continue
			}
			c.after(takes, func() {
				if c.machines[name] == m && m.upgrading {
					c.powerOn(name, agentTakes)
				}
			})
		}
	}}
}

// release is "taintkeeper release" with no end, of one of the roll's taints.
func release(t *rapid.T) event {
	second := sometimes(t, "its second taint", 2)
	return onNode(t, fmt.Sprintf("ops releases it from the roll, by the second taint: %t", second), func(c *cluster, name string) {
		r, old := c.model.policy.rules[0], c.nodes[name]
		candidates := []string{r.taint, draining}
		if second {
			candidates = slices.Insert(candidates, 0, r.secondTaint())
		}
		id := r.taint
		if i := slices.IndexFunc(candidates, taintsOf(old).has); i >= 0 {
			id = candidates[i]
		}
		one := taintOf(id, "")
		c.model.releasing = true
		refusal := c.write("ops", name, "", func(n *corev1.Node) {
			drop(id)(n)
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, names.Touch, planner.TimedRequest{Key: one.Key, Effect: one.Effect}.Annotation())
		})
		c.model.releasing = false
		c.model.released(old, r, refusal)
	})
}

func editRoll(t *rapid.T) event {
	kind := pick(t, "edit", "name and selector", "name and selector", "mode", "mode, and back", "limit")
	return event{text: "edit the roll's " + kind, do: func(c *cluster) {
		change := func(edit func(*rule)) {
			p := c.main
			p.rules = slices.Clone(p.rules)
			c.version++
			p.rules[0].id = c.version
			edit(&p.rules[0])
			c.use(p)
		}
		switchMode := func(r *rule) { r.warn = !r.warn }
		switch kind {
		case "name and selector":
			change(func(r *rule) { r.name, r.unlessLabelled = "r"+strconv.Itoa(r.id), "l"+strconv.Itoa(r.id) })
		case "limit":
			change(func(r *rule) { r.maxUnavailable = r.maxUnavailable%2 + 1 })
		case "mode":
			change(switchMode)
		default:
			change(switchMode)
			c.pass(interval)
			change(switchMode)
		}
	}}
}

// A rule that is held gives the NoSchedule which the other rule's drain needs.
func TestEveryDrainClosesItsNodeFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := []rule{
			{id: -1, name: "a", pool: "x", taint: evicts, maxEvicting: 4, drain: pick(t, "drain", "", "", "Hold")},
			{id: -2, name: "b", pool: "all", taint: draining, maxNodes: 1},
		}
		if sometimes(t, "the held rule comes first", 2) {
			slices.Reverse(rules)
		}
		story := slices.Concat(
			[]event{slowness(t), pool(t)}, rapid.SliceOfN(oneOf(startPod, budget, budget), 0, 2).Draw(t, "before"),
			[]event{{text: "the rules come", then: time.Second, do: func(c *cluster) { c.use(policyModel{rules: rules}) }}},
			rapid.SliceOfN(oneOf(relabel, register, startPod, budget, changeLeader, pause), 0, 4).Draw(t, "events"))
		play(t, policyModel{}, story)
	})
}

// The leader hears of a release late, and may send a touch that it planned before.
func TestEveryDrainStopsAtARelease(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := rule{id: -1, name: "a", pool: "x", taint: evicts, maxEvicting: 4, drain: "Hold", protected: true}
		turn := time.Duration(pick(t, "the turn that it just precedes", 1, 2)) * interval
		early := time.Duration(rapid.IntRange(0, 1000).Draw(t, "milliseconds early")) * time.Millisecond
		play(t, policyModel{}, []event{
			slowness(t), pool(t),
			{text: "the rule comes", then: turn - early, do: func(c *cluster) { c.use(policyModel{rules: []rule{r}}) }},
			{text: "ops releases each node that is only closed", do: func(c *cluster) {
				closed := slices.DeleteFunc(slices.Clone(nodeNames), func(name string) bool {
					return taintsOf(c.nodes[name]).has(evicts) || !taintsOf(c.nodes[name]).has(draining)
				})
				for _, name := range closed {
					c.write("ops", name, "", drop(draining))
				}
				c.settle()
				for _, name := range closed {
					c.model.demand(!taintsOf(c.nodes[name]).has(evicts), 5, "%s got NoExecute after its release", name)
				}
			}},
		})
	})
}
