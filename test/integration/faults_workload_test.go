package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const (
	evictionInterval = time.Second
	workers          = 3
	nodesPerWorker   = 8
	controllerTaint  = "example.com/controller"
)

// policyState is what edits vary. A protected rule, once there, stays.
type policyState struct {
	web, evicting, lateRules int
	// life is a further document.
	life string
}

func (p policyState) String() string {
	text := fmt.Sprintf("evictionInterval: %s\n%s- {name: web, nodeSelector: pool=web, taints: 'web=%d:NoSchedule'}\n", evictionInterval, protected, p.web)
	if p.evicting > 0 {
		text += fmt.Sprintf("- {name: evict, nodeNames: 'n?-[01]', taints: 'example.com/evict=%d:NoExecute', maxEvictingNodes: 100%%}\n", p.evicting)
	}
	for i := range min(p.lateRules, 20) {
		text += fmt.Sprintf("- {name: late-%d, nodeSelector: pool=gpu, taints: 'late-%[1]d:NoSchedule', protected: true}\n", i)
	}
	return harness.Header + text
}

// workload is kubelets, controllers, admins and an intruder, all at work at once.
type workload struct {
	harness.H
	// second leads to the other API server. It takes every second step.
	second harness.H

	checker *checker
	writes  atomic.Int64
	// apiDown is locked while the API server is away, when no write can be expected to work.
	apiDown sync.RWMutex
	stop    func()

	mu     sync.Mutex
	policy policyState
	// denials holds the users whose writes were denied. Each makes only one.
	denials []string
}

func newWorkload(h, second harness.H, c *checker) *workload {
	return &workload{H: h, second: second, checker: c}
}

func (w *workload) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			random := rand.New(rand.NewPCG(*seed, uint64(worker)))
			for pace := time.Tick(60 * time.Millisecond); ctx.Err() == nil; <-pace {
				w.apiDown.RLock()
				// Each worker has nodes of its own, so it knows what their taints should be.
				w.step(random, fmt.Sprintf("n%d-%d", worker, random.IntN(nodesPerWorker)))
				w.apiDown.RUnlock()
			}
		})
	}
	w.stop = func() { cancel(); group.Wait() }
	w.T.Cleanup(w.stop)
}

// advance waits for more writes.
func (w *workload) advance(writes int64) {
	goal := w.writes.Load() + writes
	harness.Eventually(w.H, true, func() bool { return w.writes.Load() >= goal })
}

func (w *workload) editPolicy(edit func(*policyState)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit(&w.policy)
	if _, err := w.WritePolicy(map[string]string{"policy.yaml": w.policy.String(), "life.yaml": harness.Header + w.policy.life}); err != nil {
		w.checker.violate("a policy edit was refused: %v", err)
	}
}

func (w *workload) step(random *rand.Rand, name string) {
	n, via := w.writes.Add(1), w.H
	if n%2 == 0 {
		via = w.second
	}
	pool := []string{"gpu", "gpu", "web"}[random.IntN(3)]
	node, err := via.Client.CoreV1().Nodes().Get(context.Background(), name, metav1.GetOptions{})
	if err != nil {
		w.register(via, name, pool)
		return
	}
	update := func(user string, edit func()) {
		edit()
		user = fmt.Sprint(user, "-", n)
		if _, err := via.As(user).CoreV1().Nodes().Update(context.Background(), node, metav1.UpdateOptions{}); err != nil && strings.Contains(err.Error(), "denied the request") {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.denials = append(w.denials, user)
		}
	}
	without := func(match func(corev1.Taint) bool) { node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, match) }
	switch choice := random.IntN(40); {
	case choice < 8:
		w.heartbeat(via, name)
	case choice < 12:
		if _, err := via.Kubelet(name).Label(name, "pool", pool); err != nil {
			w.checker.violate("a kubelet's relabel was refused: %v", err)
		}
	case choice < 17:
		update("relabeller", func() { node.Labels["pool"] = pool })
	case choice < 25:
		// The annotation says, in the same write, what the taint should be.
		update("controller", func() {
			without(func(t corev1.Taint) bool { return t.Key == controllerTaint })
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: controllerTaint, Value: fmt.Sprint(n), Effect: corev1.TaintEffectPreferNoSchedule})
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, controllerTaint, fmt.Sprint(n))
		})
	case choice < 36:
		update("intruder", func() {
			prefix := []string{"nvidia.com/", "late-"}[random.IntN(2)]
			without(func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, prefix) })
			if random.IntN(3) == 0 {
				delete(node.Annotations, "taintkeeper.io/protected")
			}
		})
	case choice < 37:
		w.editPolicy(func(p *policyState) { p.web++ })
	case !strings.HasSuffix(name, "-0") && !strings.HasSuffix(name, "-1"):
		_ = via.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{})
	}
}

func (w *workload) register(via harness.H, name, pool string) {
	node, err := via.Kubelet(name).Create(harness.Node(name, "pool="+pool))
	if err != nil {
		w.checker.violate("a registration was refused: %v", err)
		return
	}
	// Only this pod fits the node, and only for as long as the node is in the pool that it was born in.
	p := pod(fmt.Sprint("pod-", node.UID), "")
	p.Spec.NodeSelector = map[string]string{"pool": pool, "uid": string(node.UID)}
	if _, err := via.Kubelet(name).Label(name, "uid", string(node.UID)); err != nil {
		w.checker.violate("a kubelet's relabel was refused: %v", err)
	}
	if pool == "web" { // These show that the scheduler does bind pods.
		p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	_, _ = via.Client.CoreV1().Pods("default").Create(context.Background(), p, metav1.CreateOptions{})
	w.heartbeat(via, name)
}

func (w *workload) heartbeat(via harness.H, name string) {
	if _, err := via.Kubelet(name).Patch(name+"/status", fmt.Sprintf(
		`{"status":{"allocatable":{"pods":"10"},"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))); err != nil {
		w.checker.violate("a heartbeat was refused: %v", err)
	}
}
