package simulation

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

var actors = map[string]authenticationv1.UserInfo{
	"dev":        {Username: "dev", Groups: []string{"system:masters"}},
	"ops":        {Username: "ops", Groups: []string{"ops"}},
	"kubelet":    {Username: "system:node:n", Groups: []string{"system:nodes"}},
	"controller": {Username: "system:kube-controller-manager"},
	"backfill":   {Username: "system:serviceaccount:taintkeeper-system:taintkeeper"},
}

// facts is the state of the world, which both the real code and the model go by.
type facts struct {
	now      time.Time
	nodes    map[string]*corev1.Node
	machines map[string]*machine
	// down is an outage, and blind means that the replicas can read no source and no workload.
	down, blind bool
	// budgetSpent means that the disruption budget allows no eviction, and that no VM can be moved.
	budgetSpent bool
	// stale is the webhook that still holds the policy before this one: mutating, validating or none.
	stale string
	// lag is how far the leader's cache is behind, and latency how long each of its actions takes.
	lag, latency time.Duration
}

// reaction is the longest that the leader may act on what is no longer so: one action may be under way, and another follow.
func (f *facts) reaction() time.Duration { return f.lag + 2*f.latency }

// cluster is an API server with the real planner as its webhooks.
type cluster struct {
	facts
	t     *rapid.T
	model *model

	// main is the main policy as the story has written it.
	main             policyModel
	policy, previous *policy.Policy
	version          int
	leader           *leader
	// lastTurn is the Lease, which outlasts a leader.
	lastTurn time.Time
	// team is nil unless the story is about one.
	team *team
	// agenda holds what is yet to happen, in order.
	agenda []happening
}

type happening struct {
	at time.Time
	do func()
}

// after does something once time has passed, or at once if that is none.
func (c *cluster) after(d time.Duration, do func()) {
	if d == 0 {
		do()
		return
	}
	c.agenda = append(c.agenda, happening{c.now.Add(d), do})
	slices.SortStableFunc(c.agenda, func(a, b happening) int { return a.at.Compare(b.at) })
}

var errBlind = errors.New("it cannot be read")

func (c *cluster) unreadable() error {
	if c.blind {
		return errBlind
	}
	return nil
}

func (c *cluster) Naming(_ policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	if c.machines[node.Name].named && !c.blind {
		return []policy.SourceObject{{Name: node.Name, Target: node.Name}}, nil
	}
	return nil, c.unreadable()
}

func (c *cluster) DaemonSet(_ string, node *corev1.Node) (policy.Daemon, error) {
	d := policy.Daemon{Template: &corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}}
	if ready := c.machines[node.Name].agent; ready > 0 {
		d.HasPod, d.Ready, d.ReadySince = true, []string{strconv.Itoa(ready)}, c.now
	}
	return d, c.unreadable()
}

func (c *cluster) CSIDrivers(node *corev1.Node) ([]string, error) {
	if c.machines[node.Name].agent > 0 {
		return []string{"disk"}, c.unreadable()
	}
	return nil, c.unreadable()
}

func (c *cluster) MayDrain() error { return nil }

func (c *cluster) world() planner.World { return planner.World{Now: c.now, Sources: c, Workloads: c} }

func filesOf(text string) map[string][]byte {
	return map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text)}
}

// parse returns the whole policy as it would be after an edit of the main one.
func (c *cluster) parse(p policyModel) *policy.Policy {
	parsed, err := behavior.Language.Parse(filesOf(c.team.mainText(p)))
	require.NoError(c.t, err)
	parsed.Paused = p.paused
	return c.team.join(parsed.AtRevision(uint64(c.version + 1)))
}

func (c *cluster) use(p policyModel) {
	c.main = c.team.beside(p)
	c.load(c.parse(c.main))
}

func (c *cluster) load(whole *policy.Policy) {
	c.version++
	c.previous, c.policy = c.policy, whole
	c.model.use(c.team.modelOf(c.main))
	c.leader.planAll()
}

func (c *cluster) policyOf(webhook string) *policy.Policy {
	if c.stale == webhook && c.previous != nil {
		return c.previous
	}
	return c.policy
}

// write sends a change of a node through admission, or creates the node. It returns why it was refused, or "".
func (c *cluster) write(actor, name, subresource string, change func(*corev1.Node)) (refusal string) {
	old := c.nodes[name]
	asked := cmp.Or(old, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}).DeepCopy()
	change(asked)
	stored, refusal := c.admit(planner.Write{Old: old, New: asked, Actor: actors[actor], Subresource: subresource})
	if refusal != "" {
		c.t.Logf("    %s refused: %s", name, refusal)
		return refusal
	}
	c.version++
	stored.ResourceVersion = strconv.Itoa(c.version)
	if old == nil {
		stored.UID, stored.CreationTimestamp = types.UID("uid-"+stored.ResourceVersion), metav1.NewTime(c.now.Truncate(time.Second))
	}
	if old == nil || !maps.Equal(taintsOf(old), taintsOf(stored)) || !maps.Equal(old.Annotations, stored.Annotations) {
		c.t.Logf("    %s %s stored by %s: %v %s", c.now.Format("04:05.00"), name, actor, taintsOf(stored), stored.Annotations[names.Ledger])
	}
	c.model.stored(write{actor, old, asked, stored, subresource})
	c.nodes[name] = stored
	c.evictByTaint(stored)
	if actor == "backfill" && c.shownAs(stored, "drained") && !c.shownAs(old, "drained") {
		c.model.calledDrained(stored)
	}
	c.leader.watch(name)
	return ""
}

// shownAs is "taintkeeper nodes --state", for the states of a roll.
func (c *cluster) shownAs(node *corev1.Node, state string) bool {
	return c.policy.WithPlaces != nil && slices.ContainsFunc(planner.PlanNode(c.policy, c.world(), node).Statuses, func(s planner.Status) bool { return string(s.State) == state })
}

func (c *cluster) admit(w planner.Write) (stored *corev1.Node, refusal string) {
	if c.down {
		return w.New.DeepCopy(), lock(w.Old, w.New)
	}
	asked := w.New.DeepCopy()
	m := planner.Mutate(c.policyOf("mutating"), c.world(), w)
	require.True(c.t, reflect.DeepEqual(asked, w.New), "the planner changed its argument")
	w.New = m.Node.DeepCopy()
	if m.NeedsSeal {
		w.New.Annotations[names.Seal] = strconv.Itoa(c.version)
	}
	if denial := planner.Validate(c.policyOf("validating"), c.world(), w, m.NeedsSeal); denial != nil {
		return nil, denial.Message
	}
	return w.New, ""
}

// lock stands in for the chart's condition, which fails closed in an outage.
func lock(old, node *corev1.Node) (refusal string) {
	if old == nil {
		return ""
	}
	if !maps.Equal(old.Annotations, node.Annotations) {
		return "the lock: the ledger or a touch"
	}
	was, is := taintsOf(old), taintsOf(node)
	for id := range was {
		if strings.Contains(old.Annotations[names.Protected], strconv.Quote(id)) && was.get(id) != is.get(id) {
			return "the lock: a protected taint"
		}
	}
	for id := range is {
		if slices.Contains(strings.Split(old.Annotations[names.Guarded], ","), id) && was.get(id) != is.get(id) {
			return "the lock: a guarded addition"
		}
	}
	return ""
}

// openNodes is the node controller, behind the gate.
func (c *cluster) openNodes() {
	for _, name := range nodeNames {
		node := c.nodes[name]
		if node != nil && taintsOf(node).has(birth) && !c.model.gated(node) {
			c.clusterWrite("controller", name, "", drop(birth))
		}
	}
}

// clusterWrite is a write that the cluster itself needs, and that must never be refused.
func (c *cluster) clusterWrite(actor, name, subresource string, change func(*corev1.Node)) {
	require.Empty(c.t, c.write(actor, name, subresource, change), "promise 3: a write of the cluster's own was refused")
}

// evictByTaint is Kubernetes' own eviction, which knows no budget.
func (c *cluster) evictByTaint(node *corev1.Node) {
	if slices.ContainsFunc(slices.Collect(maps.Keys(taintsOf(node))), noExecute) {
		m := c.machines[node.Name]
		m.pods = slices.DeleteFunc(slices.Clone(m.pods), func(pod *corev1.Pod) bool { return pod.Namespace != tolerantPod })
	}
}

// pass lets time go by, in which the leader and the node controller do their work.
func (c *cluster) pass(d time.Duration) {
	end, first := c.now.Add(d), c.version
	for {
		require.Less(c.t, c.version-first, 200, "the cluster does not settle")
		before := c.version
		for len(c.agenda) > 0 && !c.agenda[0].at.After(c.now) {
			next := c.agenda[0]
			c.agenda = c.agenda[1:]
			next.do()
		}
		wake := c.leader.work()
		c.openNodes()
		if c.version != before {
			continue
		}
		if len(c.agenda) > 0 {
			wake = times.Earliest(wake, c.agenda[0].at)
		}
		c.model.observe(c.leader.idle())
		if !c.now.Before(end) {
			return
		}
		c.now = times.Earliest(wake, end)
	}
}

// settle ends all trouble, waits until every wait is over, and checks the result.
func (c *cluster) settle() {
	c.down, c.blind, c.stale = false, false, ""
	c.model.observe(false)
	if p := c.main; p.paused {
		p.paused = false
		c.use(p)
	}
	c.leader.planAll()
	for round := 0; ; round++ {
		require.Less(c.t, round, 10, "the cluster does not settle")
		before := c.version
		c.pass(minReady + wait)
		machinesAtRest := len(c.agenda) == c.leader.pending
		// Backfill backs off from a fight with somebody who keeps undoing its work, for minutes.
		leaderAtRest := c.leader.idle() || c.budgetSpent || round >= 5
		if c.version == before && machinesAtRest && leaderAtRest {
			break
		}
	}
	c.model.settled()
}

// taints holds a node's values by KEY:EFFECT.
type taints map[string]string

// absent is what get returns for a taint that is not there.
const absent = "-"

func taintsOf(node *corev1.Node) taints {
	all := taints{}
	if node != nil {
		for _, t := range node.Spec.Taints {
			all[t.Key+":"+string(t.Effect)] = t.Value
		}
	}
	return all
}

func (all taints) has(id string) bool { return all.get(id) != absent }

func (all taints) get(id string) string {
	if value, ok := all[id]; ok {
		return value
	}
	return absent
}

func taintOf(id, value string) corev1.Taint {
	key, effect, _ := strings.Cut(id, ":")
	return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
}

func drop(id string) func(*corev1.Node) {
	return func(n *corev1.Node) {
		n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(new(taintOf(id, ""))) })
	}
}

func put(id, value string) func(*corev1.Node) {
	return func(n *corev1.Node) {
		drop(id)(n)
		n.Spec.Taints = append(n.Spec.Taints, taintOf(id, value))
	}
}
