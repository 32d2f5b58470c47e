package planner_test

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const testHeader = "apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n"

var (
	dev     = authenticationv1.UserInfo{Username: "dev", Groups: []string{"system:masters"}}
	ops     = authenticationv1.UserInfo{Username: "ops", Groups: []string{"ops"}}
	kubelet = authenticationv1.UserInfo{Username: "system:node:n", Groups: []string{"system:nodes"}}
)

func parseText(text string) (*policy.Policy, error) {
	return behavior.Language.Parse(map[string][]byte{"p.yaml": []byte(testHeader + text)})
}

func mustParse(t require.TestingT, text string) *policy.Policy {
	p, err := parseText(text)
	require.NoError(t, err, text)
	return p
}

// objects is a source that answers for every kind with the same objects.
type objects struct {
	items []map[string]any
	err   error
}

func (o *objects) Naming(source policy.Source, node *corev1.Node) (found []policy.SourceObject, err error) {
	for _, item := range o.items {
		if object := source.Read(&unstructured.Unstructured{Object: item}); o.err == nil && object.Target == source.Target(node) {
			found = append(found, object)
		}
	}
	return found, o.err
}

// workloads has every DaemonSet, with at most one pod. That pod is Ready unless its text is empty.
type workloads struct {
	template   corev1.PodSpec
	pod        string
	readySince time.Time
	drivers    []string
	err        error
}

func (w workloads) DaemonSet(string, *corev1.Node) (policy.Daemon, error) {
	return policy.Daemon{Template: &w.template, HasPod: w.pod != "", Ready: strings.Fields(w.pod), ReadySince: w.readySince}, w.err
}
func (w workloads) CSIDrivers(*corev1.Node) ([]string, error) { return w.drivers, w.err }
func (w workloads) MayDrain() error                           { return w.err }

// sim takes one node through the planner in the order that the API server does.
// The integration tests show that the API server really does.
type sim struct {
	t    require.TestingT
	p    *policy.Policy
	text string
	// validator, if set, is the policy of the replica that gets the validating call.
	validator *policy.Policy
	node      *corev1.Node
	now       time.Time
	source    objects
	workloads workloads
	pool      nodePool
	version   int
	lost      []uint64
	last      planner.Mutation
}

func newSim(t require.TestingT, text string) *sim {
	s := &sim{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	s.use(text)
	return s
}

func (s *sim) use(text string) *sim {
	s.version++
	s.text = text
	s.p = mustParse(s.t, text).AtRevision(uint64(s.version))
	return s
}

func (s *sim) world() planner.World {
	return planner.World{Now: s.now, Sources: &s.source, Workloads: s.workloads, Pools: s.pool, LostRevisions: s.lost}
}

type change func(*corev1.Node)

func parsed(text string) corev1.Taint {
	t, err := taint.Parse(text)
	if err != nil {
		panic(err)
	}
	return t
}

func indexOf(n *corev1.Node, text string) int {
	wanted := parsed(text)
	return slices.IndexFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&wanted) })
}

// valueOf returns the node's taint that has this key and effect, or "".
func valueOf(n *corev1.Node, text string) string {
	if i := indexOf(n, text); i >= 0 {
		return n.Spec.Taints[i].ToString()
	}
	return ""
}

// put adds a taint or changes its value.
func put(texts ...string) change {
	return func(n *corev1.Node) {
		for _, text := range texts {
			if i := indexOf(n, text); i >= 0 {
				n.Spec.Taints[i].Value = parsed(text).Value
			} else {
				repeat(text)(n)
			}
		}
	}
}

// repeat adds a taint even if the node has its key and effect.
func repeat(text string) change {
	return func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, parsed(text)) }
}

func drop(text string) change {
	return func(n *corev1.Node) {
		if i := indexOf(n, text); i >= 0 {
			n.Spec.Taints = slices.Delete(n.Spec.Taints, i, i+1)
		}
	}
}

// label takes KEY=VALUE, or KEY alone to remove it.
func label(text string) change {
	return func(n *corev1.Node) {
		if key, value, set := strings.Cut(text, "="); set {
			metav1.SetMetaDataLabel(&n.ObjectMeta, key, value)
		} else {
			delete(n.Labels, key)
		}
	}
}

func annotate(key, value string) change {
	return func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value) }
}

func wipeAnnotations(n *corev1.Node) { n.Annotations = nil }

func changed(node *corev1.Node, changes []change) *corev1.Node {
	node = node.DeepCopy()
	for _, c := range changes {
		c(node)
	}
	return node
}

func (s *sim) store(node *corev1.Node) {
	s.version++
	node.ResourceVersion = strconv.Itoa(s.version)
	s.node = node
}

func (s *sim) mutate(w planner.Write) *corev1.Node {
	before := w.New.DeepCopy()
	s.last = planner.Mutate(s.p, s.world(), w)
	require.Equal(s.t, before, w.New, "the planner changed its argument")
	node := s.last.Node.DeepCopy()
	if s.last.NeedsSeal {
		node.Annotations[names.Seal] = "seal-" + strconv.Itoa(s.version)
	}
	return node
}

func blank(changes []change) *corev1.Node {
	return changed(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}, changes)
}

func (s *sim) register(changes ...change) *sim {
	node := s.mutate(planner.Write{New: blank(changes), Actor: kubelet})
	node.UID = "uid"
	s.store(node)
	return s
}

// create is a registration by an admin, such as a restore. Each further list of changes is
// made by a later webhook, after which the API server calls the mutating webhook again.
func (s *sim) create(node *corev1.Node, later ...[]change) *sim {
	node = s.mutate(planner.Write{New: node.DeepCopy(), Actor: dev})
	for _, changes := range later {
		node = s.mutate(planner.Write{New: changed(node, changes), Actor: dev})
	}
	node.UID = "created"
	s.store(node)
	return s
}

// registerUnseen registers the node before the policy, or during an outage.
func (s *sim) registerUnseen(changes ...change) *sim {
	node := blank(changes)
	node.UID = "unseen"
	s.store(node)
	return s
}

func (s *sim) try(actor authenticationv1.UserInfo, changes ...change) *planner.Denial {
	w := planner.Write{Old: s.node, New: changed(s.node, changes), Actor: actor}
	w.New = s.mutate(w)
	validator := s.p
	if s.validator != nil {
		validator = s.validator
	}
	denial := planner.Validate(validator, s.world(), w, s.last.NeedsSeal)
	if denial == nil {
		s.store(w.New)
	}
	return denial
}

func (s *sim) do(actor authenticationv1.UserInfo, changes ...change) *sim {
	require.Nil(s.t, s.try(actor, changes...))
	return s
}

func (s *sim) denied(reason planner.Reason, actor authenticationv1.UserInfo, changes ...change) *sim {
	denial := s.try(actor, changes...)
	require.NotNil(s.t, denial, "the write was admitted, and the node has %v", s.taints())
	require.Equal(s.t, reason, denial.Reason, denial.Message)
	return s
}

// backfill touches the node as backfill would, with every eviction let through.
func (s *sim) backfill() *sim {
	return s.touch(granting(s.needs(planner.Give)))
}

func (s *sim) needs(kind planner.PermitKind) []planner.Need {
	return slices.DeleteFunc(planner.PlanNode(s.p, s.world(), s.node).Needs, func(n planner.Need) bool { return n.Kind != kind })
}

// counts returns for how many rules the node has a role.
func (s *sim) counts(as planner.State) int {
	return len(slices.DeleteFunc(planner.PlanNode(s.p, s.world(), s.node).Counts, func(c planner.Count) bool { return c.As != as }))
}

// touch sends the touch whatever the plan says, and checks that the plan foretold whether it changes the node.
func (s *sim) touch(t planner.Touch) *sim {
	before, foretold := s.node, planner.PlanTouch(s.p, s.world(), s.node, t).Write
	s.do(authenticationv1.UserInfo{Username: "backfill"}, annotate(planner.TouchAnnotation(s.p, t)))
	require.Equal(s.t, foretold, !sameContent(before, s.node), "%v became %v", before.Annotations, s.node.Annotations)
	return s
}

func sameContent(a, b *corev1.Node) bool {
	return equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints) && maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}

func (s *sim) taints() []string {
	texts := []string{}
	for _, t := range s.node.Spec.Taints {
		texts = append(texts, taint.Text(t))
	}
	slices.Sort(texts)
	return texts
}

func (s *sim) has(taints ...string) *sim {
	require.ElementsMatch(s.t, taints, s.taints(), s.node.Annotations)
	return s
}

func (s *sim) labelled(labels ...string) *sim {
	var got []string
	for key, value := range s.node.Labels {
		got = append(got, key+"="+value)
	}
	require.ElementsMatch(s.t, labels, got)
	return s
}

func (s *sim) warned(text string) *sim {
	require.Contains(s.t, strings.Join(s.last.Warnings, "\n"), text)
	return s
}

func (s *sim) noLedger() *sim {
	require.Empty(s.t, slices.DeleteFunc(slices.Collect(maps.Keys(s.node.Annotations)), func(key string) bool {
		return !strings.HasPrefix(key, names.Prefix)
	}), s.node.Annotations)
	return s
}

// granting returns a touch that takes a node straight to where backfill would bring it by turns.
func granting(needs []planner.Need) (t planner.Touch) {
	for _, n := range needs {
		t.Permits = append(t.Permits, n.Permit(n.Kind), n.Permit(planner.Give))
	}
	return t
}

// statuses returns those of the node that are in one of the states.
func (s *sim) statuses(states ...planner.State) []planner.Status {
	return slices.DeleteFunc(planner.PlanNode(s.p, s.world(), s.node).Statuses, func(one planner.Status) bool { return !slices.Contains(states, one.State) })
}

var waitStates = []planner.State{planner.Waiting, planner.Draining, planner.Drained}

func (s *sim) wait() planner.Status {
	require.NotEmpty(s.t, s.statuses(waitStates...))
	return s.statuses(waitStates...)[0]
}

func (s *sim) weakenedBy(edited *policy.Policy) []planner.Weakening {
	return planner.Weakened(s.p, planner.PlanNode(s.p, s.world(), s.node).Protection(), edited, planner.PlanNode(edited, s.world(), s.node).Protection())
}
