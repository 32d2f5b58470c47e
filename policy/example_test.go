package policy_test

import (
	"fmt"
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
