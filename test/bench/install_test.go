package bench

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// plane is one of the control planes that BenchmarkAgainstNoInstall compares.
type plane struct {
	harness.H
	dev, kubelet *harness.Actor
	took         map[string]samples
}

const standingNode = "standing"

// everydayWrites are what a cluster does all day. Each is given a number that changes from round to round.
var everydayWrites = []struct {
	name   string
	target float64
	do     func(p *plane, round int)
}{
	{"creating a pod", 1.02, func(p *plane, _ int) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "p-"}, Spec: harness.PodSpec("")}
		_, err := p.dev.CoreV1().Pods("default").Create(p.T.Context(), pod, metav1.CreateOptions{})
		p.Must(err)
	}},
	{"a heartbeat in a Node's status", 0, func(p *plane, round int) {
		beat := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}}`, time.Unix(int64(round), 0).UTC().Format(time.RFC3339))
		p.OK(p.kubelet.CoreV1().Nodes().PatchStatus(p.T.Context(), standingNode, beat))
	}},
	{"a label patch", 1.3, func(p *plane, round int) { p.OK(p.dev.Label(standingNode, "note", fmt.Sprint(round))) }},
	{"a cordon", 1.3, func(p *plane, round int) {
		p.OK(p.dev.Patch(standingNode, fmt.Sprintf(`{"spec":{"unschedulable":%t}}`, round%2 == 0)))
	}},
	{"registering a Node", 0, func(p *plane, round int) { p.OK(p.dev.Create(bigNode(nodeName(round), round%manyRules, ours))) }},
}

// BenchmarkAgainstNoInstall makes the same writes in turn on four control planes. One has a default install. One has a
// webhook on Nodes that has no condition and does nothing. Two have neither, which shows what chance makes them differ by.
func BenchmarkAgainstNoInstall(b *testing.B) {
	binary := build(b)
	var planes []*plane
	for range 4 {
		h := harness.Own(b, binary)
		planes = append(planes, &plane{H: h, dev: h.As("dev"), kubelet: h.Kubelet(standingNode), took: map[string]samples{}})
	}
	bare, alike, idle, installed := planes[0], planes[1], planes[2], planes[3]
	idle.installIdleWebhook()
	installed.Must(installed.Install())
	installed.Serve()
	installed.Policy(rules(manyRules))
	installed.AwaitGate("pool=p999")
	for _, p := range planes {
		p.RegisterNode(bigNode(standingNode, pool, ours))
	}
	installed.Has(installed.Get(standingNode), poolTaint)

	const warmUp, rounds = 100, 1000
	random := rand.New(rand.NewPCG(1, 1))
	for _, write := range everydayWrites {
		for round := range warmUp + rounds {
			for _, i := range random.Perm(len(planes)) {
				p := planes[i]
				p.took[write.name] = append(p.took[write.name], timed(func() { write.do(p, round) }))
			}
		}
		of := func(p *plane) float64 { return p.took[write.name][warmUp:].quantile(.5) }
		note("%s: %.2f ms with no install; against that, a second such cluster %.2f, the idle webhook %.2f, taintkeeper %.2f",
			write.name, 1e3*of(bare), of(alike)/of(bare), of(idle)/of(bare), of(installed)/of(bare))
		if write.target > 0 {
			report(write.name+", against no install", of(installed)/of(bare), write.target)
		}
	}
}

// installIdleWebhook returns once the API server calls it.
func (p *plane) installIdleWebhook() {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	p.Must(err)
	p.Write("tls.crt", string(certificate))
	p.Write("tls.key", string(key))
	p.Write("update", `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"`+cannedUID+`","allowed":true}}`)
	port := cluster.FreePort()
	startFloor(p.H, port, "")
	p.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: idle}
webhooks:
- name: idle.example.com
  clientConfig: {url: "https://%s/update/", caBundle: %s}
  sideEffects: None
  admissionReviewVersions: [v1]
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE, UPDATE]}]`,
		cluster.Address(port), base64.StdEncoding.EncodeToString(certificate)))
	harness.Eventually(p.H, true, func() bool {
		_, err := p.dev.CoreV1().Nodes().Create(p.T.Context(), harness.Node("probe", ""), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && strings.Contains(p.Kubectl("get", "--raw=/metrics"), `name="idle.example.com"`)
	})
}
