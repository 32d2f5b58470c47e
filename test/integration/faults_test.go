package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

var (
	soak = flag.Duration("soak", 0, "go on injecting faults for this long")
	seed = flag.Uint64("seed", 1, "seed for the order of faults and for the workload")
)

type fault struct {
	name   string
	inject func(*fleet)
}

var faults = []fault{
	{"a rolling restart", func(f *fleet) {
		f.expectNoFailedCall(func() {
			for i := range f.replicas {
				old := f.replicas[i]
				f.start(i)
				old.Stop()
				require.True(f.T, old.ProcessState.Success(), f.Read(old.Log))
				f.load.advance(10)
			}
		})
	}},
	{"the leader is killed in mid-backfill", func(f *fleet) {
		// The rule selects these. One that registered after the edit would be born with the taint, and take no turn.
		f.Await(func() error {
			_, err := f.Cluster.Kubectl("", "get", "nodes", "n0-0", "n0-1", "n1-0", "n1-1", "n2-0", "n2-1")
			return err
		})
		leader, evicted := f.leader(), f.checker.evictions()
		f.load.editPolicy(func(p *policyState) { p.evicting++ })
		harness.Eventually(f.H, true, func() bool { return f.checker.evictions() > evicted })
		f.replicas[leader].Kill()
		f.load.advance(10)
		f.start(leader)
	}},
	{"the leader changes in the middle of a wait, and of a drain", leaderChangesMidway},
	{"all replicas are down", func(f *fleet) {
		for _, r := range f.replicas {
			r.Stop()
		}
		f.load.advance(40)
		f.start(0)
		f.start(1)
	}},
	{"a replica hangs", func(f *fleet) {
		hung, stalls := f.replicas[f.random.IntN(2)], f.service.stalls.Load()
		f.service.stuck.Store(hung)
		f.Must(hung.Cmd.Process.Signal(syscall.SIGSTOP))
		// The API server would soon keep only its connections to the other replica.
		harness.Eventually(f.H, true, func() bool {
			f.service.dropHealthyConnections()
			f.load.advance(6)
			return f.service.stalls.Load() >= stalls+4
		})
		f.Must(hung.Cmd.Process.Signal(syscall.SIGCONT))
		f.service.stuck.Store(nil)
	}},
	{"a replica is on a stale policy", func(f *fleet) {
		// Each takes a turn, since one of them leads and the API server favours one's connections.
		for _, r := range f.replicas {
			resume := r.api.holdPolicies()
			f.load.editPolicy(func(p *policyState) { p.lateRules++ })
			f.load.advance(100)
			resume()
		}
	}},
	{"an API server is behind while the replicas are replaced and the policy is edited", func(f *fleet) {
		f.expectNoFailedCall(func() {
			paths := f.WebhookPaths()
			f.behind.Lock()
			defer f.behind.Unlock()
			f.replaceAll(func(int) []string { return nil })
			f.load.editPolicy(func(p *policyState) { p.web++ })
			f.load.advance(100)
			require.NotEqual(f.T, paths["lock"], f.WebhookPaths()["lock"])
		})
	}},
	{"the API server restarts", func(f *fleet) {
		f.load.apiDown.Lock()
		defer f.load.apiDown.Unlock()
		f.Must(f.RestartAPIServer())
		// Until it has loaded its webhook configurations and RBAC, it refuses writes of its own accord.
		f.Await(f.Reached)
		f.AwaitText("ok", func() string { out, _ := f.Cluster.Kubectl("", "get", "--raw=/readyz"); return out })
	}},
	{"a second mutating webhook runs after ours", func(f *fleet) {
		defer f.meddle()()
		f.load.advance(60)
	}},
	{"the audit destination is blocked, and then full", func(f *fleet) {
		pipe := f.Path(fmt.Sprint("audit-pipe-", f.random.Int()))
		f.Must(syscall.Mkfifo(pipe, 0o600))
		reader, err := os.OpenFile(pipe, os.O_RDWR, 0)
		f.Must(err)
		defer reader.Close()
		f.Must(reader.SetWriteDeadline(time.Now().Add(100 * time.Millisecond)))
		_, err = reader.WriteString(strings.Repeat("\n", 1<<20))
		require.ErrorIs(f.T, err, os.ErrDeadlineExceeded, "the pipe must be full")
		destinations := []string{pipe, "/dev/full"}
		if _, err := os.Stat("/dev/full"); err != nil {
			destinations[1] = pipe
		}
		f.replaceAll(func(i int) []string { return []string{"--audit-log=" + destinations[i]} })
		f.expectNoFailedCall(func() { f.load.advance(40) })
		f.replaceAll(func(int) []string { return nil })
	}},
}

// TestFaults keeps nodes registering and changing while things go wrong, and
// checks the promises on every version of every Node that is stored.
func TestFaults(t *testing.T) {
	needs(t, "kube-controller-manager")
	needs(t, "kube-scheduler")
	t.Log("seed", *seed)
	f := newFleet(t)
	_, err := f.Component("kube-controller-manager", "--controllers=node-lifecycle-controller,taint-eviction-controller", "--node-monitor-period=1s")
	f.Must(err)
	_, err = f.Component("kube-scheduler")
	f.Must(err)
	f.load.start()

	for end, round := time.Now().Add(*soak), 0; round == 0 || time.Now().Before(end); round++ {
		for _, i := range f.random.Perm(len(faults)) {
			t.Log(time.Now().Format(time.TimeOnly), faults[i].name)
			faults[i].inject(f)
			f.load.advance(10)
			require.Empty(t, f.checker.violations(), "after: %s", faults[i].name)
		}
	}
	f.load.stop()

	// Afterwards every node converges.
	f.Await(func() error { _, err := cluster.Output(f.Command(binary, "plan", "--exit-code")); return err })
	f.Settle()
	for _, node := range f.Nodes() {
		if node.Labels["pool"] == "gpu" {
			require.Contains(t, harness.TaintsOf(&node), gpu, node.Name)
		}
	}
	f.checker.catchUp()
	f.checker.checkPods()
	f.checkDenialsWereRecorded()
	require.Empty(t, f.checker.violations())
	require.Greater(t, f.checker.evictions(), 2)
	t.Logf("%d stored versions, %d writes, %d denials, %d paced evictions", f.checker.versions, f.load.writes.Load(), len(f.load.denials), f.checker.evictions())
}

func TestTheCheckerFailsWithoutTheLock(t *testing.T) {
	f := newFleet(t)
	f.load.start()
	f.load.advance(20)
	require.Empty(t, f.checker.violations())
	f.Kubectl("patch", "validatingwebhookconfiguration", names.App, "-p", `{"webhooks":[{"name":"lock.taintkeeper.io","$patch":"delete"}]}`)
	for _, r := range f.replicas {
		r.Stop()
	}
	f.AwaitText("lost protected taint", func() string { return strings.Join(f.checker.violations(), "\n") })
}

// fleet is two replicas behind a Service, with a workload and a checker.
type fleet struct {
	harness.H
	random   *rand.Rand
	service  *service
	replicas [2]*replica
	logs     []string
	load     *workload
	checker  *checker
	// viaSecond leads to a second API server on the same etcd, which only newFleet starts. Locking behind makes that fall behind.
	viaSecond harness.H
	behind    sync.RWMutex
}

type replica struct {
	*cluster.Replica
	api *apiProxy
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{H: harness.Own(t, binary), random: rand.New(rand.NewPCG(*seed, 0))}
	f.Must(f.Helm())
	f.service = newService(t, f.WebhookPort)
	f.checker = newChecker(f.H)
	other := *f.Cluster
	var err error
	other.Config, err = f.AddAPIServer(lateNews(f.H, &f.behind))
	f.Must(err)
	other.Client = kubernetes.NewForConfigOrDie(other.Config)
	f.viaSecond = harness.H{Installation: &harness.Installation{Cluster: &other}, T: t}
	f.load = newWorkload(f.H, f.viaSecond, f.checker)
	f.load.editPolicy(func(*policyState) {})

	// Only a node that registers in an outage shows that the API server runs the gate.
	f.start(0)
	f.AwaitGate("gpu")
	f.replicas[0].Stop()
	unserved := harness.Node("gate", "pool=gpu")
	unserved.Annotations = map[string]string{names.Probe: "x"} // This keeps the birth policy away.
	f.Join(unserved)
	f.AwaitHeld("gate")
	f.viaSecond.AwaitHeld("gate")
	f.Kubectl("delete", "node", "gate")

	f.start(0)
	f.start(1)
	f.Await(f.Reached)
	f.Await(f.viaSecond.Reached)
	return f
}

// start puts a new replica in a place, and waits until the Service has it.
func (f *fleet) start(i int, flags ...string) {
	api := newAPIProxy(f.H)
	r, err := f.Launch(f.Binary, cluster.FreePort(), append(flags, "--shutdown-delay=1s", "--kubeconfig="+api.kubeconfig)...)
	f.Must(err)
	f.T.Cleanup(r.Kill) // The proxy cannot close while a replica watches through it.
	f.Await(r.Ready)
	f.replicas[i], f.logs = &replica{r, api}, append(f.logs, r.Log)
	f.service.add(f.replicas[i])
}

func (f *fleet) replaceAll(flags func(int) []string) {
	for i, old := range f.replicas {
		f.start(i, flags(i)...)
		old.Stop()
	}
}

func (f *fleet) leader() (leader int) {
	harness.Eventually(f.H, true, func() bool {
		for leader = range f.replicas {
			if page, _ := cluster.Get("http://" + f.replicas[leader].Metrics + "/metrics"); harness.Sum(page, "taintkeeper_leader") == 1 {
				return true
			}
		}
		return false
	})
	return leader
}

func (f *fleet) expectNoFailedCall(during func()) {
	failed := func() (calls float64) {
		servers := []harness.H{f.H}
		if f.viaSecond.Installation != nil {
			servers = append(servers, f.viaSecond)
		}
		for _, server := range servers {
			page, err := server.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(f.T.Context())
			f.Must(err)
			calls += harness.Sum(string(page), `apiserver_admission_webhook_(fail_open_count\{name="\w+\.taintkeeper\.io|rejection_count\{error_type="calling_webhook_error")`)
		}
		return calls
	}
	before := failed()
	during()
	require.Equal(f.T, before, failed(), "webhook calls failed")
}

func (f *fleet) checkDenialsWereRecorded() {
	out, _ := f.Run(0, append([]string{"audit", "--decision=denied", "-o=json", f.Path("audit.log")}, f.logs...)...)
	require.NotEmpty(f.T, f.load.denials)
	for _, user := range f.load.denials {
		require.True(f.T, strings.Contains(out, `"user":"`+user+`"`), "the denial of %s has no record", user)
	}
	for _, log := range f.logs {
		require.NotContains(f.T, f.Read(log), "DATA RACE")
	}
	events, err := f.Client.CoreV1().Events("default").List(f.T.Context(), metav1.ListOptions{FieldSelector: "reason=TaintChangeDenied"})
	f.Must(err)
	require.NotEmpty(f.T, events.Items)
}
