// Package harness is what tests say to a cluster: policies, actors, nodes and logs.
// Every method fails the test that it is bound to.
package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

// Header starts every policy document.
const Header = "apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n"

// Installation is a cluster and the taintkeeper in it. Tests may share one.
type Installation struct {
	*cluster.Cluster
	Binary  string
	Replica *cluster.Replica
	// Flags are those that the replica was last started with.
	Flags  []string
	probes int
}

// H is an Installation bound to one test.
type H struct {
	*Installation
	T testing.TB
}

// Own starts a cluster for this test alone, with nothing installed.
func Own(t testing.TB, binary string, flags ...string) H {
	c, err := cluster.Start(flags...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Stop(t.Failed())) })
	return H{Installation: &Installation{Cluster: c, Binary: binary}, T: t}
}

// LastRelease returns the source tree of the last release. Without the history
// that holds it the test is skipped, except in CI.
func LastRelease(t *testing.T) string {
	tree, err := cluster.Checkout(cluster.LastRelease, t.TempDir())
	SkipOutsideCI(t, err)
	return tree
}

// SkipOutsideCI skips a test that lacks something, as err says. In CI it fails the test.
func SkipOutsideCI(t *testing.T, err error) {
	t.Helper()
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
}

// Must fails the test on an error.
func (h H) Must(err error) {
	h.T.Helper()
	require.NoError(h.T, err)
}

// Serve starts or restarts the replica.
func (h H) Serve(flags ...string) {
	h.T.Helper()
	h.StopServing()
	var err error
	h.Flags = flags
	h.Replica, err = h.Cluster.Serve(h.Binary, flags...)
	h.Must(err)
}

// StopServing begins an outage, and checks that the replica ended well.
func (h H) StopServing() {
	h.T.Helper()
	if r := h.Replica; r != nil {
		h.Replica = nil
		r.Stop()
		require.True(h.T, r.ProcessState.Success(), h.Read(r.Log))
	}
}

// Read returns a file's text.
func (h H) Read(path string) string {
	h.T.Helper()
	text, err := os.ReadFile(path)
	h.Must(err)
	return string(text)
}

// Write puts a text in a file of the cluster's folder, and returns its path.
func (h H) Write(name, text string) string {
	h.Must(os.WriteFile(h.Path(name), []byte(text), 0o600))
	return h.Path(name)
}

// Kubectl runs kubectl as an admin, in taintkeeper's namespace.
func (h H) Kubectl(args ...string) string {
	h.T.Helper()
	out, err := h.Cluster.Kubectl("", append([]string{"-n", names.Namespace}, args...)...)
	h.Must(err)
	return out
}

// Apply applies manifests.
func (h H) Apply(manifests string) {
	h.T.Helper()
	_, err := h.Cluster.Kubectl(manifests, "apply", "-f-")
	h.Must(err)
}

// Run runs a taintkeeper command as an admin, checks its exit status, and returns its output.
func (h H) Run(status int, args ...string) (stdout, stderr string) {
	h.T.Helper()
	var out, errs bytes.Buffer
	cmd := h.Command(h.Binary, args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run() // The status is checked next.
	require.Equal(h.T, status, cmd.ProcessState.ExitCode(), "taintkeeper %v\n%s%s", args, &out, &errs)
	return out.String(), errs.String()
}

// Await waits until check returns nil.
func (h H) Await(check func() error) {
	h.T.Helper()
	h.Must(cluster.Await(check))
}

// Eventually waits until get returns want.
func Eventually[T any](h H, want T, get func() T) {
	h.T.Helper()
	h.Await(func() error {
		if got := get(); !assert.ObjectsAreEqual(want, got) {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}

// AwaitText waits until get returns a text with want in it.
func (h H) AwaitText(want string, get func() string) {
	h.T.Helper()
	h.Await(func() error {
		if got := get(); !strings.Contains(got, want) {
			return fmt.Errorf("no %q in:\n%s", want, got)
		}
		return nil
	})
}

// WritePolicy stores the policy ConfigMap, confirmed in case the edit is risky, and returns the warnings.
func (h H) WritePolicy(data map[string]string) (string, error) {
	configMap := &corev1.ConfigMap{Data: data}
	if p, err := behavior.Language.Parse(policy.Files(configMap)); err == nil {
		configMap.Annotations = map[string]string{names.Confirm: p.Hash}
	}
	return h.writePolicy(configMap)
}

// WriteUnconfirmed stores a policy with no confirmation.
func (h H) WriteUnconfirmed(text string) error {
	_, err := h.writePolicy(&corev1.ConfigMap{Data: map[string]string{"policy.yaml": text}})
	return err
}

func (h H) writePolicy(configMap *corev1.ConfigMap) (string, error) {
	admin := h.As("admin")
	configMaps := admin.CoreV1().ConfigMaps(names.Namespace)
	configMap.Name = names.PolicyConfigMap
	_, err := configMaps.Update(context.Background(), configMap, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(context.Background(), configMap, metav1.CreateOptions{})
	}
	return admin.Warnings(), err
}

// Policy stores a policy, and returns its warnings once it is in force.
func (h H) Policy(text string) string {
	h.T.Helper()
	if !strings.Contains(text, Header) {
		text = Header + text
	}
	h.probes++
	probe := fmt.Sprintf("probe=%d:NoSchedule", h.probes)
	warnings, err := h.WritePolicy(map[string]string{
		"policy.yaml": text, "probe.yaml": Header + "rules: [{name: probe, nodeNames: probe, taints: '" + probe + "'}]",
	})
	h.Must(err)
	Eventually(h, true, func() bool { return slices.Contains(h.DryRun(Node("probe", "")), probe) })
	return warnings
}

// Status returns the status ConfigMap's data as one text.
func (h H) Status() string {
	status, err := h.Client.CoreV1().ConfigMaps(names.Namespace).Get(context.Background(), names.StatusConfigMap, metav1.GetOptions{})
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(status.Data)
}

// Settle waits until the leader reports on the policy in force and on all nodes, with none due or frozen.
// The report is up to a second late, so an old report can satisfy Settle. It is sure to wait only for a change
// of the policy, of the number of nodes, or of the number of frozen nodes.
func (h H) Settle() {
	h.T.Helper()
	h.SettleWithFrozen(0)
}

// SettleWithFrozen is Settle for a cluster in which a rule is frozen on so many nodes.
func (h H) SettleWithFrozen(frozen int) {
	h.T.Helper()
	h.Await(func() error {
		status, err := h.Client.CoreV1().ConfigMaps(names.Namespace).Get(context.Background(), names.StatusConfigMap, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var report struct {
			Policy             string
			Nodes, Due, Frozen int
		}
		if err := json.Unmarshal([]byte(status.Data["report.json"]), &report); err != nil {
			return err
		}
		if !strings.HasPrefix(report.Policy, h.PolicyHash()) || report.Due > 0 || report.Frozen != frozen || report.Nodes != len(h.Nodes()) {
			return fmt.Errorf("not settled: %v", status.Data)
		}
		return nil
	})
}

// Records returns the audit records for a node that are not of dry runs.
func (h H) Records(node string, decision audit.Decision) []audit.Record {
	var records []audit.Record
	for line := range strings.Lines(h.Read(h.Path("audit.log"))) {
		var r audit.Record
		if strings.HasSuffix(line, "\n") {
			h.Must(json.Unmarshal([]byte(line), &r))
		}
		if (node == "" || r.Node == node) && r.Decision == decision && !r.DryRun {
			records = append(records, r)
		}
	}
	return records
}

// AwaitRecords returns a node's records once there are exactly n. Only a denial
// is written before its reply is sent.
func (h H) AwaitRecords(node string, decision audit.Decision, n int) []audit.Record {
	h.T.Helper()
	Eventually(h, n, func() int { return len(h.Records(node, decision)) })
	return h.Records(node, decision)
}

// Sum adds up the series of a metrics page whose name and labels match a pattern.
func Sum(page, pattern string) float64 {
	total := 0.0
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+`\S* (\S+)$`).FindAllStringSubmatch(page, -1) {
		value, _ := strconv.ParseFloat(match[len(match)-1], 64)
		total += value
	}
	return total
}

// Metric is Sum over the replica's metrics.
func (h H) Metric(pattern string) float64 {
	page, err := cluster.Get("http://" + h.Replica.Metrics + "/metrics")
	h.Must(err)
	return Sum(page, pattern)
}

// FailedOpen counts the calls to taintkeeper that the API server gave up on.
func (h H) FailedOpen() float64 {
	return Sum(h.Kubectl("get", "--raw=/metrics"), `apiserver_admission_webhook_fail_open_count\{name="\w+\.taintkeeper\.io`)
}
