package simulation

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// event is one step of a story.
type event struct {
	text string
	do   func(*cluster)
	// then is how long the cluster is left alone afterwards.
	then time.Duration
}

func (e event) GoString() string { return fmt.Sprintf("%s (+%s)", e.text, e.then) }

// An event that is listed twice is twice as likely.
var events = []func(*rapid.T) event{
	register, register, register, relabel, relabel, untaint, untaint, addTaint, timed, condition, condition, condition,
	source, agent, agent, reboot, reboot, startPod, death, budget, budget, cordon, join, edit, edit, edit, pause, outage, blind, staleReplica, changeLeader, settle, settle,
}

func oneOf(kinds ...func(*rapid.T) event) *rapid.Generator[event] {
	return rapid.Custom(func(t *rapid.T) event {
		e := kinds[pick(t, "event", indexes(len(kinds))...)](t)
		e.then = pick(t, "then", time.Second, time.Second, 0, 50*time.Millisecond, interval+time.Second, wait-2*time.Second, wait+time.Second)
		return e
	})
}

func indexes(n int) (all []int) {
	for i := range n {
		all = append(all, i)
	}
	return all
}

// onNode returns an event that happens to one node, if that exists.
func onNode(t *rapid.T, text string, do func(c *cluster, name string)) event {
	name := pick(t, "node", "n0", "n0", "n0", "n1", "n1", "n2", "n3")
	return event{text: name + ": " + text, do: func(c *cluster) {
		if c.nodes[name] != nil {
			do(c, name)
		}
	}}
}

func setLabel(text string) func(*corev1.Node) {
	return func(n *corev1.Node) {
		key, value, set := strings.Cut(text, "=")
		metav1.SetMetaDataLabel(&n.ObjectMeta, key, value)
		if !set {
			delete(n.Labels, key)
		}
	}
}

func register(t *rapid.T) event {
	name, pool, zone := pick(t, "node", nodeNames...), pick(t, "pool", "pool=x", "pool=x", "pool=y"), pick(t, "zone", "zone=1", "zone=1", "zone=2", "zone")
	brings := pick(t, "brings", birth, birth, birth, birth, joining, closes, evicts)
	busy := sometimes(t, "busy", 2)
	return event{text: fmt.Sprintf("%s registers anew with %s, %s and %s; its agent and a pod start: %t", name, pool, zone, brings, busy), do: func(c *cluster) {
		c.register(name, busy, setLabel(pool), setLabel(zone), put(brings, "theirs"))
	}}
}

func (c *cluster) register(name string, busy bool, changes ...func(*corev1.Node)) {
	delete(c.nodes, name)
	c.version++
	c.leader.watch(name)
	c.machines[name] = &machine{named: c.machines[name].named}
	c.clusterWrite("kubelet", name, "", func(n *corev1.Node) {
		for _, change := range append(changes, put(birth, "")) {
			change(n)
		}
		n.Status.NodeInfo.BootID = "first"
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	})
	if busy {
		c.machines[name].agent, c.machines[name].pods = c.version, []*corev1.Pod{c.newPod(budgetedPod)}
		c.evictByTaint(c.nodes[name])
		c.leader.plan(name)
	}
}

// slowness begins a story in which the leader learns of writes late, and its actions take time.
func slowness(t *rapid.T) event {
	lag, latency := pick(t, "lag", 0, 300*time.Millisecond, 2*time.Second), pick(t, "latency", 0, 200*time.Millisecond, time.Second)
	return event{text: fmt.Sprintf("the cache lags by %s, and an action takes %s", lag, latency), do: func(c *cluster) { c.lag, c.latency = lag, latency }}
}

func join(t *rapid.T) event {
	label := pick(t, "label", "pool=x", "pool=y")
	return onNode(t, "the cloud initializes it, with "+label, func(c *cluster, name string) {
		if !taintsOf(c.nodes[name]).has(joining) {
			return
		}
		// Its label may end a rule and so empty the ledger. That carries no seal, so both replicas must agree.
		refusal := c.write("controller", name, "", func(n *corev1.Node) { setLabel(label)(n); drop(joining)(n) })
		mayBeRetried := c.stale != "" && strings.HasSuffix(refusal, "try again")
		c.model.demand(refusal == "" || mayBeRetried, 3, "a node was stopped from joining")
	})
}

func relabel(t *rapid.T) event {
	actor, label := pick(t, "actor", "dev", "kubelet", "ops"), pick(t, "label", "pool=y", "pool=x", "zone=1", "zone=2", "zone")
	return onNode(t, actor+" labels it "+label, func(c *cluster, name string) { c.write(actor, name, "", setLabel(label)) })
}

func untaint(t *rapid.T) event {
	actor, id := pick(t, "actor", "dev", "ops"), pick(t, "taint", slices.Concat(someTaints, []string{draining})...)
	return onNode(t, actor+" removes "+id, func(c *cluster, name string) { c.write(actor, name, "", drop(id)) })
}

func addTaint(t *rapid.T) event {
	actor, id, value := pick(t, "actor", "dev", "ops"), pick(t, "taint", someTaints...), pick(t, "value", "theirs", "1")
	return onNode(t, fmt.Sprintf("%s sets %s to %s", actor, id, value), func(c *cluster, name string) { c.write(actor, name, "", put(id, value)) })
}

// timed is "taintkeeper taint" if the node lacks the taint, and "taintkeeper release" if it has it.
func timed(t *rapid.T) event {
	actor, id := pick(t, "actor", "ops", "dev"), pick(t, "taint", slices.Concat(someTaints, []string{draining})...)
	return onNode(t, fmt.Sprintf("%s adds or releases %s for %s", actor, id, wait), func(c *cluster, name string) {
		change, one := put(id, "timed"), taintOf(id, "")
		if taintsOf(c.nodes[name]).has(id) {
			change = drop(id)
		}
		c.write(actor, name, "", func(n *corev1.Node) {
			change(n)
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, names.Touch, planner.TimedRequest{Key: one.Key, Effect: one.Effect, For: wait.String()}.Annotation())
		})
	})
}

func condition(t *rapid.T) event {
	return onNode(t, "it gets sick, or well", func(c *cluster, name string) {
		c.clusterWrite("kubelet", name, "status", func(n *corev1.Node) {
			if sick(n) {
				n.Status.Conditions = n.Status.Conditions[:1]
			} else {
				n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: "Sick"})
			}
		})
	})
}

func source(t *rapid.T) event {
	return onNode(t, "its source object comes, or goes", func(c *cluster, name string) {
		c.machines[name].named = !c.machines[name].named
		c.leader.plan(name)
	})
}

func agent(t *rapid.T) event {
	ready := !sometimes(t, "fails", 4)
	return onNode(t, fmt.Sprintf("its agent is ready: %t", ready), func(c *cluster, name string) {
		phase := corev1.NodePending
		c.machines[name].agent = 0
		if ready {
			phase, c.machines[name].agent = corev1.NodeRunning, c.version
		}
		c.clusterWrite("kubelet", name, "status", func(n *corev1.Node) { n.Status.Phase = phase })
	})
}

func reboot(t *rapid.T) event {
	return onNode(t, "it reboots", func(c *cluster, name string) {
		c.clusterWrite("kubelet", name, "status", func(n *corev1.Node) { n.Status.NodeInfo.BootID = strconv.Itoa(c.version) })
	})
}

func budget(*rapid.T) event {
	return event{text: "the budget is spent, or free", do: func(c *cluster) { c.budgetSpent = !c.budgetSpent }}
}

func cordon(t *rapid.T) event {
	id := pick(t, "taint", cordoned, cordoned, scaling)
	return onNode(t, "a controller adds or removes "+id, func(c *cluster, name string) {
		change := put(id, "")
		if taintsOf(c.nodes[name]).has(id) {
			change = drop(id)
		}
		c.clusterWrite("controller", name, "", func(n *corev1.Node) {
			change(n)
			n.Spec.Unschedulable = taintsOf(n).has(cordoned)
		})
	})
}

func edit(t *rapid.T) event {
	text, edited := drawEdit(t)
	return event{text: text, do: func(c *cluster) { c.use(edited(c)) }}
}

// drawEdit returns a function that gives a cluster's main policy as the edit leaves it.
func drawEdit(t *rapid.T) (string, func(*cluster) policyModel) {
	kind, index := pick(t, "edit", "add", "add", "delete", "replace", "rename", "warn", "protect", "places", "authoritative"), pick(t, "rule", 0, 1, 2)
	var fresh rule
	if kind == "add" || kind == "replace" {
		fresh = drawRule(t)
	}
	return fmt.Sprintf("edit: %s, at rule %d", kind, index), func(c *cluster) policyModel {
		p := c.main
		p.rules = slices.Clone(p.rules)
		fresh.id, fresh.name = c.version, "r"+strconv.Itoa(c.version)
		i := min(index, len(p.rules)-1)
		switch {
		case kind == "add":
			p.rules = append(p.rules, fresh)
		case kind == "authoritative":
			p.authoritative = !p.authoritative
		case i < 0:
		case kind == "delete":
			p.rules = slices.Delete(p.rules, i, i+1)
		case kind == "replace":
			fresh.name = p.rules[i].name
			p.rules[i] = fresh
		case kind == "rename":
			p.rules[i].name = fresh.name
		case kind == "places":
			if p.rules[i].keepsOn() {
				p.rules[i].id, p.rules[i].maxUnavailable = fresh.id, p.rules[i].maxUnavailable%2+1
			}
		case kind == "warn":
			p.rules[i].id, p.rules[i].warn = fresh.id, !p.rules[i].warn
		case p.rules[i].gives():
			p.rules[i].id, p.rules[i].protected, p.rules[i].releaseFor = fresh.id, !p.rules[i].protected, false
		}
		c.t.Log(p)
		return c.team.beside(p)
	}
}

func pause(*rapid.T) event {
	return event{text: "pause, or resume", do: func(c *cluster) {
		p := c.main
		p.paused = !p.paused
		c.use(p)
	}}
}

func outage(*rapid.T) event {
	return event{text: "an outage begins, or ends", do: func(c *cluster) {
		c.down = !c.down
		c.leader.planAll()
	}}
}

func blind(*rapid.T) event {
	return event{text: "sources and workloads cannot be read, or can again", do: func(c *cluster) {
		c.blind = !c.blind
		for _, l := range c.model.lives {
			l.breaks = slices.DeleteFunc(l.breaks, func(at time.Time) bool { return c.now.Sub(at) <= c.reaction() })
		}
		c.leader.planAll()
	}}
}

func staleReplica(t *rapid.T) event {
	webhook, next := pick(t, "webhook", "mutating", "validating"), edit(t)
	return event{text: fmt.Sprintf("the %s webhook misses %s, or catches up", webhook, next.text), do: func(c *cluster) {
		if c.stale != "" {
			c.stale = ""
			return
		}
		c.stale = webhook
		next.do(c)
	}}
}

func changeLeader(*rapid.T) event {
	return event{text: "another replica leads", do: func(c *cluster) {
		c.leader = newLeader(c)
		c.leader.planAll()
	}}
}

func settle(*rapid.T) event { return event{text: "all settles", do: (*cluster).settle} }
