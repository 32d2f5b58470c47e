package bench

import (
	"fmt"
	"strings"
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

// touchAll is the floor of backfill: the benchmark itself touches the nodes, each of which must get a taint.
func (f *fleet) touchAll(nodes int, name func(i int) string, gets string) time.Duration {
	touch := f.newBareTouch()
	return f.forEach(0, nodes, func(i int) error {
		node, err := touch(name(i))
		if err == nil && !strings.Contains(fmt.Sprint(harness.TaintsOf(node)), gets) {
			return fmt.Errorf("the touch of %s gave it no taint", node.Name)
		}
		return err
	})
}

// patchAll gives the nodes an annotation, as kubectl does.
func (f *fleet) patchAll(nodes int, name func(i int) string, value string) time.Duration {
	return f.forEach(0, nodes, func(i int) error {
		_, err := f.patch(name(i), "annotations", "note", value)
		return err
	})
}

// newIdleFleet has a replica that does not backfill.
func newIdleFleet(b *testing.B, size int) *fleet {
	f := newFleet(b)
	f.growTo(size)
	f.Must(f.Install())
	f.serveAll("--backfill=false")
	return f
}

// BenchmarkJob gives every node one more protected taint in each round, by the command and by bare touches in turn.
func BenchmarkJob(b *testing.B) {
	f := newIdleFleet(b, 1000)
	var job usage
	var touched, plain samples
	for round, text := 0, upTo(manyRules); round < 6; round++ {
		key := fmt.Sprint("example.com/round-", round)
		text += fmt.Sprintf("- {name: round-%d, allNodes: true, taints: '%s:PreferNoSchedule', protected: true}\n", round, key)
		f.use(text)
		f.AwaitText(`"policy": "`+f.PolicyHash(), f.Status)
		if round%2 == 0 {
			job.run(b, f.Command(f.Binary, "backfill", "--kubeconfig", f.Path("taintkeeper.kubeconfig")), "1000 changed")
		} else {
			touched = append(touched, f.touchAll(f.size, nodeName, key))
		}
		plain = append(plain, f.patchAll(f.size, nodeName, key))
	}
	note("1,000 nodes: plain patches take %.1f s, and bare touches %.2f of that", plain.quantile(.5), touched.quantile(.5)/plain.quantile(.5))
	report("taintkeeper backfill from start to exit, against plain patches", job.seconds()/plain.quantile(.5), 1.3)
}
