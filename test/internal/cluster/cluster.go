// Package cluster runs a real control plane on loopback, with taintkeeper
// installed from the shipped manifests and running as its own ServiceAccount.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// Cluster is etcd and kube-apiserver, with Node and RBAC authorization and NodeRestriction.
type Cluster struct {
	// Config, Client and Kubeconfig are an admin's.
	Config     *rest.Config
	Client     kubernetes.Interface
	Kubeconfig string
	// OwnKubeconfig is the ServiceAccount's, once taintkeeper is installed.
	OwnKubeconfig string
	Token         string

	// Dir holds logs and credentials, and Programs the control plane's binaries.
	Dir, Programs string
	// WebhookPort is where on loopback the API server looks for taintkeeper's Service.
	WebhookPort int
	// Minor is the Kubernetes minor version.
	Minor int

	env       *envtest.Environment
	processes []*Process
}

// Root returns the top of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Tool returns the path of one of the tools that hack/tool.sh knows.
func Tool(name string) (string, error) {
	cmd := exec.Command(filepath.Join(Root(), "hack", "tool.sh"), name)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("hack/tool.sh %s: %w", name, err)
	}
	return strings.TrimSpace(string(out)), nil
}

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, verbs: [update, patch], resources: [{group: "", resources: [nodes, nodes/status]}]}
- {level: Metadata, verbs: [create], namespaces: [shop], resources: [{group: "", resources: [pods]}]}
- {level: Metadata, verbs: [create, update, patch, delete], resources: [{group: "", resources: [configmaps], resourceNames: [taintkeeper-policy]}]}
`

var silenceEnvtest = sync.OnceFunc(func() { ctrllog.SetLogger(logr.Discard()) })

// Start brings up a control plane on loopback, with nothing installed. Further
// flags of the API server are given as NAME=VALUE.
func Start(flags ...string) (*Cluster, error) {
	return StartWith(func(*envtest.APIServer) error { return nil }, flags...)
}

// StartWith is Start with a last word on how the API server is set up.
func StartWith(adjust func(*envtest.APIServer) error, flags ...string) (_ *Cluster, err error) {
	silenceEnvtest()
	c := &Cluster{WebhookPort: FreePort()}
	if c.Programs, err = Tool("kubernetes"); err != nil {
		return nil, err
	}
	if c.Dir, err = os.MkdirTemp("", "taintkeeper-"); err != nil {
		return nil, err
	}
	if c.Minor, err = minor(); err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(c.Path("audit-policy.yaml"), []byte(auditPolicy), 0o600), os.Mkdir(c.Path("pki"), 0o700)); err != nil {
		return nil, err
	}
	log, err := os.Create(c.Path("kube-apiserver.log"))
	if err != nil {
		return nil, err
	}
	c.env = &envtest.Environment{BinaryAssetsDirectory: c.Programs, ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: 5 * time.Second, UseExistingCluster: new(false)}
	server := c.env.ControlPlane.GetAPIServer()
	server.CertDir, server.Err = c.Path("pki"), log
	flags = append([]string{
		"authorization-mode=Node,RBAC", "enable-admission-plugins=NodeRestriction", "advertise-address=127.0.0.1",
		"endpoint-reconciler-type=none", "shutdown-watch-termination-grace-period=1s", "kubelet-preferred-address-types=InternalIP",
		"audit-policy-file=" + c.Path("audit-policy.yaml"), "audit-log-path=" + c.Path("apiserver-audit.log"),
	}, flags...)
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		server.Configure().Set(name, value)
	}
	if err := adjust(server); err != nil {
		return nil, err
	}
	if c.Config, err = c.env.Start(); err != nil {
		return nil, fmt.Errorf("starting the control plane (logs in %s): %w", c.Dir, err)
	}
	c.Config.QPS, c.Config.WarningHandler = -1, rest.NoWarnings{}
	c.Client = kubernetes.NewForConfigOrDie(c.Config)
	c.Kubeconfig, err = c.WriteKubeconfig("admin", c.Config)
	return c, err
}

// EtcdURL returns where etcd listens.
func (c *Cluster) EtcdURL() string { return c.env.ControlPlane.Etcd.URL.String() }

// Path returns the path of a file in the cluster's folder.
func (c *Cluster) Path(name string) string { return filepath.Join(c.Dir, name) }

// Stop ends every process. The folder is removed unless its logs are wanted.
func (c *Cluster) Stop(keepLogs bool) error {
	for _, p := range c.processes {
		p.Kill()
	}
	// An API server that is slow to end is killed, and that needs no telling.
	if err := c.env.Stop(); err != nil && err.Error() != "timeout waiting for process kube-apiserver to stop" {
		fmt.Fprintln(os.Stderr, "stopping the control plane:", err)
	}
	if keepLogs {
		fmt.Fprintln(os.Stderr, "logs are in", c.Dir)
		return nil
	}
	return os.RemoveAll(c.Dir)
}

// RestartAPIServer keeps etcd, the port and all credentials.
func (c *Cluster) RestartAPIServer() error {
	server := c.env.ControlPlane.GetAPIServer()
	_ = server.Stop() // If it is slow to end, it is killed.
	return server.Start()
}

// BackUpEtcd copies etcd's data while the API server is stopped. The function that it returns goes back to the copy.
func (c *Cluster) BackUpEtcd() (restore func() error, err error) {
	server, etcd, backup := c.env.ControlPlane.GetAPIServer(), c.env.ControlPlane.Etcd, c.Path("etcd-backup")
	_ = server.Stop() // If it is slow to end, it is killed.
	err = errors.Join(os.CopyFS(backup, os.DirFS(etcd.DataDir)), server.Start())
	return func() error {
		_ = server.Stop()
		_ = etcd.Stop()
		etcd.DataDir = backup
		return errors.Join(etcd.Start(), server.Start())
	}, err
}

// AddAPIServer starts another on the same etcd, with the same certificates. It returns an admin's way to it.
func (c *Cluster) AddAPIServer(moreFlags ...string) (*rest.Config, error) {
	port, config := FreePort(), rest.CopyConfig(c.Config)
	config.Host = "https://" + Address(port)
	signer := c.Path("pki/sa-signer")
	flags := c.env.ControlPlane.GetAPIServer().Configure().AsStrings(map[string][]string{
		"etcd-servers": {c.EtcdURL()}, "cert-dir": {c.Path("pki")}, "service-cluster-ip-range": {"10.0.0.0/24"},
		"disable-admission-plugins": {"ServiceAccount"}, "service-account-issuer": {c.Config.Host},
		"service-account-key-file": {signer + ".crt"}, "service-account-signing-key-file": {signer + ".key"},
	})
	flags = append(flags, "--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", port), "--audit-log-path="+c.Path("apiserver-audit-2.log"))
	if _, err := c.Spawn(exec.Command(filepath.Join(c.Programs, "kube-apiserver"), append(flags, moreFlags...)...)); err != nil {
		return nil, err
	}
	client := kubernetes.NewForConfigOrDie(config).Discovery().RESTClient()
	return config, Await(func() error { return client.Get().AbsPath("/readyz").Do(context.Background()).Error() })
}

// WriteKubeconfig writes a file with the credentials embedded, and returns its path.
func (c *Cluster) WriteKubeconfig(name string, config *rest.Config) (string, error) {
	path := c.Path(name + ".kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData}},
	}, path)
}

// KubeconfigFor writes a kubeconfig with a client certificate for a user, and returns its path.
func (c *Cluster) KubeconfigFor(user string, groups ...string) (string, error) {
	authenticated, err := c.env.AddUser(envtest.User{Name: user, Groups: groups}, nil)
	if err != nil {
		return "", err
	}
	return c.WriteKubeconfig(strings.ReplaceAll(user, ":", "-"), authenticated.Config())
}

// Command prepares a program that finds this cluster as its admin.
func (c *Cluster) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+c.Path("kubectl-cache"))
	return cmd
}

// KubectlCommand prepares kubectl with the given YAML as its standard input.
func (c *Cluster) KubectlCommand(stdin string, args ...string) *exec.Cmd {
	cmd := c.Command(filepath.Join(c.Programs, "kubectl"), args...)
	// Without the marker, kubectl 1.30 takes YAML that starts with "{" for JSON.
	cmd.Stdin = strings.NewReader("---\n" + stdin)
	return cmd
}

// Kubectl runs kubectl, and returns its standard output.
func (c *Cluster) Kubectl(stdin string, args ...string) (string, error) {
	return Output(c.KubectlCommand(stdin, args...))
}

// Streams runs a command, and keeps what it prints apart from its warnings and
// notes of progress. Its error holds both.
func Streams(cmd *exec.Cmd) (stdout, stderr string, err error) {
	var out, notes strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &notes
	if err = cmd.Run(); err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, &out, &notes)
	}
	return strings.TrimSpace(out.String()), strings.TrimSpace(notes.String()), err
}

// Output runs a command, and returns its standard output.
func Output(cmd *exec.Cmd) (string, error) {
	stdout, _, err := Streams(cmd)
	return stdout, err
}

// BirthBinding is the manifest, under deploy, that only a cluster with MutatingAdmissionPolicy takes.
const BirthBinding = "birth/binding.yaml"

// Install applies the plain manifests, with only the webhook's port changed.
func (c *Cluster) Install() error {
	files := []string{"namespace.yaml", "install.yaml"}
	if HasBirthPolicy() {
		files = append(files, BirthBinding)
	}
	for _, name := range files {
		manifests, err := os.ReadFile(filepath.Join(Root(), "deploy", name))
		if err == nil {
			_, err = c.Kubectl(strings.ReplaceAll(string(manifests), "9443", strconv.Itoa(c.WebhookPort)), "apply", "--server-side", "-f-")
		}
		if err != nil {
			return err
		}
	}
	return c.connect()
}

// Helm installs or upgrades the chart. Each argument is a value for --set, or a flag.
func (c *Cluster) Helm(values ...string) error { return c.HelmFrom(Root(), values...) }

// HelmFrom is Helm with the chart of another source tree.
func (c *Cluster) HelmFrom(tree string, values ...string) error {
	return c.HelmChart(filepath.Join(tree, "deploy", "chart"), values...)
}

// HelmChart is Helm with any chart.
func (c *Cluster) HelmChart(chart string, values ...string) error {
	helm, err := Tool("helm")
	if err != nil {
		return err
	}
	args := []string{"upgrade", "--install", names.App, chart, "--no-hooks", "--reset-values",
		"--namespace=" + names.Namespace, "--create-namespace", fmt.Sprint("--set=webhook.port=", c.WebhookPort)}
	for _, value := range values {
		if !strings.HasPrefix(value, "--") {
			value = "--set=" + value
		}
		args = append(args, value)
	}
	if _, err := Output(c.Command(helm, args...)); err != nil {
		return err
	}
	return c.connect()
}

// connect does what a pod network would: it leads the Service to loopback, and
// gets the ServiceAccount a token.
func (c *Cluster) connect() (err error) {
	if _, err := c.Kubectl("", "-n", names.Namespace, "patch", "service", names.App, "-p",
		`{"spec":{"type":"ExternalName","externalName":"127.0.0.1"}}`); err != nil {
		return err
	}
	if c.Token, err = c.Kubectl("", "-n", names.Namespace, "create", "token", names.App, "--duration=24h"); err != nil {
		return err
	}
	own := rest.AnonymousClientConfig(c.Config)
	own.BearerToken = c.Token
	c.OwnKubeconfig, err = c.WriteKubeconfig("taintkeeper", own)
	return err
}

// lastPort starts at random, so that two test programs seldom meet.
var lastPort = func() (port *atomic.Int32) {
	port = new(atomic.Int32)
	port.Store(rand.Int32N(portCount))
	return port
}()

// These ports are below those that systems give to outgoing connections, one of
// which could otherwise take a port while the replica that uses it is stopped.
const firstPort, portCount = 10_000, 20_000

// FreePort returns a loopback port that nothing is listening on, and that it has not returned before.
func FreePort() int {
	for range portCount {
		port := firstPort + int(lastPort.Add(1))%portCount
		if listener, err := net.Listen("tcp", Address(port)); err == nil {
			listener.Close()
			return port
		}
	}
	panic("no port is free")
}

// Address returns a port's address on loopback.
func Address(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Await polls until check returns nil, and gives its last error after a minute.
func Await(check func() error) error { return AwaitUpTo(time.Minute, check) }

// AwaitUpTo is Await for what takes longer.
func AwaitUpTo(limit time.Duration, check func() error) error {
	var last error
	_ = wait.PollUntilContextTimeout(context.Background(), 25*time.Millisecond, limit, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	return last
}
