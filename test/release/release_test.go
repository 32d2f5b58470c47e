// Package release makes a release in a registry on loopback, and uses it as somebody with no source tree would.
package release

import (
	"archive/tar"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
	"github.com/taintkeeper/taintkeeper/test/internal/registry"
)

const (
	version = "v9.9.9"
	source  = "https://example.com/owner/taintkeeper"
)

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// user has the files of a release, in a folder outside the source tree.
type user struct {
	harness.H
	dir string
}

func (u user) command(program string, args ...string) *exec.Cmd {
	cmd := u.Command(program, args...)
	cmd.Dir, cmd.Env = u.dir, append(cmd.Env, "COSIGN_PASSWORD=", "GOBIN="+u.dir)
	return cmd
}

func (u user) run(program string, args ...string) string {
	u.T.Helper()
	out, err := cluster.Output(u.command(program, args...))
	u.Must(err)
	return out
}

func (u user) image() string {
	return u.Kubectl("get", "deployment", names.App, "-ojsonpath={.spec.template.spec.containers[0].image}")
}

// unpack returns the path of the released binary for an architecture.
func (u user) unpack(architecture string) string {
	dir := u.T.TempDir()
	u.run("tar", "-xzf", fmt.Sprintf("dist/taintkeeper_%s_linux_%s.tar.gz", version, architecture), "-C", dir)
	return filepath.Join(dir, "taintkeeper")
}

func TestARelease(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it builds only the Linux binaries")
	}
	address, stop := registry.Start()
	defer stop()
	u, image, chart := user{harness.Own(t, ""), t.TempDir()}, address+"/owner/taintkeeper:"+version, address+"/owner/charts/taintkeeper"
	cosign, err := cluster.Tool("cosign")
	require.NoError(t, err)
	u.run(cosign, "generate-key-pair")
	u.run(cosign, "generate-key-pair", "--output-key-prefix=other")
	u.run(cosign, "trusted-root", "create", "--out=root.json")
	u.run("make", "-C", cluster.Root(), "release", "VERSION="+version, "REGISTRY="+address+"/Owner", "SOURCE_URL="+source,
		"DIST="+u.dir+"/dist", "COSIGN_KEY="+u.dir+"/cosign.key", "PLATFORMS=linux/amd64 linux/arm64")

	t.Run("the image, the chart and the checksums are signed", func(t *testing.T) {
		for _, signed := range [][]string{
			{"verify", image}, {"verify", chart + ":" + version[1:]},
			{"verify-blob", "--bundle=dist/checksums.txt.sigstore.json", "dist/checksums.txt"},
		} {
			for key, fits := range map[string]bool{"cosign.pub": true, "other.pub": false} {
				_, err := cluster.Output(u.command(cosign, append(signed, "--key="+key, "--insecure-ignore-tlog", "--trusted-root=root.json")...))
				assert.Equal(t, fits, err == nil, "%v with %s: %v", signed, key, err)
			}
		}
	})
	t.Run("the checksums cover every file", func(t *testing.T) {
		files, err := filepath.Glob(u.dir + "/dist/*")
		require.NoError(t, err)
		require.Len(t, files, 10)
		for _, file := range files {
			if name := filepath.Base(file); !strings.HasPrefix(name, "checksums.txt") {
				assert.Contains(t, u.Read(u.dir+"/dist/checksums.txt"), u.sum(file)+"  "+name+"\n")
			}
		}
		assert.Contains(t, u.Read(u.dir+"/dist/sbom.spdx.json"), "pkg:golang/k8s.io/client-go@")
		assert.Contains(t, u.Read(u.dir+"/dist/install.yaml"), `image: "`+image+`"`)
	})
	t.Run("the krew manifest names the archives", func(t *testing.T) {
		var plugin struct {
			Spec struct {
				Platforms []struct{ URI, SHA256, Bin string }
			}
		}
		require.NoError(t, yaml.Unmarshal([]byte(u.Read(u.dir+"/dist/krew.yaml")), &plugin))
		require.Len(t, plugin.Spec.Platforms, len(machines))
		for _, p := range plugin.Spec.Platforms {
			archive := u.dir + "/dist/" + path.Base(p.URI)
			assert.Equal(t, []string{source + "/releases/download/" + version + "/" + path.Base(p.URI), u.sum(archive), u.run("tar", "-tzf", archive)},
				[]string{p.URI, p.SHA256, p.Bin})
		}
	})
	t.Run("the image holds the released binary of each architecture", func(t *testing.T) {
		for architecture, machine := range machines {
			pulled, err := registry.Pull(image, architecture)
			require.NoError(t, err)
			config, err := pulled.ConfigFile()
			require.NoError(t, err)
			assert.Equal(t, []string{architecture, "65532:65532", "/taintkeeper"}, append([]string{config.Architecture, config.Config.User}, config.Config.Entrypoint...))
			files := tar.NewReader(mutate.Extract(pulled))
			_, err = files.Next()
			require.NoError(t, err)
			program, err := io.ReadAll(files)
			require.NoError(t, err)
			assert.Equal(t, u.sum(u.unpack(architecture)), fmt.Sprintf("%x", sha256.Sum256(program)))
			header, err := elf.NewFile(strings.NewReader(string(program)))
			require.NoError(t, err)
			assert.Equal(t, machine, header.Machine)
		}
	})

	// With the chart from the registry and the released binary, a node is born tainted.
	u.Binary = u.unpack(runtime.GOARCH)
	require.Contains(t, u.run(u.Binary, "version"), version)
	u.Must(u.HelmChart("oci://"+chart, "--version="+version[1:], "--plain-http"))
	require.Equal(t, image, u.image())
	u.Serve()
	u.Must(os.WriteFile(u.dir+"/gpu.yaml", []byte(harness.Header+"rules: [{name: gpu, nodeSelector: pool=gpu, taints: 'gpu:NoSchedule'}]"), 0o600))
	u.run(u.Binary, "apply", "-f", "gpu.yaml", "--yes")
	u.Has(u.Register("gpu-1", "pool=gpu"), "gpu:NoSchedule")
	u.StopServing()

	// The README's install pushes an image, and names it by its digest.
	u.run("make", "-C", cluster.Root(), "install", "VERSION="+version, "REGISTRY="+address+"/mine")
	require.Regexp(t, "^"+address+"/mine/taintkeeper@sha256:", u.image())
	_, err = registry.Pull(u.image(), "arm64")
	require.NoError(t, err)
	require.Contains(t, u.run(u.dir+"/taintkeeper", "version"), version)
}

func (u user) sum(file string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(u.Read(file)))) }
