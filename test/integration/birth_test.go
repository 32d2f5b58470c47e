package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func needsBirthPolicy(t *testing.T) {
	if !cluster.HasBirthPolicy() {
		t.Skip("the birth policy needs Kubernetes 1.36; run this with KUBERNETES_VERSION=1.37.2")
	}
}

// drawn is a policy, with what a test may expect of it.
type drawn struct {
	text, team string
	// plain is whether the birth policy must serve every node. lasting is whether a taint may outlast, or go with, its rule.
	plain, lasting bool
}

type drawer struct{ *rand.Rand }

func (d drawer) one(from ...string) string { return from[d.IntN(len(from))] }

func (d drawer) taint(key string) string {
	return key + d.one("", "=1", "=2") + d.one(":NoSchedule", ":NoSchedule", ":NoExecute", ":PreferNoSchedule")
}

// selection never selects the harness's probe, which has to be served.
func (d drawer) selection() string {
	return d.one("nodeSelector: zone", "nodeSelector: pool=a", "nodeSelector: 'pool in (a,b),!spot'", "nodeSelector: 'zone,pool!=a'", "nodeSelector: 'size>2'",
		"nodeSelector: 'spot,size<10'", "nodeSelector: 'pool=b,size notin (3,x)'", "nodeNames: ['x*']", "nodeNames: ['*-[0-4]-*', 'y-*'], nodeSelector: pool",
		"nodeNames: [x-0-up, x-0-down, y-1-up, y-1-down, 'x-?-*']")
}

// rule draws one whose keys start with the prefix. Any rule that is not plain is protected, so that the gate holds its nodes.
func (d drawer) rule(p *drawn, name, prefix string) string {
	taints := []string{d.taint(prefix + "a"), d.taint(prefix + "b")}[d.IntN(2):]
	fields := d.one("", ", protected: true") + d.one("", "", ", existing: Keep")
	switch d.IntN(12) {
	case 0:
		fields += ", mode: Warn"
	case 1:
		fields += ", until: {when: node.spec.unschedulable}"
	case 2:
		fields += ", labels: {" + prefix + "set: 'yes'}"
	case 3:
		fields += ", when: 'true', for: 1h"
	case 4:
		if p.lasting {
			fields = ", existing: Adopt"
		}
	case 5:
		if p.lasting {
			taints[0] = fmt.Sprintf("{key: %sa, value: '%s', effect: NoSchedule, propagation: OnInitialization}", prefix, d.one("", "1"))
			taints = taints[:1]
		}
	case 6, 7:
		if !p.plain {
			taints, fields = []string{prefix + "a=3:NoSchedule"}, ", protected: true, when: '"+d.one("true", "false")+"'"
		}
	}
	return fmt.Sprintf("- {name: %s, %s, taints: [%s]%s}\n", name, d.selection(), strings.Join(taints, ", "), fields)
}

func (d drawer) policy(round int) drawn {
	p := drawn{plain: round%2 == 0, lasting: round%3 == 1, text: emptied, team: "rules:\n"}
	p.text += "rules:\n"
	for i := range 3 + d.IntN(4) {
		p.text += d.rule(&p, fmt.Sprintf(`'the "rule" %d|;ü'`, i), d.one("", "", "ml/"))
	}
	for i := range 2 {
		p.team += d.rule(&p, fmt.Sprint("r", i), "ml/")
	}
	if p.plain { // The main policy can overrule a team's NoExecute in ways that the birth policy leaves to the gate.
		p.team = strings.ReplaceAll(p.team, ":NoExecute", ":NoSchedule")
	}
	guarded := d.one("a", "b:NoSchedule", "'o*'", "'*/own'")
	if !p.plain {
		p.text += fmt.Sprintf("- {name: off, %s, absent: [%s]}\n", d.selection(), d.one("own", "'ml/*'", "a:NoExecute"))
		guarded = d.one(guarded, "'*'")
	}
	p.text += fmt.Sprintf("guards: [{name: guard, %s, taints: [%s], restrict: %s}]\n", d.selection(), guarded, d.one("[Remove]", "[Add, Remove]"))
	return p
}

// emptied is a policy with no rules, under which every change is made at once.
const emptied = `evictionInterval: 1ms
teams: [{name: ml, namespace: ml, nodeNames: ['x-*', 'y-1*'], keys: ['ml/*'], effects: [NoSchedule, PreferNoSchedule, NoExecute]}]
`

func (d drawer) node(i int) *corev1.Node {
	labelText := "zone=z" + d.one("", ",pool=a", ",pool=b", ",pool=") + d.one("", ",spot=") + d.one("", ",size=3", ",size=007", ",size=x", ",size=1800000000000000000")
	var taints []string
	for _, key := range []string{"a", "b", "ml/a", "own", "node.kubernetes.io/own"} {
		if d.IntN(4) == 0 {
			taints = append(taints, d.taint(key))
		}
	}
	if d.IntN(5) == 0 {
		taints = append(taints, cloud)
	}
	node := harness.Node(fmt.Sprintf("%s-%d", d.one("x", "y"), i), labelText, taints...)
	if d.IntN(2) == 0 {
		node.Annotations = map[string]string{"example.com/note": "kept"}
	}
	return node
}

func twin(node *corev1.Node, suffix string) *corev1.Node {
	node = node.DeepCopy()
	node.Name += suffix
	return node
}

// outward is what a node shows to the scheduler and to the lock.
func outward(node *corev1.Node) string {
	return fmt.Sprint(harness.TaintsOf(node), node.Annotations[names.Protected], node.Annotations[names.Guarded], node.Annotations["example.com/note"])
}

// Each node is born twice: once through the webhook alone, which is the oracle, and once in an outage.
func TestANodeBornInAnOutageHasTheWebhooksTaintsOrIsHeld(t *testing.T) {
	needsBirthPolicy(t)
	h := own(t)
	h.Must(h.Install())
	h.Serve()
	h.Policy(emptied + "rules: []")
	h.Kubectl("create", "namespace", "ml")
	d, outcomes := drawer{rand.New(rand.NewPCG(*seed, 28))}, map[string]int{}
	for round, end := 0, time.Now().Add(*soak); round < 6 || time.Now().Before(end); round++ {
		p := d.policy(round)
		t.Logf("round %d:\n%sand for the team, %s", round, p.text, p.team)
		h.TeamPolicy("ml", p.team)
		h.Policy(p.text)
		var nodes []*corev1.Node
		for i := range 30 {
			nodes = append(nodes, d.node(i))
		}
		bornTwice(h, p, nodes, outcomes)

		h.Serve()
		h.Policy(emptied + "rules: []")
		h.TeamPolicy("ml", "rules: []")
		for _, node := range nodes {
			for _, suffix := range []string{"-up", "-down"} {
				harness.Eventually(h, "", func() string { return h.Get(node.Name + suffix).Annotations[names.Protected] })
			}
			if !p.lasting {
				h.Gets(node.Name+"-down", harness.TaintsOf(node)...)
			}
			h.Await(func() error { return sameTwins(h, node.Name) })
		}
		h.Must(h.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	}
	t.Log(outcomes)
	require.Greater(t, outcomes["served"], 50)
	require.Greater(t, outcomes["held"], 10)
}

func sameTwins(h harness.H, name string) error {
	if up, down := outward(h.Get(name+"-up")), outward(h.Get(name+"-down")); up != down {
		return fmt.Errorf("%s has %s, but through the webhook %s", name, down, up)
	}
	return nil
}

func bornTwice(h harness.H, p drawn, nodes []*corev1.Node, outcomes map[string]int) {
	throughWebhook := map[string]*corev1.Node{}
	for _, node := range nodes {
		// The birth policy leaves alone a node that has any annotation of ours, and the webhook drops that.
		alone := twin(node, "-up")
		metav1.SetMetaDataAnnotation(&alone.ObjectMeta, names.Touch, "x")
		withBoth := h.OK(h.Kubelet(alone.Name).CoreV1().Nodes().Create(h.T.Context(), twin(node, "-up"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))
		throughWebhook[node.Name] = h.Join(alone)
		require.Equal(h.T, throughWebhook[node.Name].Spec.Taints, withBoth.Spec.Taints, "while a replica is up, the birth policy changes nothing")
	}
	h.GoDown()
	h.AwaitBirthPolicy()
	for _, node := range nodes {
		want, born := throughWebhook[node.Name], h.Join(twin(node, "-down"))
		gained := slices.DeleteFunc(harness.TaintsOf(want), func(text string) bool { return slices.Contains(harness.TaintsOf(node), text) })
		closes := slices.ContainsFunc(gained, func(text string) bool { return !strings.HasSuffix(text, "PreferNoSchedule") })
		if born.Annotations[names.Ledger] != "" {
			outcomes["served"]++
			require.Equal(h.T, outward(want), outward(born), "%v", node)
			require.False(h.T, h.Held(born.Name), "%v", born)
			h.Must(h.Open(h.T.Context(), born.Name, metav1.PatchOptions{}))
			continue
		}
		require.Equal(h.T, outward(node), outward(born))
		require.False(h.T, p.plain && len(gained) > 0, "%v was not served", node)
		if closes {
			outcomes["held"]++
			require.True(h.T, h.Held(born.Name), "%v", born)
		}
	}
	h.Serve()
	for _, node := range nodes {
		h.Await(func() error { return sameTwins(h, node.Name) })
	}
}

func TestAPoolGrowsDuringAnOutageWithTheRealScheduler(t *testing.T) {
	needs(t, "kube-controller-manager")
	needs(t, "kube-scheduler")
	needsBirthPolicy(t)
	h := own(t)
	h.Must(h.Helm())
	h.Serve()
	h.Policy(protected)
	statusSays(h, 0, "Birth policy:", "working")
	h.GoDown()
	h.AwaitBirthPolicy()
	_, err := h.Component("kube-controller-manager", "--controllers=node-lifecycle-controller", "--node-monitor-grace-period=1h")
	h.Must(err)
	_, err = h.Component("kube-scheduler")
	h.Must(err)

	// Karpenter's nodes register with their labels, and it takes its own taint off later.
	const unregistered = "karpenter.sh/unregistered:NoExecute"
	h.Has(h.Join(harness.Node("n", "pool=gpu", unregistered)), gpu, unregistered)
	reportReady(h, "n", 0)
	harness.Eventually(h, false, func() bool { return cluster.Closed(h.Get("n")) })
	h.OK(provision(h, "n", "zone", "a"))
	job := pod("job", "")
	job.Spec.Tolerations = []corev1.Toleration{{Key: "nvidia.com/gpu", Operator: corev1.TolerationOpExists}}
	h.AddPod(job)
	h.AddPod(pod("ordinary", ""))
	field := func(name, path string) string {
		return h.Kubectl("get", "pod", name, "--namespace=default", "-ojsonpath={"+path+"}")
	}
	harness.Eventually(h, "n", func() string { return field("job", ".spec.nodeName") })
	h.AwaitText("untolerated taint", func() string { return field("ordinary", ".status.conditions[*].message") })
	require.Empty(t, field("ordinary", ".spec.nodeName"))
	h.Locked(h.As("dev").SetTaints("n"))

	h.Serve()
	h.Denied(h.As("dev").SetTaints("n"))
	h.Has(h.Register("up", "pool=gpu"), gpu)
	require.Len(t, h.AwaitRecords("up", audit.Mutated, 1)[0].Changes, 1, "the birth policy does not hide a birth from the audit log")
	h.Kubectl("delete", "mutatingadmissionpolicybinding", names.Birth)
	statusSays(h, 0, "the birth policy is off")
}

func TestTheBirthPolicyRefusesNoNodeAndLeavesOddOnesToTheGate(t *testing.T) {
	needsBirthPolicy(t)
	h := shared(t)
	h.Policy(protected + "- {name: many, nodeSelector: many, taints: [" + repeated(70, "t%d:NoSchedule", ",") + "]}")
	h.GoDown()
	h.AwaitBirthPolicy()
	served := h.Join(harness.Node("restored", "pool=gpu"))
	h.Kubectl("delete", "node", "restored")
	for name, change := range map[string]func(*corev1.Node){
		"restored": func(n *corev1.Node) { n.Annotations = served.Annotations },
		"pending":  func(n *corev1.Node) { n.Spec = harness.Node("", "", pending).Spec },
		"many":     func(n *corev1.Node) { n.Labels["many"] = "" },
	} {
		node := harness.Node(name, "pool=gpu")
		change(node)
		require.NotContains(t, harness.TaintsOf(h.Join(node)), gpu, name)
		require.True(t, h.Held(name), name)
	}
	full := harness.Node("full", "pool=gpu")
	full.Annotations = map[string]string{"a": strings.Repeat("x", 256<<10-1)}
	h.Has(h.Join(full))
	h.OK(h.As("admin").Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{GenerateName: "n-", Labels: map[string]string{"pool": "gpu"}}}))
}
