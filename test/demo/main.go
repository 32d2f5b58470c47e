// Command demo shows taintkeeper at work on a real control plane.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

func main() {
	keep := flag.Bool("keep", false, "leave the cluster running instead of showing the demo")
	flag.Parse()
	if err := run(*keep); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(keep bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("Starting etcd and kube-apiserver on loopback, and installing deploy/install.yaml.")
	c, err := cluster.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Stop(err != nil)) }()
	d := &demo{Cluster: c}
	if d.binary, err = cluster.Build(c.Dir); err != nil {
		return err
	}
	if err := c.Install(); err != nil {
		return err
	}
	if d.replica, err = c.Serve(d.binary); err != nil {
		return err
	}
	opening, stopOpening := context.WithCancel(ctx)
	defer stopOpening()
	if err := c.KeepOpening(opening); err != nil {
		return err
	}
	if !keep {
		return d.show()
	}
	fmt.Printf(`
taintkeeper is running. In another terminal:

  export KUBECONFIG=%s
  export PATH=%s:%s:$PATH

Then follow docs/tutorial.md. The audit log is %s.
Press Ctrl-C to stop.
`, c.Kubeconfig, filepath.Join(cluster.Root(), "bin"), c.Programs, c.Path("audit.log"))
	<-ctx.Done()
	return nil
}

// demo stops at its first surprise.
type demo struct {
	*cluster.Cluster
	binary  string
	replica *cluster.Replica
	err     error
}

const (
	gpu     = "nvidia.com/gpu"
	webRule = "- name: web\n  nodeSelector: pool=web\n  taints: [\"tier=web:PreferNoSchedule\"]\n"
)

func (d *demo) show() error {
	policy, err := os.ReadFile(filepath.Join(cluster.Root(), "examples", "gpu.yaml"))
	if err != nil {
		return err
	}
	d.say("An admin applies this policy:\n\n" + strings.TrimSpace(string(policy)))
	d.applyPolicy(string(policy))

	d.say("1. A node is born tainted. This is the reply to its kubelet's registration.")
	d.register("gpu-1", "gpu", gpu)
	d.register("web-1", "web", "web-1")

	d.say("2. Removing the taint is denied, and audited.")
	d.kubectl("denied the request", "taint", "node", "gpu-1", gpu+"-", "--as=mallory", "--as-group=system:masters")
	d.await(`"denied"`, func() (string, error) {
		return cluster.Output(d.Command(d.binary, "audit", d.Path("audit.log"), "--decision=denied", "-o", "json"))
	})

	d.say("3. A policy edit reaches old nodes. The admin adds:\n\n" + strings.TrimSpace(webRule))
	d.applyPolicy(string(policy) + webRule)
	d.kubectl("tier", "get", "nodes", columns)

	d.say("4. A typo that would lift protection is stopped, even when it comes from kubectl. This one has pool=gup.")
	d.expect("needs confirming", fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"gpu.yaml": %q},
		"metadata": {"name": "taintkeeper-policy", "namespace": "taintkeeper-system"}}`, strings.Replace(string(policy)+webRule, "pool=gpu", "pool=gup", 1)), "replace", "-f-")

	d.say("5. With taintkeeper stopped, the cluster goes on. Protection holds: a removal fails, since nothing can judge it.")
	d.replica.Stop()
	d.kubectl("cordoned", "cordon", "gpu-1")
	d.kubectl("lock.taintkeeper.io", "taint", "node", "gpu-1", gpu+"-")

	d.say("6. A GPU node that registers meanwhile cannot be opened to pods. When taintkeeper is back, it gets its taint.")
	d.register("gpu-2", "gpu", "not-ready")
	d.kubectl("stays closed", "taint", "node", "gpu-2", "node.kubernetes.io/not-ready-")
	if d.err == nil {
		_, d.err = d.Serve(d.binary)
	}
	d.await("gpu-2: "+gpu+"\n", func() (string, error) {
		return d.Kubectl("", "get", "nodes", `-ojsonpath={range .items[*]}{.metadata.name}: {.spec.taints[*].key}{"\n"}{end}`)
	})
	return d.err
}

const columns = "-ocustom-columns=NODE:.metadata.name,TAINTS:.spec.taints[*].key"

func (d *demo) say(text string) {
	if d.err == nil {
		fmt.Printf("\n%s\n\n", text)
	}
}

// await prints what get returns, once that has the wanted text in it.
func (d *demo) await(want string, get func() (string, error)) {
	if d.err != nil {
		return
	}
	d.err = cluster.Await(func() error {
		out, err := get()
		if !strings.Contains(out, want) {
			return errors.Join(fmt.Errorf("expected %q in: %s", want, out), err)
		}
		if out != want {
			fmt.Println(out)
		}
		return nil
	})
}

// kubectl runs a command once: a second try could hide a first that went wrong.
func (d *demo) kubectl(want string, args ...string) {
	if d.err == nil {
		fmt.Println("$ kubectl", strings.Join(args, " "))
		d.expect(want, "", args...)
	}
}

func (d *demo) expect(want, stdin string, args ...string) {
	if d.err != nil {
		return
	}
	// Some are meant to fail. The viewer sees both streams, as in a terminal.
	stdout, stderr, _ := cluster.Streams(d.KubectlCommand(stdin, args...))
	out := strings.TrimSpace(stderr + "\n" + stdout)
	if fmt.Println(out); !strings.Contains(out, want) {
		d.err = fmt.Errorf("expected %q from kubectl", want)
	}
}

func (d *demo) applyPolicy(policy string) {
	if d.err == nil {
		d.err = os.WriteFile(d.Path("gpu.yaml"), []byte(policy), 0o600)
	}
	if d.err == nil {
		fmt.Println("$ taintkeeper apply -f gpu.yaml --yes")
		var out string
		out, d.err = cluster.Output(d.Command(d.binary, "apply", "-f", d.Path("gpu.yaml"), "--yes"))
		fmt.Println(out)
	}
}

func node(name, pool string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "labels": {"pool": %q}}}`, name, pool)
}

func (d *demo) register(name, pool, want string) {
	d.expect(want, node(name, pool), "create", "-f-", "--validate=false", "--as=system:node:"+name, "--as-group=system:nodes",
		"-ojsonpath={.metadata.name}: {.spec.taints[*].key}")
}
