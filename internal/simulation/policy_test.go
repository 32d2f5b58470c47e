package simulation

import (
	"fmt"
	"strings"
	"time"

	"pgregory.net/rapid"
)

// The vocabulary is small, so that rules, guards and events keep meeting. A taint is named KEY:EFFECT.
const (
	closes    = "a:NoSchedule"
	repels    = "b:PreferNoSchedule"
	evicts    = "e:NoExecute"
	evictsToo = "f:NoExecute"
	// These come with a drain.
	draining    = "e:NoSchedule"
	drainingToo = "f:NoSchedule"

	birth    = "node.kubernetes.io/not-ready:NoSchedule"
	joining  = "node.cloudprovider.kubernetes.io/uninitialized:NoSchedule"
	cordoned = "node.kubernetes.io/unschedulable:NoSchedule"
	scaling  = "ToBeDeletedByClusterAutoscaler:NoSchedule"

	// interval is the default evictionInterval, and wait is how long every other wait lasts.
	interval = 10 * time.Second
	wait     = 30 * time.Second
)

var (
	someTaints = []string{closes, closes, evicts, evicts, repels, evictsToo}
	allTaints  = []string{closes, repels, evicts, evictsToo, draining, drainingToo}
	nodeNames  = []string{"n0", "n1", "n2", "n3"}
)

func noExecute(id string) bool { return strings.HasSuffix(id, ":NoExecute") }

// rule is a rule or a guard.
type rule struct {
	// id outlasts a rename, but no other edit.
	id   int
	name string

	// pool is x, y, names or all. when is sick, zone, failing, source or empty.
	pool, when   string
	taint, value string
	warn         bool

	// team is set if the rule is a team's. yields is whether the main policy may have had the last word on its key, or its grant lacks that.
	team   *team
	yields bool

	guard, guardsAdd bool
	// absent keeps its taint off.
	absent bool

	once, labels, protected, releaseFor   bool
	existing                              string
	waitsFor, clearAfter                  bool
	maxNodes, maxEvicting, maxUnavailable int
	// drain is false, its onTimeout, or empty for the default.
	drain string
	// until is agent, csi or when, and onTimeout is empty if it has no timeout.
	until, onTimeout string
	again            bool
	// twoTaints gives a roll its secondTaint too. unlessLabelled adds a label that no node has to the selector of pool x.
	twoTaints      bool
	unlessLabelled string
}

// secondTaint is shared only by rules that share their first.
func (r rule) secondTaint() string { return "second-" + r.taint[:1] + ":NoSchedule" }

// keepsOn reports whether it keeps its taint on running nodes.
func (r rule) keepsOn() bool { return r.gives() && !r.once && r.until == "" }

func (r rule) gives() bool { return !r.guard && !r.absent }

func (r rule) givesAtBirth() bool {
	return r.gives() && !r.warn && !r.waitsFor && r.maxUnavailable == 0
}

// drainsWith reports whether it gives the taint while it drains a node.
func (r rule) drainsWith(id string) bool {
	return r.keepsOn() && noExecute(r.taint) && r.drain != "false" && id == strings.Replace(r.taint, "NoExecute", "NoSchedule", 1)
}

func (r rule) protects() bool { return !r.warn && (r.protected || r.guard) }

type policyModel struct {
	rules         []rule
	authoritative bool
	paused        bool
}

func pick[T any](t *rapid.T, what string, from ...T) T { return rapid.SampledFrom(from).Draw(t, what) }

// sometimes is true one time in n, and shrinks to false.
func sometimes(t *rapid.T, what string, n int) bool {
	return pick(t, what, append(make([]bool, n-1), true)...)
}

func drawRule(t *rapid.T) rule {
	r := rule{
		pool: pick(t, "pool", "all", "x", "x", "y", "names"), when: pick(t, "when", "", "", "sick", "sick", "zone", "source", "failing"),
		taint: pick(t, "taint", someTaints...), warn: sometimes(t, "warn", 10),
	}
	kind := pick(t, "kind", "always", "always", "always", "always", "until", "until", "once", "guard", "absent", "roll")
	if kind == "guard" {
		r.guard, r.guardsAdd = true, sometimes(t, "restricts adding", 2)
		return r
	}
	if kind == "absent" {
		r.absent, r.existing = true, pick(t, "existing", "", "", "Adopt")
		return r
	}
	r.value, r.existing = pick(t, "value", "", "1", "2"), pick(t, "existing", "", "", "", "", "Keep", "Adopt")
	r.protected, r.labels = sometimes(t, "protected", 2), sometimes(t, "labels", 5)
	switch kind {
	case "once":
		r.once = true
	case "until":
		r.until, r.onTimeout = pick(t, "until", "agent", "agent", "agent", "csi", "when"), pick(t, "onTimeout", "", "", "Keep", "Remove")
		r.again = !noExecute(r.taint) && sometimes(t, "again", 2)
	default:
		r.releaseFor = r.protected && sometimes(t, "releaseFor", 2)
		r.waitsFor, r.clearAfter = r.when != "" && sometimes(t, "for", 3), r.when != "" && sometimes(t, "clearAfter", 3)
		r.maxNodes = pick(t, "maxNodes", 0, 0, 0, 1, 2)
		if kind == "roll" {
			r.maxUnavailable, r.twoTaints = pick(t, "maxUnavailable", 1, 1, 2), sometimes(t, "two taints", 3)
		}
		if noExecute(r.taint) {
			r.maxEvicting, r.drain = pick(t, "maxEvictingNodes", 4, 4, 2, 0), pick(t, "drain", "", "", "false", "Hold", "Evict")
		}
	}
	return r
}

func (r rule) String() string {
	fields := []string{"name: " + r.name, map[string]string{
		"all": "allNodes: true", "x": "nodeSelector: pool=x", "y": "nodeSelector: pool=y", "names": "nodeNames: [n0, n1]", "tier": "nodeSelector: tier",
	}[r.pool]}
	if r.unlessLabelled != "" {
		fields[1] = "nodeSelector: 'pool=x,!" + r.unlessLabelled + "'"
	}
	add := func(set bool, format string, args ...any) {
		if set {
			fields = append(fields, fmt.Sprintf(format, args...))
		}
	}
	add(r.when == "sick", `when: "node.status.conditions.exists(c, c.type == 'Sick')"`)
	add(r.when == "zone", `when: "node.metadata.labels[?'zone'].orValue('') == '1'"`)
	add(r.when == "failing", `when: "node.metadata.labels.zone == '1'"`)
	add(r.when == "source", "source: {apiVersion: x/v1, kind: Machine, nodeNameFrom: node}")
	add(r.warn, "mode: Warn")

	key, effect, _ := strings.Cut(r.taint, ":")
	add(r.guard, "taints: '%s'", r.taint)
	add(r.guardsAdd, "restrict: [Add, Remove]")
	add(r.once, "taints: [{key: %s, value: '%s', effect: %s, propagation: OnInitialization}]", key, r.value, effect)
	add(r.absent, "absent: '%s'", r.taint)
	add(r.gives() && !r.once && !r.twoTaints, "taints: '%s=%s:%s'", key, r.value, effect)
	add(r.twoTaints, "taints: '%s=%s:%s, %s'", key, r.value, effect, r.secondTaint())
	add(r.labels, "labels: {tier: ours}")
	add(r.existing != "", "existing: %s", r.existing)
	add(r.protected, "protected: true")
	add(r.releaseFor, "releaseFor: %s", wait)
	add(r.waitsFor, "for: %s", wait)
	add(r.clearAfter, "clearAfter: %s", wait)
	add(r.maxNodes > 0, "maxNodes: %d", r.maxNodes)
	add(r.maxUnavailable > 0, "maxUnavailable: %d", r.maxUnavailable)
	add(r.maxEvicting > 0, "maxEvictingNodes: %d", r.maxEvicting)
	add(r.drain == "false", "drain: false")
	add(r.drain == "Hold" || r.drain == "Evict", "drain: {timeout: %s, onTimeout: %s}", wait, r.drain)

	until := map[string]string{"agent": "daemonSets: sys/agent", "csi": "csiDrivers: disk", "when": `when: "node.status.phase == 'Running'"`}[r.until]
	if r.onTimeout != "" {
		until += fmt.Sprintf(", timeout: %s, onTimeout: %s", wait, r.onTimeout)
	}
	if r.again {
		until += ", again: OnReboot"
	}
	add(r.until != "", "until: {%s}", until)
	return "{" + strings.Join(fields, ", ") + "}"
}

func (p policyModel) String() string {
	var rules, guards []string
	for _, r := range p.rules {
		if r.guard {
			guards = append(guards, "\n  "+r.String())
		} else {
			rules = append(rules, "\n  "+r.String())
		}
	}
	text := fmt.Sprintf("allow: {groups: ops}\nrules: [%s]\nguards: [%s]\n", strings.Join(rules, ","), strings.Join(guards, ","))
	if p.authoritative {
		text += "authoritative: {allNodes: true}\n"
	}
	return text
}
