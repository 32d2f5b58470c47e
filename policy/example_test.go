package policy_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

func ExamplePolicy_Plan() {
	p, err := policy.Parse(map[string][]byte{"policy.yaml": []byte(`
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- {name: gpu, nodeSelector: pool=gpu, taints: ["nvidia.com/gpu=true:NoSchedule"]}
`)})
	if err != nil {
		panic(err)
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "gpu-1", Labels: map[string]string{"pool": "gpu"}}}
	fmt.Println(p.Plan(policy.World{Now: time.Now()}, node).Changes)
	// Output: [add taint nvidia.com/gpu=true:NoSchedule]
}

func ExampleErrors() {
	_, err := policy.Parse(map[string][]byte{"policy.yaml": []byte(`apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- {name: gpu, allNodes: true, taints: ["gpu:NoSchedul"]}
`)})
	if mistakes, ok := errors.AsType[policy.Errors](err); ok {
		fmt.Println(mistakes[0].File, mistakes[0].Line, mistakes[0].Column)
	}
	// Output: policy.yaml 4 40
}

func ExampleDocument() {
	text, err := policy.Document{Rules: []policy.Rule{{
		Name:      "gpu",
		Selection: policy.Selection{NodeSelector: "pool=gpu"},
		Class: policy.Class{
			Taints:    []policy.Taint{{Taint: corev1.Taint{Key: "gpu", Value: "true", Effect: corev1.TaintEffectNoSchedule}}},
			Protected: new(true),
			Allow:     &policy.Actors{Groups: policy.List{"platform-admins"}},
		},
	}}}.YAML()
	if err != nil {
		panic(err)
	}
	fmt.Print(string(text))
	// Output:
	// apiVersion: taintkeeper.io/v1
	// kind: TaintPolicy
	// rules:
	// - name: gpu
	//   nodeSelector: pool=gpu
	//   taints:
	//   - gpu=true:NoSchedule
	//   protected: true
	//   allow:
	//     groups: [platform-admins]
}

func parse(rules string) *policy.Policy {
	p, err := policy.Parse(map[string][]byte{"policy.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\nrules: " + rules)})
	if err != nil {
		panic(err)
	}
	return p
}

func ExampleEdit() {
	p := parse(`[{name: gpu, allNodes: true, taints: ["gpu=true:NoSchedule"]}]`)
	for _, e := range p.Plan(policy.World{Now: time.Now()}, &corev1.Node{}).Edits {
		fmt.Println(e.Action, e.Taint.Key, e.Taint.Value, e.Taint.Effect, "for", e.By)
	}
	// Output: add gpu true NoSchedule for rule "gpu"
}

func ExamplePolicy_PlanCluster() {
	p := parse(`[{name: old, nodeNames: "old-*", taints: ["retired:NoExecute"], maxEvictingNodes: 1}]`)
	var nodes []*corev1.Node
	for _, name := range []string{"old-1", "old-2", "new-1"} {
		nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	for _, plan := range p.PlanCluster(policy.World{Now: time.Now()}, slices.Values(nodes)).Plans {
		fmt.Println(plan.Name, "held:", plan.Held)
	}
	// Output:
	// new-1 held: []
	// old-1 held: [add taint retired:NoExecute]
	// old-2 held: [add taint retired:NoExecute]
}
