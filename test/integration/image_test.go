package integration

import (
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

var image = flag.Bool("image", false, "build and run the Dockerfile, which needs root and buildah")

// TestImage needs no registry: the build stage is made from the local Go, with the local caches mounted.
func TestImage(t *testing.T) {
	if !*image {
		t.Skip(`run "make test-image"`)
	}
	h := harness.Own(t, binary)
	health := cluster.FreePort()
	h.Must(h.Helm(fmt.Sprint("health.port=", health), fmt.Sprint("metrics.port=", cluster.FreePort())))
	output := func(program string, args ...string) string {
		out, err := cluster.Output(exec.Command(program, args...))
		require.NoError(t, err)
		return out
	}
	storage := []string{"--storage-driver=vfs", "--root=" + h.Path("images"), "--runroot=" + h.Path("run")}
	buildah := func(args ...string) string { return output("buildah", append(storage, args...)...) }

	stage := buildah("from", "scratch")
	root := buildah("mount", stage)
	shell := []string{"/bin/sh"}
	for _, word := range strings.Fields(output("ldd", "/bin/sh")) {
		if strings.HasPrefix(word, "/") {
			shell = append(shell, word)
		}
	}
	output("cp", append([]string{"--parents", "--dereference", "--target-directory", root}, shell...)...)
	output("mkdir", filepath.Join(root, "tmp"))
	buildah("config", "--env=PATH=/goroot/bin", "--env=GOROOT=/goroot", "--env=GOMODCACHE=/modules", "--env=GOCACHE=/cache", "--env=GOPROXY=off", "--env=HOME=/tmp", stage)
	buildah("commit", "--quiet", stage, "localhost/go")
	output("go", "-C", cluster.Root(), "mod", "download")
	buildah("build", "--isolation=chroot", "--pull-never", "--build-arg=GO_IMAGE=localhost/go", "--build-arg=VERSION=v9.9.9", "--tag=localhost/taintkeeper",
		"--volume="+output("go", "env", "GOROOT")+":/goroot", "--volume="+output("go", "env", "GOMODCACHE")+":/modules",
		"--volume="+output("go", "env", "GOCACHE")+":/cache", cluster.Root())
	require.Equal(t, "65532:65532 [/taintkeeper]", buildah("inspect", "--type=image", "--format={{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}", "localhost/taintkeeper"))

	account := h.Path("serviceaccount")
	h.Must(os.Mkdir(account, 0o755))
	for name, text := range map[string]string{"token": h.Token, "ca.crt": string(h.Config.CAData), "namespace": names.Namespace} {
		h.Must(os.WriteFile(filepath.Join(account, name), []byte(text), 0o644))
	}
	deployment, err := h.Client.AppsV1().Deployments(names.Namespace).Get(t.Context(), names.App, metav1.GetOptions{})
	require.NoError(t, err)
	server, err := url.Parse(h.Config.Host)
	require.NoError(t, err)
	run := append(slices.Clone(storage), "run", "--isolation=chroot", "--cap-drop=all", "--volume="+account+":/var/run/secrets/kubernetes.io/serviceaccount:ro",
		"--env=KUBERNETES_SERVICE_HOST="+server.Hostname(), "--env=KUBERNETES_SERVICE_PORT="+server.Port(),
		buildah("from", "--pull-never", "localhost/taintkeeper"), "--", "/taintkeeper")
	for _, arg := range deployment.Spec.Template.Spec.Containers[0].Args {
		// The container shares this machine's network, so it listens on loopback only.
		run = append(run, strings.Replace(arg, "address=:", "address=127.0.0.1:", 1))
	}
	container, err := h.Spawn(exec.Command("buildah", run...))
	require.NoError(t, err)
	defer container.Stop()
	h.Await((&cluster.Replica{Process: container, Health: cluster.Address(health)}).Ready)
	h.Await(h.Reached)

	h.Register("old", "pool=gpu")
	h.Policy(protected)
	h.Has(h.Register("new", "pool=gpu"), gpu)
	h.Gets("old", gpu)
	h.Denied(h.As("dev").SetTaints("new"))
	h.AwaitText(`"decision":"denied"`, func() string { return h.Read(container.Log) })
	require.Contains(t, h.Read(container.Log), `"version":"v9.9.9","namespace":"taintkeeper-system","uid":65532`)
}
