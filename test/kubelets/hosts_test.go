//go:build linux

package kubelets

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// The addresses agree with sandbox.sh and host.sh: hosts are in 10.99.0.0/24,
// pods in 10.98.0.0/16 and Services in 10.96.0.0/24.
const controlPlaneAddress = "10.99.0.1"

var allHosts = []string{"n1", "n2", "n3"}

// site is a control plane and the hosts round it, bound to one test.
type site struct {
	harness.H
	running map[string]*cluster.Process
}

func startSite(t *testing.T) site {
	c, err := cluster.StartWith(serveOnTheBridge, "advertise-address="+controlPlaneAddress, "endpoint-reconciler-type=lease",
		"service-cluster-ip-range=10.96.0.0/24", "disable-admission-plugins=")
	s := site{
		H:       harness.H{T: t, Installation: &harness.Installation{Cluster: c, Binary: filepath.Join(*work, "taintkeeper")}},
		running: map[string]*cluster.Process{},
	}
	s.Must(err)
	_, err = s.Component("kube-controller-manager", "--use-service-account-credentials", "--root-ca-file="+s.Path("pki/apiserver.crt"),
		"--node-monitor-period=1s", "--node-monitor-grace-period=20s")
	s.Must(err)
	_, err = s.Component("kube-scheduler")
	s.Must(err)
	// The API server reaches webhooks through their Service, so its host needs kube-proxy too, under some node's name.
	_, err = s.Spawn(exec.Command("kube-proxy", append(s.proxyFlags(), "--hostname-override=n1")...))
	s.Must(err)
	for i := range allHosts {
		s.ip("route add 10.98.%d.0/24 via 10.99.0.1%[1]d", i+1)
	}
	return s
}

// serveOnTheBridge gives the API server an address that hosts reach, and a certificate that pods accept.
func serveOnTheBridge(server *envtest.APIServer) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey(controlPlaneAddress, []net.IP{net.ParseIP("10.96.0.1")}, nil)
	server.Address, server.Port, server.CA = controlPlaneAddress, "6443", certificate
	for name, text := range map[string][]byte{"apiserver.crt": certificate, "apiserver.key": key, "sa-signer.crt": key, "sa-signer.key": key} {
		err = errors.Join(err, os.WriteFile(filepath.Join(server.CertDir, name), text, 0o600))
	}
	return err
}

func (s site) proxyFlags() []string {
	return []string{
		"--kubeconfig=" + s.Kubeconfig, "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0",
		"--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0", "--iptables-localhost-nodeports=false",
	}
}

func (s site) ip(format string, args ...any) {
	_, err := cluster.Output(exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...))
	s.Must(err)
}

// powerOn boots a host. Its disk is as it was left, and the labels count only if its kubelet has to register.
func (s site) powerOn(name, labels string) {
	number := slices.Index(allHosts, name) + 1
	kubeconfig, err := s.KubeconfigFor("system:node:"+name, "system:nodes")
	s.Must(err)
	cmd := exec.Command("./host.sh", strconv.Itoa(number), name, labels)
	cmd.Env = append(os.Environ(), "KUBELET_CONFIG="+kubeconfig, "PROXY_FLAGS="+strings.Join(s.proxyFlags(), " "))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	plugged, err := cmd.StdinPipe()
	s.Must(err)
	s.running[name], err = s.Spawn(cmd)
	s.Must(err)
	s.ip("link add %s type veth peer name eth0 address 02:00:00:00:01:0%d netns %d", name, number, cmd.Process.Pid)
	s.ip("link set %s master cluster up", name)
	_, err = fmt.Fprintln(plugged)
	s.Must(err)
}

// powerOff pulls a host's cable and then its plug, so that nothing on it says goodbye.
func (s site) powerOff(name string) {
	s.ip("link delete %s", name)
	s.running[name].Kill()
	delete(s.running, name)
}

// awaitReady waits until the nodes are Ready, and have lost the taints that say otherwise.
func (s site) awaitReady(names ...string) {
	s.T.Helper()
	for _, name := range names {
		s.Await(func() error {
			if host := s.running[name]; !host.Running() {
				s.T.Fatalf("%s did not boot:\n%s", name, s.Read(host.Log))
			}
			node, err := s.Client.CoreV1().Nodes().Get(s.T.Context(), name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
			})
			if !ready || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") }) {
				return fmt.Errorf("%s is not ready: %v %v", name, node.Spec.Taints, node.Status.Conditions)
			}
			return nil
		})
	}
}
