// Package integration tries taintkeeper from outside, on a real control plane.
package integration

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const (
	gpu   = "nvidia.com/gpu=true:NoSchedule"
	hand  = "example.com/by-hand:NoSchedule"
	evict = "example.com/evict:NoExecute"
	birth = "node.kubernetes.io/not-ready:NoSchedule"
	cloud = "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule"

	plain     = "rules:\n- name: gpu\n  nodeSelector: pool=gpu\n  taints: ['" + gpu + "']\n"
	protected = plain + "  protected: true\n  allow: {groups: [ops]}\n"
)

var binary string

// idle holds the shared clusters that no test is using. There are never more than tests run at once.
var idle struct {
	sync.Mutex
	all []*harness.Installation
}

func TestMain(m *testing.M) {
	flag.Parse()
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "taintkeeper-bin-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// A binary built with -race exits with 66 if it saw one, which fails the test that stops it.
	var flags []string
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = []string{"-race"}
		os.Setenv("GORACE", "atexit_sleep_ms=0")
	}
	if binary, err = cluster.Build(dir, flags...); err != nil {
		return err
	}
	if m.Run() != 0 {
		err = errors.New("some tests failed")
	}
	for _, installation := range idle.all {
		if r := installation.Replica; r != nil {
			if r.Stop(); !r.ProcessState.Success() {
				err = errors.Join(err, errors.New("serve ended badly"))
			}
		}
		err = errors.Join(err, installation.Stop(err != nil))
	}
	return err
}

// own starts a cluster for a test that changes or stops what others need.
func own(t *testing.T) harness.H {
	t.Parallel()
	return harness.Own(t, binary)
}

// alone is for an input so large that the webhook's timeout needs the speed that users get.
// No other test runs meanwhile, and the replica has no race detector.
func alone(t *testing.T) harness.H {
	fast, err := cluster.Build(t.TempDir())
	require.NoError(t, err)
	h := harness.Own(t, fast)
	h.Must(h.Install())
	h.Serve()
	h.Policy("rules: []")
	return h
}

// shared lends a test a cluster that others have used, installed from deploy/install.yaml,
// with no nodes, an empty audit log, and a replica that has these flags.
func shared(t *testing.T, flags ...string) harness.H {
	t.Parallel()
	installation := borrow(t)
	h := harness.H{Installation: installation, T: t}
	if h.Replica == nil || !slices.Equal(h.Flags, flags) {
		h.Serve(flags...)
	}
	h.Must(h.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	h.Policy("rules: []")
	h.Settle()
	h.Must(os.Truncate(h.Path("audit.log"), 0))
	return h
}

func borrow(t *testing.T) (installation *harness.Installation) {
	idle.Lock()
	if last := len(idle.all) - 1; last >= 0 {
		installation, idle.all = idle.all[last], idle.all[:last]
	}
	idle.Unlock()
	isNew := installation == nil
	if isNew {
		c, err := cluster.Start()
		require.NoError(t, err)
		installation = &harness.Installation{Cluster: c, Binary: binary}
	}
	t.Cleanup(func() {
		idle.Lock()
		defer idle.Unlock()
		idle.all = append(idle.all, installation)
	})
	if isNew {
		require.NoError(t, installation.Install())
	}
	return installation
}

// needs skips a test where setup-envtest gave no such program. CI has them all.
func needs(t *testing.T, program string) {
	programs, err := cluster.Tool("kubernetes")
	require.NoError(t, err)
	if _, err := os.Stat(filepath.Join(programs, program)); err != nil {
		harness.SkipOutsideCI(t, fmt.Errorf("install micromamba, or put %s in KUBEBUILDER_ASSETS: %w", program, err))
	}
}

func example(h harness.H, name string) string {
	return h.Read(filepath.Join(cluster.Root(), "examples", name))
}
