package bench

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// chartLimit is the default of resources.limits.memory, in MiB.
const chartLimit = 256

// fleet is a cluster of many nodes. Its replica has the chart's goMemoryLimit.
type fleet struct {
	harness.H
	connection kube.Cluster
	nodes      corev1client.NodeInterface
	size       int
	name       func(i int) string
}

func newFleet(b *testing.B) *fleet {
	f := &fleet{H: harness.Own(b, build(b)), name: nodeName}
	client, err := kube.Connect(f.Config, names.Namespace)
	f.Must(err)
	f.connection, f.nodes = client, client.CoreV1().Nodes()
	return f
}

// Serve starts the replica as the chart does.
func (f *fleet) Serve(flags ...string) {
	var values struct {
		GoMemoryLimit string `json:"goMemoryLimit"`
	}
	f.Must(yaml.Unmarshal([]byte(f.Read(filepath.Join(cluster.Root(), "deploy", "chart", "values.yaml"))), &values))
	require.NotEmpty(f.T, values.GoMemoryLimit)
	f.Must(os.Setenv("GOMEMLIMIT", values.GoMemoryLimit))
	defer os.Unsetenv("GOMEMLIMIT")
	f.H.Serve(flags...)
}

func (f *fleet) serveAll(flags ...string) {
	f.Serve(flags...)
	harness.Eventually(f.H, float64(f.size), func() float64 { return f.Metric(`taintkeeper_nodes\{state="all`) })
}

func nodeName(i int) string { return fmt.Sprint("n", i) }

// forEach runs as many calls at once as backfill does.
func (f *fleet) forEach(from, to int, do func(i int) error) time.Duration {
	return timed(func() {
		var group errgroup.Group
		group.SetLimit(backfill.DefaultConcurrency)
		for i := from; i < to; i++ {
			group.Go(func() error { return do(i) })
		}
		f.Must(group.Wait())
	})
}

type storable interface {
	runtime.Object
	metav1.Object
}

// seed puts objects straight into etcd, which takes seconds where the API server would take many minutes.
// It is for a time when no replica runs.
func (f *fleet) seed(prefix string, from, to int, object func(i int) storable) {
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{f.EtcdURL()}, Logger: zap.NewNop()})
	f.Must(err)
	defer etcd.Close()
	const batch = 100 // etcd takes 128 writes and 1.5 MiB at once.
	encoder := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	for ; from < to; from += batch {
		var puts []clientv3.Op
		for i := from; i < min(from+batch, to); i++ {
			o, value := object(i), new(bytes.Buffer)
			o.SetUID(uuid.NewUUID())
			o.SetCreationTimestamp(metav1.Now())
			f.Must(encoder.Encode(o, value))
			puts = append(puts, clientv3.OpPut(prefix+o.GetName(), value.String()))
		}
		_, err := etcd.Txn(f.T.Context()).Then(puts...).Commit()
		f.Must(err)
	}
}

// growTo adds Ready nodes, in as many pools as there are rules.
func (f *fleet) growTo(size int) {
	f.grow(size, func(i int) *corev1.Node {
		node := bigNode(nodeName(i), i%manyRules, ours)
		for i, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				node.Status.Conditions[i].Status = corev1.ConditionTrue
			}
		}
		return node
	})
}

// grow adds nodes, with the managedFields that the API server would have given them.
func (f *fleet) grow(size int, newNode func(i int) *corev1.Node) {
	model := f.OK(f.nodes.Create(f.T.Context(), newNode(size), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))
	f.seed("/registry/minions/", f.size, size, func(i int) storable {
		node := newNode(i)
		node.ManagedFields = model.ManagedFields
		return node
	})
	f.size = size
}

// addPods gives each node from the first given a running pod that is like the model, in the namespace default.
func (f *fleet) addPods(first int, model *corev1.Pod) {
	model, err := f.Client.CoreV1().Pods("default").Create(f.T.Context(), model, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	f.Must(err)
	model.Kind, model.APIVersion, model.Status.Phase = "Pod", "v1", corev1.PodRunning
	f.seed("/registry/pods/default/", first, f.size, func(i int) storable {
		pod := *model
		pod.Name, pod.Spec.NodeName = model.Name+"-"+nodeName(i), f.name(i)
		return &pod
	})
}

// patch sets one label or annotation, as kubectl does.
func (f *fleet) patch(name, path, key, value string) (*corev1.Node, error) {
	return f.nodes.Patch(f.T.Context(), name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{%q:{%q:%q}}}`, path, key, value), metav1.PatchOptions{})
}

func (f *fleet) use(text string) (warnings string) {
	warnings, err := f.WritePolicy(map[string]string{"policy.yaml": text})
	f.Must(err)
	f.AwaitText("policyHash:"+f.PolicyHash(), f.Status)
	return warnings
}

func (f *fleet) memory(field string) float64 { return mebibytes(f.Replica.Cmd.Process.Pid, field) }
