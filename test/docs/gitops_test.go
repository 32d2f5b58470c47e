package docs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// One control plane stands for each of the example's clusters in turn. A viewer checks, and kubectl syncs.
func TestTheGitOpsExample(t *testing.T) {
	binary, err := cluster.Build(t.TempDir())
	require.NoError(t, err)
	h, repository := harness.Own(t, binary), t.TempDir()
	h.Must(os.CopyFS(repository, os.DirFS(filepath.Join(cluster.Root(), "examples", "gitops"))))
	h.Must(h.Install())
	h.Serve()
	h.Register("gpu-1", "pool=gpu")
	h.Register("pay-1", "pool=payments")
	h.Kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=taintkeeper-viewer", "--user=viewer")
	h.Kubectl("create", "rolebinding", "viewer", "--role=taintkeeper-viewer", "--user=viewer")
	viewer, err := h.KubeconfigFor("viewer")
	h.Must(err)
	config := clientcmd.GetConfigFromFileOrDie(viewer)

	check := func(name string) (comment string, err error) {
		config.Contexts[name] = config.Contexts[config.CurrentContext]
		h.Must(clientcmd.WriteToFile(*config, viewer))
		cmd := h.Command("bash", filepath.Join(repository, "check.sh"), name)
		cmd.Env = append(cmd.Env, "KUBECONFIG="+viewer, "PATH="+filepath.Dir(binary)+":"+h.Programs+":"+os.Getenv("PATH"))
		return cluster.Output(cmd)
	}
	sync := func(name string) error {
		h.Kubectl("delete", "job", "taintkeeper-wait", "--ignore-not-found")
		_, err := h.Cluster.Kubectl("", "apply", "-k", filepath.Join(repository, "clusters", name))
		return err
	}
	runJob := func() {
		job, err := h.Client.BatchV1().Jobs(names.Namespace).Get(t.Context(), "taintkeeper-wait", metav1.GetOptions{})
		h.Must(err)
		pod := job.Spec.Template.Spec
		h.Run(0, append(pod.Containers[0].Args, "--as=system:serviceaccount:"+names.Namespace+":"+pod.ServiceAccountName)...)
	}

	var comment string
	h.Await(func() error { // The roles take a moment.
		comment, err = check("staging")
		return err
	})
	require.Contains(t, comment, "would admit this edit")
	h.Must(sync("staging"))
	runJob()
	h.Has(h.Get("gpu-1"), "nvidia.com/gpu=true:NoSchedule")
	h.Has(h.Get("pay-1"), "example.com/payments:NoSchedule")

	// Each of the others allows another group than the policy in force does, which is risky.
	for name, group := range map[string]string{"prod-east": "east-operators", "prod-west": "west-operators"} {
		comment, err := check(name)
		require.Error(t, err)
		require.Contains(t, comment, "### The cluster would deny this edit")
		require.ErrorContains(t, sync(name), "needs confirming")

		_, annotation, _ := strings.Cut(comment, "the annotation `")
		annotation, _, _ = strings.Cut(annotation, "`")
		path := filepath.Join(repository, "clusters", name, "kustomization.yaml")
		h.Must(os.WriteFile(path, []byte(strings.Replace(h.Read(path), names.Confirm+`: ""`, annotation, 1)), 0o600))
		comment, err = check(name)
		require.NoError(t, err)
		require.Contains(t, comment, "would admit this risky edit")
		h.Must(sync(name))
		runJob()
		h.Denied(h.As("dev", "developers").SetTaints("gpu-1"))
		h.Has(h.OK(h.As("operator", group).SetTaints("gpu-1")))
		h.OK(h.As("operator", group).SetTaints("gpu-1", "nvidia.com/gpu=true:NoSchedule"))
	}
}

func TestThePathFromImportThroughWarnModeToEnforcing(t *testing.T) {
	const gpu = "nvidia.com/gpu=true:NoSchedule"
	binary, err := cluster.Build(t.TempDir())
	require.NoError(t, err)
	h := harness.Own(t, binary)
	h.Must(h.Install())
	h.Serve()
	h.Register("gpu-1", "pool=gpu", gpu)
	h.Register("gpu-2", "pool=gpu", gpu)
	h.Register("web-1", "pool=web")
	merge := func(text string) {
		path := h.Write("policy.yaml", text)
		h.Run(0, "validate", "--strict", path)
		h.Run(0, "plan", "--check", "-f", path)
		h.Apply(h.Kubectl("create", "configmap", names.PolicyConfigMap, "--from-file="+path, "--dry-run=client", "-o=yaml"))
		h.Run(0, "status", "--wait")
	}

	imported, _ := h.Run(0, "import", "nodes")
	enforced := strings.Replace(imported, "existing: Adopt", "existing: Adopt\n  protected: true\n  allow: {groups: ops}", 1)
	merge(strings.Replace(enforced, "rules:", "mode: Warn\nrules:", 1))
	h.Has(h.OK(h.As("robot").SetTaints("gpu-1")))
	h.AwaitText("robot", func() string { out, _ := h.Run(0, "audit", "--decision", "warned", h.Path("audit.log")); return out })
	listed, _ := h.Run(0, "nodes")
	require.Regexp(t, `gpu-1 .*nvidia.com/gpu`, listed)
	h.Has(h.Get("gpu-1"))

	merge(enforced)
	h.Has(h.Get("gpu-1"), gpu)
	h.Has(h.Get("web-1"))
	h.Denied(h.As("robot").SetTaints("gpu-2"))
	h.Has(h.OK(h.As("operator", "ops").SetTaints("gpu-2")))
}
