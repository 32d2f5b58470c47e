//go:build linux

// Package kubelets tries the image and the chart on three real kubelets, with
// containerd and kube-proxy.
//
// The test binary runs twice. The first run builds the images. It then starts
// the second inside namespaces that can change nothing of the machine, and whose
// end takes every process of the cluster with it.
package kubelets

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

var (
	enabled = flag.Bool("kubelets", false, "run the tests, which need Linux, root and buildah")
	// work is the one folder that the second run can write to.
	work = flag.String("work", "", "set by the first run for the second")
)

func TestMain(m *testing.M) {
	flag.Parse()
	switch {
	case !*enabled:
		fmt.Println(`skipped: run "make test-cluster"`)
	case *work != "":
		m.Run()
	default:
		if err := runInSandbox(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

func runInSandbox() error {
	namespaces := []string{"--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if _, err := cluster.Output(exec.Command("unshare", append(namespaces, "true")...)); err != nil {
		return fmt.Errorf("these tests need root, and the right to make namespaces: %w", err)
	}
	programs, programsErr := cluster.Tool("kubernetes")
	tools, toolsErr := cluster.Tool("node")
	_, helmErr := cluster.Tool("helm")
	if err := errors.Join(programsErr, toolsErr, helmErr); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(programs, "kubelet")); err != nil {
		return fmt.Errorf("there is no kubelet; install micromamba, or put one in KUBEBUILDER_ASSETS: %w", err)
	}
	dir, err := os.MkdirTemp("", "taintkeeper-kubelets-")
	if err != nil {
		return err
	}
	if err := prepare(dir); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}

	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := append(append(namespaces, "./sandbox.sh", dir, self), os.Args[1:]...)
	cmd := exec.Command("unshare", append(args, "-work="+dir)...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Env = append(os.Environ(), "WORK="+dir, "TMPDIR="+dir, "XDG_CACHE_HOME="+dir, "NODE_TOOLS="+tools,
		"TAINTKEEPER_TOOLS="+filepath.Dir(tools), "NO_PROXY=*",
		"PATH="+under(tools, "bin", "sbin", "usr/bin", "usr/sbin")+":"+programs+":"+os.Getenv("PATH"),
		"LD_LIBRARY_PATH="+under(tools, "lib/*-linux-gnu", "usr/lib/*-linux-gnu"),
		"XTABLES_LIBDIR="+under(tools, "usr/lib/*-linux-gnu/xtables"))
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w; the nodes' logs are in %s/*/log", err, dir)
	}
	return os.RemoveAll(dir)
}

// under returns a search path of the folders below root that match the patterns.
func under(root string, patterns ...string) string {
	var all []string
	for _, pattern := range patterns {
		found, _ := filepath.Glob(filepath.Join(root, pattern)) // The patterns are well formed.
		all = append(all, found...)
	}
	return strings.Join(all, ":")
}
