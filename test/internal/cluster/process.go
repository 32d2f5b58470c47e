package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// Process is a program that runs beside the control plane, until Stop at the latest.
type Process struct {
	*exec.Cmd
	// Log is the file that holds its output.
	Log  string
	done chan struct{}
}

// Spawn starts a command.
func (c *Cluster) Spawn(cmd *exec.Cmd) (*Process, error) {
	log, err := os.CreateTemp(c.Dir, filepath.Base(cmd.Path)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{Cmd: cmd, Log: log.Name(), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // ProcessState tells how it ended.
	}()
	c.processes = append(c.processes, p)
	return p, nil
}

// Running reports whether the process has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (p *Process) end(signal os.Signal) {
	_ = p.Process.Signal(signal) // It may have ended already.
	<-p.done
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() { p.end(syscall.SIGTERM) }

// Kill sends SIGKILL and waits.
func (p *Process) Kill() { p.end(os.Kill) }

// Component starts kube-controller-manager or kube-scheduler, with no port of its own.
func (c *Cluster) Component(name string, flags ...string) (*Process, error) {
	flags = append(flags, "--kubeconfig="+c.Kubeconfig, "--leader-elect=false", "--secure-port=0")
	return c.Spawn(exec.Command(filepath.Join(c.Programs, name), flags...))
}

// Replica is one "taintkeeper serve".
type Replica struct {
	*Process
	Webhook, Health, Metrics string
}

// Launch starts a replica and does not wait for it. Flags override those that it sets itself.
func (c *Cluster) Launch(binary string, port int, flags ...string) (*Replica, error) {
	r := &Replica{Webhook: Address(port), Health: Address(FreePort()), Metrics: Address(FreePort())}
	var err error
	r.Process, err = c.Spawn(exec.Command(binary, append([]string{
		"serve", "--kubeconfig=" + c.OwnKubeconfig, "--audit-log=" + c.Path("audit.log"), "--shutdown-delay=0",
		"--webhook-address=" + r.Webhook, "--health-address=" + r.Health, "--metrics-address=" + r.Metrics,
	}, flags...)...))
	return r, err
}

// Serve starts the only replica, and returns once the API server reaches it.
func (c *Cluster) Serve(binary string, flags ...string) (*Replica, error) {
	r, err := c.Launch(binary, c.WebhookPort, flags...)
	if err == nil {
		err = Await(r.Ready)
	}
	if err == nil {
		err = Await(c.Reached)
	}
	return r, err
}

// Ready asks /readyz.
func (r *Replica) Ready() error {
	_, err := Get("http://" + r.Health + "/readyz")
	if err != nil && r.Process != nil && !r.Running() {
		log, _ := os.ReadFile(r.Log)
		return fmt.Errorf("serve has ended:\n%s", log)
	}
	return err
}

// Get returns the body of a successful reply.
func Get(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

// Reached checks that the API server gets through to both webhook configurations.
// It hears of a caBundle a moment after it is set, and fails open until then.
func (c *Cluster) Reached() error {
	ctx, dryRun := context.Background(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	invalid := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap}}
	if _, err := c.Client.CoreV1().ConfigMaps(names.Namespace).Create(ctx, invalid, dryRun); err == nil || !strings.Contains(err.Error(), "denied the request") {
		return errors.Join(errors.New("the validating webhook is not reached"), err)
	}
	marked := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "reached", Annotations: map[string]string{names.Touch: "x"}}}
	if node, err := c.Client.CoreV1().Nodes().Create(ctx, marked, dryRun); err != nil || node.Annotations[names.Touch] != "" {
		return errors.Join(errors.New("the mutating webhook is not reached"), err)
	}
	return nil
}
