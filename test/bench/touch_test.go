package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// bareTouch sends the request that backfill sends, with no planning before or after it.
type bareTouch func(node string, dryRun ...string) (*corev1.Node, error)

// newBareTouch is for the policy that is in force now.
func (f *fleet) newBareTouch() bareTouch {
	config := rest.AnonymousClientConfig(f.Config)
	config.BearerToken = f.Token
	own, err := kube.Connect(config, names.Namespace)
	f.Must(err)
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, names.Touch, fmt.Sprintf(`{"policy":%q}`, f.PolicyHash()))
	return func(node string, dryRun ...string) (*corev1.Node, error) {
		options := metav1.PatchOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationIgnore}
		return own.CoreV1().Nodes().Patch(f.T.Context(), node, types.StrategicMergePatchType, patch, options)
	}
}

// BenchmarkBareTouches is the floor of backfill: the benchmark itself touches every node, with backfill off.
func BenchmarkBareTouches(b *testing.B) {
	f := newFleet(b)
	f.growTo(manyNodes)
	f.Must(f.Install())
	f.Serve("--backfill=false")
	f.use(rules(manyRules))
	f.AwaitGate("p999")
	touch := f.newBareTouch()
	var touched, plain time.Duration
	var touchCPU, plainCPU cpu
	at := f.cpu()
	for from := 0; from < f.size; from += f.size / steps {
		touched += f.forEach(from, from+f.size/steps, func(i int) error {
			node, err := touch(nodeName(i))
			if err == nil && !slices.Contains(harness.TaintsOf(node), fmt.Sprintf("example.com/p%d=true:NoSchedule", i%manyRules)) {
				return fmt.Errorf("the touch of %s gave it no taint", node.Name)
			}
			return err
		})
		at = touchCPU.add(at, f.cpu())
		plain += f.forEach(from, from+f.size/steps, func(i int) error {
			_, err := f.patch(nodeName(i), "annotations", "note", "x")
			return err
		})
		at = plainCPU.add(at, f.cpu())
	}
	f.noteCPU("a bare touch", touchCPU, plainCPU)
	note("bare touches %.1f s, plain patches %.1f s: %.2f", touched.Seconds(), plain.Seconds(), touched.Seconds()/plain.Seconds())
}
