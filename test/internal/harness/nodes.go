package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// Actor is a client that acts as somebody.
type Actor struct {
	kubernetes.Interface
	mu       sync.Mutex
	warnings []string
}

// As returns somebody whom RBAC lets do anything, so that only taintkeeper can refuse them.
func (h H) As(user string, groups ...string) *Actor {
	return h.impersonate(user, append(groups, "system:masters"))
}

// Kubelet returns a node's own identity.
func (h H) Kubelet(node string) *Actor {
	return h.impersonate("system:node:"+node, []string{"system:nodes", "system:authenticated"})
}

func (h H) impersonate(user string, groups []string) *Actor {
	a, config := &Actor{}, rest.CopyConfig(h.Config)
	config.Impersonate, config.WarningHandler = rest.ImpersonationConfig{UserName: user, Groups: groups}, a
	a.Interface = kubernetes.NewForConfigOrDie(config)
	return a
}

// HandleWarningHeader implements rest.WarningHandler.
func (a *Actor) HandleWarningHeader(_ int, _, text string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.warnings = append(a.warnings, text)
}

// Warnings returns all that the actor has been given.
func (a *Actor) Warnings() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return strings.Join(a.warnings, "\n")
}

// Patch sends a merge patch to NODE or NODE/status.
func (a *Actor) Patch(path, patch string) (*corev1.Node, error) {
	parts := strings.Split(path, "/")
	return a.CoreV1().Nodes().Patch(context.Background(), parts[0], types.MergePatchType, []byte(patch), metav1.PatchOptions{}, parts[1:]...)
}

// SetTaints replaces all of a node's taints.
func (a *Actor) SetTaints(node string, taints ...string) (*corev1.Node, error) {
	return a.Patch(node, `{"spec":{"taints":`+TaintsJSON(taints...)+`}}`)
}

// Label sets one label.
func (a *Actor) Label(path, key, value string) (*corev1.Node, error) {
	return a.Patch(path, fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, key, value))
}

// Create registers a node.
func (a *Actor) Create(node *corev1.Node) (*corev1.Node, error) {
	return a.CoreV1().Nodes().Create(context.Background(), node, metav1.CreateOptions{})
}

// TaintsJSON writes taints as the API takes them.
func TaintsJSON(taints ...string) string {
	text, _ := json.Marshal(Node("", "", taints...).Spec.Taints)
	return string(text)
}

// Node makes a node from labels such as "a=b,c=d" and taints as kubectl writes them.
func Node(name, labelText string, taints ...string) *corev1.Node {
	set, err := labels.ConvertSelectorToLabelsMap(labelText)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}}
	for i := 0; err == nil && i < len(taints); i++ {
		var t corev1.Taint
		t, err = taint.Parse(taints[i])
		node.Spec.Taints = append(node.Spec.Taints, t)
	}
	if err != nil {
		panic(err)
	}
	return node
}

// TaintsOf returns a node's taints in order, less the not-ready that every new node gets.
func TaintsOf(node *corev1.Node) []string {
	var texts []string
	for _, t := range node.Spec.Taints {
		if t.Key != corev1.TaintNodeNotReady {
			texts = append(texts, taint.Text(t))
		}
	}
	slices.Sort(texts)
	return texts
}

// LedgerOf returns a node's annotations of ours.
func LedgerOf(node *corev1.Node) map[string]string {
	ours := map[string]string{}
	for key, value := range node.Annotations {
		if strings.HasPrefix(key, names.Prefix) {
			ours[key] = value
		}
	}
	return ours
}

// OK returns the node from a write that must succeed.
func (h H) OK(node *corev1.Node, err error) *corev1.Node {
	h.T.Helper()
	h.Must(err)
	return node
}

// Denied returns the message of a write that taintkeeper must forbid, with 403.
func (h H) Denied(_ *corev1.Node, err error) string {
	h.T.Helper()
	return h.refusal(err, metav1.StatusReasonForbidden)
}

// TryAgain returns the message of a write that taintkeeper must refuse for now, with 409.
func (h H) TryAgain(_ *corev1.Node, err error) string {
	h.T.Helper()
	return h.refusal(err, metav1.StatusReasonConflict)
}

func (h H) refusal(err error, reason metav1.StatusReason) string {
	h.T.Helper()
	require.ErrorContains(h.T, err, `.taintkeeper.io" denied the request`)
	require.Equal(h.T, reason, apierrors.ReasonForError(err), err)
	return err.Error()
}

// Locked checks that the lock refused a write for want of an answer.
func (h H) Locked(_ *corev1.Node, err error) {
	h.T.Helper()
	require.ErrorContains(h.T, err, `failed calling webhook "lock.taintkeeper.io"`)
}

// Register creates a node as its kubelet, and opens it as the node controller. It returns the node as it was born.
func (h H) Register(name, labelText string, taints ...string) *corev1.Node {
	h.T.Helper()
	return h.RegisterNode(Node(name, labelText, taints...))
}

// RegisterNode is Register for a node with more to it.
func (h H) RegisterNode(node *corev1.Node) *corev1.Node {
	h.T.Helper()
	born := h.Join(node)
	// The gate can be a moment behind an edit of the policy.
	h.Await(func() error { return h.Open(h.T.Context(), node.Name, metav1.PatchOptions{}) })
	return born
}

// RegisterReady is Register for a node whose kubelet says that it is Ready.
func (h H) RegisterReady(name, labelText string) *corev1.Node {
	h.T.Helper()
	node := Node(name, labelText)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	return h.RegisterNode(node)
}

// ReportReady sets a node's Ready condition, as its kubelet.
func (h H) ReportReady(name string, status corev1.ConditionStatus) {
	h.T.Helper()
	h.OK(h.Kubelet(name).Patch(name+"/status", fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, status)))
}

// Join creates a node as its kubelet, and leaves its birth taint on.
func (h H) Join(node *corev1.Node) *corev1.Node {
	h.T.Helper()
	return h.OK(h.Kubelet(node.Name).Create(node))
}

// DryRun returns the taints that a node would be born with.
func (h H) DryRun(node *corev1.Node) []string {
	h.T.Helper()
	return TaintsOf(h.OK(h.Client.CoreV1().Nodes().Create(context.Background(), node, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})))
}

// Get returns a stored node.
func (h H) Get(name string) *corev1.Node {
	h.T.Helper()
	return h.OK(h.Client.CoreV1().Nodes().Get(context.Background(), name, metav1.GetOptions{}))
}

// Nodes returns all stored nodes.
func (h H) Nodes() []corev1.Node {
	list, err := h.Client.CoreV1().Nodes().List(context.Background(), metav1.ListOptions{})
	h.Must(err)
	return list.Items
}

// Has checks a node's taints.
func (h H) Has(node *corev1.Node, taints ...string) {
	h.T.Helper()
	require.ElementsMatch(h.T, taints, TaintsOf(node), "the taints of %s", node.Name)
}

// Gets waits until a stored node has exactly these taints.
func (h H) Gets(name string, taints ...string) {
	h.T.Helper()
	Eventually(h, slices.Sorted(slices.Values(taints)), func() []string { return TaintsOf(h.Get(name)) })
}

// PolicyHash returns the hash of the stored policy.
func (h H) PolicyHash() string {
	configMap, err := h.Client.CoreV1().ConfigMaps(names.Namespace).Get(context.Background(), names.PolicyConfigMap, metav1.GetOptions{})
	h.Must(err)
	p, err := behavior.Language.Parse(policy.Files(configMap))
	h.Must(err)
	return p.Hash
}

// UnderLoad registers and relabels nodes of pool=gpu until during returns, and
// checks that every write went through the webhooks. A protected rule must be in force for that pool.
func (h H) UnderLoad(during func()) {
	h.T.Helper()
	failedOpen := h.FailedOpen()
	stop, result := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for admin := h.As("admin"); err == nil; {
			select {
			case <-stop:
				result <- nil
				return
			default:
			}
			var node *corev1.Node
			if node, err = admin.Create(Node("load", "pool=gpu")); err == nil && len(TaintsOf(node)) == 0 {
				err = fmt.Errorf("node %s was born with no taint", node.Name)
			}
			if err == nil {
				_, err = h.As("ops", "ops").SetTaints("load") // This one needs the seal and the lock.
			}
			if err == nil {
				err = admin.CoreV1().Nodes().Delete(context.Background(), "load", metav1.DeleteOptions{})
			}
		}
		<-stop
		result <- err
	}()
	func() {
		defer close(stop)
		during()
	}()
	h.Must(<-result)
	require.Equal(h.T, failedOpen, h.FailedOpen(), "calls failed open")
}
