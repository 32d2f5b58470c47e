package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// steps is how many parts a backfill is cut into, so that what it is compared with can come in between.
const steps = 10

// upTo gives the first n pools a taint. It is only a preference, so that a step does not write the gate anew.
func upTo(n int) string {
	text := strings.Replace(strings.ReplaceAll(rules(manyRules), "env=prod", "env=later"), "env=later", "env=prod", n)
	return strings.ReplaceAll(text, "NoSchedule", "PreferNoSchedule") + closingRule
}

// closingRule keeps the gate in use.
const closingRule = "- {name: closing, nodeSelector: env=later, taints: 'later:NoSchedule'}\n"

// revalued changes the taint of every node that has had its first.
var revalued = strings.ReplaceAll(rules(manyRules), "=true", "=again")

func (f *fleet) writes() float64 {
	return harness.Sum(f.Kubectl("get", "--raw=/metrics"), `apiserver_request_total\{\S*dry_run=""\S*resource="nodes"\S*verb="PATCH"`)
}

// cpu is the seconds that the API server and the replica have used.
type cpu struct{ server, ours float64 }

func (f *fleet) cpu() cpu {
	const metric = "process_cpu_seconds_total"
	return cpu{harness.Sum(f.Kubectl("get", "--raw=/metrics"), metric), f.Metric(metric)}
}

// add adds what a fleet uses during some work.
func (c *cpu) add(f *fleet, work func()) {
	from := f.cpu()
	work()
	to := f.cpu()
	c.server += to.server - from.server
	c.ours += to.ours - from.ours
}

func (c cpu) each(nodes int) string {
	return fmt.Sprintf("%.1f and %.1f", 1e3*c.server/float64(nodes), 1e3*c.ours/float64(nodes))
}

// fill stores a policy that changes some nodes. It returns the time until the first touch, and that of all the touches.
func (f *fleet) fill(text string, nodes int) (lead, touches time.Duration) {
	done := func() float64 { return f.Metric(`taintkeeper_backfill_touches_total\{result="done`) }
	goal := done() + float64(nodes)
	_, err := f.WritePolicy(map[string]string{"policy.yaml": text})
	f.Must(err)
	stored := time.Now()
	f.Must(cluster.AwaitUpTo(5*time.Minute, func() error {
		if left := goal - done(); left > 0 {
			time.Sleep(time.Duration(left) * 2 * time.Millisecond) // Asking costs the leader time too.
			return fmt.Errorf("%.0f nodes are left", left)
		}
		return nil
	}))
	records := slices.DeleteFunc(f.Records("", audit.Backfilled), func(r audit.Record) bool { return r.Time.Before(stored) })
	require.GreaterOrEqual(f.T, len(records), nodes)
	first, last := records[0].Time, records[len(records)-1].Time
	// From the first record to the last is one batch of touches less than the whole.
	return first.Sub(stored), last.Sub(first) * time.Duration(nodes) / time.Duration(nodes-backfill.DefaultConcurrency)
}

// raceBackfill makes a fleet, and gives every node a protected taint, a tenth of the pools at a time. After each step, those
// nodes get a plain patch, and the same nodes of a second cluster get bare touches.
// Only one edit's time until its first touch counts, as it would if the whole had been one edit.
func raceBackfill(b *testing.B, size int) *fleet {
	f := newFleet(b)
	f.growTo(size)
	f.Must(f.Install())
	f.serveAll()
	f.use(upTo(0))
	b.Run("beside a second cluster", func(b *testing.B) {
		twin := newIdleFleet(b, size)
		var leads samples
		var filled, touched, plain time.Duration
		var fillCPU, touchCPU, plainCPU cpu
		const pools = manyRules / steps
		for step := range steps {
			text := upTo((step + 1) * pools)
			name := func(i int) string { return nodeName(i/pools*manyRules + step*pools + i%pools) }
			fillCPU.add(f, func() {
				lead, touches := f.fill(text, size/steps)
				leads, filled = append(leads, lead), filled+touches
			})
			plainCPU.add(f, func() { plain += f.patchAll(size/steps, name, "x") })
			touchCPU.add(twin, func() {
				twin.use(text)
				twin.AwaitText(`"policy": "`+twin.PolicyHash(), twin.Status)
				touched += twin.touchAll(size/steps, name, "example.com/p")
			})
		}
		filled += time.Duration(leads.quantile(.5) * float64(time.Second))
		note("ms of CPU a node, for the API server and the replica: backfill %s, a bare touch %s, a plain patch %s",
			fillCPU.each(size), touchCPU.each(size), plainCPU.each(size))
		note("%d nodes: backfill %.1f s, of which %.1f s before the first touch; bare touches %.1f s; plain patches %.1f s",
			size, filled.Seconds(), leads.quantile(.5), touched.Seconds(), plain.Seconds())
		report(fmt.Sprint("backfill against bare touches, ", size, " nodes"), filled.Seconds()/touched.Seconds(), 1.05)
	})
	return f
}

func BenchmarkBackfill(b *testing.B) {
	f := raceBackfill(b, manyNodes)
	lead, touches := f.fill(revalued, f.size)
	note("one edit of every node's taint takes %.1f s", (lead + touches).Seconds())
	report("serve, resident MiB less the program file", f.memory("RssAnon"), 44)
	note("the program file's pages are %.0f MiB more", f.memory("RssFile"))

	before := f.writes()
	f.Run(0, "backfill")
	report("writes by a second backfill", f.writes()-before, 0)
	f.timeRiskyEdits()

	var warnings string
	took := timed(func() { warnings = f.use(strings.Replace(revalued, "=again", "=edited", 1)) })
	require.Contains(b, warnings, "5 of 5000 nodes will change")
	note("kubectl apply previews one edited rule, and it is in force, in %.2f s", took.Seconds())
	f.Settle()
	report("writes after one rule, with 5 nodes, is edited", f.writes()-before, 5)
	report("serve, peak MiB", f.memory("VmHWM"), chartLimit)
}

// timeRiskyEdits times whole requests. An edit that cannot be judged in time is admitted, and would be judged as it loads.
func (f *fleet) timeRiskyEdits() {
	const timeout = 2 * time.Second
	for _, edit := range []struct{ what, text, reason string }{
		{"a wider allow in one rule", strings.Replace(revalued, "protected: true", "protected: true, allow: {users: ann}", 1), "on 5 nodes"},
		{"a typo in one rule", strings.Replace(revalued, "pool=p999'", "pool=q999'", 1), "would select none"},
		{"a taint for every node", revalued + "- {name: all, allNodes: true, taints: 'all:NoSchedule'}", "closes 5000 of 5000"},
		{"a taint for every node, after a for", revalued + "- {name: all, allNodes: true, taints: 'all:NoSchedule', when: 'true', for: 1m}", "closes 5000 of 5000"},
		{"a NoExecute for every node", revalued + "- {name: all, allNodes: true, taints: 'all:NoExecute', maxEvictingNodes: 100%}", "to 5000 of 5000"},
		{"new values in all rules", strings.ReplaceAll(revalued, "=again", "=edited"), "it weakens protection"},
	} {
		var took samples
		configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap}, Data: map[string]string{"policy.yaml": edit.text}}
		for range 5 {
			var err error
			var warnings string
			client, _ := f.connection.WithWarnings(func(text string) { warnings += text })
			took = append(took, timed(func() {
				_, err = client.CoreV1().ConfigMaps(names.Namespace).Update(f.T.Context(), configMap, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
			}))
			if !strings.Contains(fmt.Sprint(err), edit.reason) {
				note("MISSED: the answer to %s lacks %q: %v", edit.what, edit.reason, err)
			}
			if answer := fmt.Sprint(err, warnings); strings.Contains(answer, "partial") || strings.Contains(answer, "not all checked") {
				note("MISSED: the answer to %s is not whole: %s", edit.what, answer)
			}
		}
		report("judging "+edit.what+", share of the timeout", took.quantile(.5)/timeout.Seconds(), .35)
	}
}

// BenchmarkLargestCluster has ten pods with a budget on each node, and drains three nodes while it changes the taint of all.
func BenchmarkLargestCluster(b *testing.B) {
	f := raceBackfill(b, 3*manyNodes)
	report("15,000 nodes: serve, peak MiB", f.memory("VmHWM"), 152)
	f.StopServing()
	for i := range 10 {
		spec := harness.PodSpec("")
		spec.TerminationGracePeriodSeconds = new(int64(0)) // No kubelet would end it.
		f.addPods(0, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("app", i), Labels: map[string]string{"app": "app"}}, Spec: spec})
	}
	f.Budget("app", "app", 1000)
	f.serveAll()
	f.fill(revalued+"- {name: retire, nodeNames: [n0, n1, n2], taints: 'retired:NoExecute', drain: {}}\nevictionInterval: 1ms", f.size)
	for i := range 3 {
		harness.Eventually(f.H, true, func() bool { return slices.Contains(harness.TaintsOf(f.Get(nodeName(i))), "retired:NoExecute") })
	}
	require.InDelta(b, 30, f.Metric(`taintkeeper_drain_evictions_total\{result="done`), 0)
	report("15,000 nodes, 150,000 pods and a drain: serve, peak MiB", f.memory("VmHWM"), 152)
}

// BenchmarkOneChange relabels nodes one at a time, slowly enough that the leader takes each by itself.
func BenchmarkOneChange(b *testing.B) {
	f := newFleet(b)
	f.Must(f.Install())
	f.Serve()
	f.use(rules(manyRules))
	const changes = 400
	var cost []float64
	for _, size := range []int{manyNodes / 10, manyNodes} {
		f.StopServing()
		f.growTo(size)
		f.serveAll()
		f.Settle()
		before, pace := f.Metric("process_cpu_seconds_total"), time.Tick(50*time.Millisecond)
		for i := range changes {
			<-pace
			f.OK(f.patch(nodeName(i), "labels", "note", fmt.Sprint(size)))
		}
		cost = append(cost, (f.Metric("process_cpu_seconds_total")-before)/changes)
		note("%d nodes: %.2f ms of the leader's CPU for a change, with its admission", size, 1e3*cost[len(cost)-1])
	}
	report("the leader's CPU for one change, 5,000 nodes against 500", cost[1]/cost[0], 1.2)
}
