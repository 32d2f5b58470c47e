// This program uses every name that commit f5203f5 exports, as another module
// could. It must go on compiling, and printing what it prints there.
//
// Never edit this file: add another.
package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/fake"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/taintkeeper/taintkeeper/certs"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/webhook"
)

const text = `apiVersion: taintkeeper.io/v1
kind: TaintPolicy
evictionInterval: 30s
rules:
- {name: early, nodeSelector: pool=gpu, taints: ["gpu=early:NoSchedule"]}
- {name: gpu, nodeSelector: pool=gpu, taints: ["gpu=true:NoSchedule"], protected: true, allow: {groups: [ops]}, releaseFor: 4h}
- {name: rack, allNodes: true, labels: {rack: r1}, taints: ["soft:PreferNoSchedule"]}
- {name: retire, nodeSelector: retire, taints: ["retired:NoExecute"], maxEvictingNodes: 25%}
- {name: trial, allNodes: true, mode: Warn, taints: ["trial:NoSchedule"]}
- {name: broken, nodeSelector: broken, protected: true, when: "node.status.capacity.missing == '1'", taints: ["broken:NoSchedule"]}
- name: machines
  source: {apiVersion: example.com/v1, kind: Machine, namespace: fleet, selector: a=b, kubeconfigSecret: {name: s, key: k},
    nodeNameFrom: node, taintsFrom: taints, labelsFrom: labels}
`

var (
	now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	dev = authenticationv1.UserInfo{Username: "dev"}
	ops = authenticationv1.UserInfo{Username: "ops", Groups: []string{"ops"}}
)

func show(what string, values ...any) {
	out, err := json.Marshal(values)
	must(err)
	fmt.Println(what, string(out))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

type machines struct{}

func (machines) Naming(source policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	object := source.Read(&unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"name": "m", "namespace": "fleet"}, "node": "n", "taints": []any{"machine:NoSchedule", "not valid"},
	}})
	if object.Target != source.Target(node) {
		return nil, errors.New("unreachable")
	}
	return []policy.SourceObject{object}, nil
}

func main() {
	files := policy.Files(&corev1.ConfigMap{Data: map[string]string{"policy.yaml": text, "README": "ignored"}})
	var p *policy.Policy
	p, err := policy.Parse(files)
	must(err)
	p = p.AtRevision(7)
	_, err = policy.Parse(map[string][]byte{"bad.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\nrulez: []")})
	show("parse", slices.Sorted(maps.Keys(files)), strings.HasPrefix(err.Error(), "bad.yaml:3:1: "), json.Valid([]byte(policy.Schema())))
	show("policy", p.Hash(), p.Names(), p.Paused(), p.EvictionInterval(), p.EvictionLimit("retire", 10), len(p.Warnings()) > 0,
		p.Reads("status"), p.Reads("status.images"), policy.None().Hash(), policy.None().Names())
	show("constants", []policy.Action{policy.Add, policy.Remove, policy.Update, policy.Restore},
		[]policy.Reason{policy.Forbidden, policy.Tampered, policy.Unrecorded, policy.Unhandled})

	var sources policy.Sources = machines{}
	sourcesOf(p, sources)
	life(p, policy.World{Now: now, Sources: sources})
	serve(p, sources)
	certificates()
}

func sourcesOf(p *policy.Policy, sources policy.Sources) {
	s := p.Sources()[0]
	show("source", s.APIVersion, s.Kind, s.Namespace, s.Selector, s.KubeconfigSecret, s.KubeconfigKey,
		s.NodeNameFrom, s.ProviderIDFrom, s.TaintsFrom, s.LabelsFrom, map[policy.Source]bool{s: true}[p.Sources()[0]])
	objects, err := sources.Naming(s, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}})
	must(err)
	show("object", objects[0].Name, objects[0].Target, len(objects[0].Problems))
}

func changes(all []policy.Change) (out []any) {
	for _, c := range all {
		same := c == policy.Change{Taint: c.Taint, Label: c.Label, Action: c.Action, Rule: c.Rule, From: c.From, To: c.To}
		out = append(out, c, c.String(), same)
	}
	return out
}

func problems(all []policy.Problem) (out []any) {
	for _, problem := range all {
		out = append(out, problem.Rule, problem.Message != "")
	}
	return out
}

func without(key string) func(*corev1.Node) {
	return func(n *corev1.Node) {
		n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	}
}

// life takes one node through the planner as the API server would.
func life(p *policy.Policy, world policy.World) {
	var node *corev1.Node
	write := func(what string, actor authenticationv1.UserInfo, subresource string, edit func(*corev1.Node)) {
		w := policy.Write{Old: node, New: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}, Actor: actor, Subresource: subresource}
		if node != nil {
			w.New = node.DeepCopy()
		}
		edit(w.New)
		var m policy.Mutation = p.Mutate(world, w)
		show(what, m.Node.Spec.Taints, m.Node.Labels, m.NeedsSeal, m.Touched, changes(m.Changes), changes(m.Released), changes(m.Findings),
			len(m.Warnings) > 0, problems(m.Problems))
		w.New = m.Node.DeepCopy()
		var denial *policy.Denial = p.Validate(world, w, m.NeedsSeal)
		if denial != nil {
			show("denied", denial.Reason, denial.Message != "", changes(denial.Changes))
			return
		}
		show("stored", node == nil || p.Distinguishes(node, w.New))
		node = w.New
		node.UID, node.ResourceVersion = "uid", "100"
	}
	plan := func(evictions ...policy.Change) policy.Plan {
		plan := p.Plan(world, node, evictions...)
		show("plan", plan.Write, changes(plan.Changes), changes(plan.Evictions), plan.Evicted, plan.Matched, plan.Released, plan.Recheck,
			changes(plan.Findings), len(plan.Overlaps), problems(plan.Problems))
		explain(p.Explain(world, node))
		return plan
	}

	write("create", dev, "", func(n *corev1.Node) {
		n.Labels = map[string]string{"pool": "gpu", "broken": ""}
		n.Spec.Taints = []corev1.Taint{{Key: "gpu", Value: "old", Effect: "NoSchedule"}, {Key: "node.kubernetes.io/not-ready", Effect: "NoSchedule"}}
	})
	write("forbidden", dev, "", without("gpu"))
	write("revalued", dev, "", func(n *corev1.Node) { n.Spec.Taints[0].Value = "mine" })
	write("tampered", dev, "status", func(n *corev1.Node) { n.Annotations = nil })
	write("restored", dev, "", without("soft"))
	write("relabelled", dev, "", func(n *corev1.Node) { n.Labels["pool"], n.Labels["retire"] = "web", "" })
	evictions := plan().Evictions
	plan(evictions...)
	write("touched", dev, "", func(n *corev1.Node) {
		key, value := p.Touch(evictions...)
		n.Annotations[key] = value
	})
	write("back", dev, "", func(n *corev1.Node) { n.Labels["pool"] = "gpu" })
	write("released", ops, "", without("gpu"))
	plan()
}

func explain(x policy.Explanation) {
	var taints []policy.TaintExplanation = x.Taints
	for _, t := range taints {
		show("taint", x.Initializing, t.Taint, t.Present, t.Rule, t.Owner, len(t.Notes) > 0, t.Left, t.Due)
		var protection []policy.Protection = t.Protection
		for _, one := range protection {
			show("protection", one.By, one.Allowed)
		}
		var release *policy.Release = t.Release
		if release != nil {
			show("release", release.By, release.At, release.Until)
		}
	}
	var rules []policy.RuleExplanation = x.Rules
	for _, r := range rules {
		show("rule", r.Name, r.Kind, r.Applies, r.Reason != "")
	}
}

// count makes an audit function, whose parameter's type another module cannot name.
func count[R any](_ func(R), n *int) func(R) { return func(R) { *n++ } }

func serve(p *policy.Policy, sources policy.Sources) {
	audited := 0
	o := webhook.Options{
		Policy: func() *policy.Policy { return p }, Sources: sources, SealKeys: func() [][]byte { return [][]byte{[]byte("key")} },
		Preview: func(context.Context, *policy.Policy) []string { return []string{"previewed"} }, Log: slog.New(slog.DiscardHandler),
	}
	o.Audit = count(o.Audit, &audited)
	server := ctrlwebhook.NewServer(ctrlwebhook.Options{})
	webhook.Register(server, o)

	gpu := `{"metadata":{"name":"n","labels":{"pool":"gpu"}},"spec":{"taints":[{"key":"gpu","value":"true","effect":"NoSchedule"}]}}`
	configMap, err := json.Marshal(corev1.ConfigMap{Data: map[string]string{"policy.yaml": text}})
	must(err)
	for _, call := range [][2]string{
		{"/mutate-node", `"kind":{"kind":"Node"},"operation":"CREATE","object":` + gpu},
		{"/validate-node", `"kind":{"kind":"Node"},"operation":"UPDATE","object":{"metadata":{"name":"n"},"spec":{}},"oldObject":` + gpu},
		{"/validate-policy", `"kind":{"kind":"ConfigMap"},"operation":"CREATE","dryRun":true,"object":` + string(configMap)},
	} {
		body := `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u",` + call[1] + `}}`
		request, reply := httptest.NewRequest(http.MethodPost, call[0], strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/json")
		server.WebhookMux().ServeHTTP(reply, request)
		var review admissionv1.AdmissionReview
		must(json.Unmarshal(reply.Body.Bytes(), &review))
		show(call[0], review.Response.Allowed, bytes.Contains(review.Response.Patch, []byte("machine")),
			slices.Contains(review.Response.Warnings, "previewed"), audited > 0)
	}
}

func certificates() {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "taintkeeper-certs", Namespace: "own"}}
	o := certs.Options{CertManager: false, Validity: time.Hour, Log: slog.New(slog.DiscardHandler)}
	o.Cluster.Interface, o.Cluster.Namespace = fake.NewClientset(secret), "own"
	var keeper *certs.Keeper = certs.NewKeeper(o)
	_, err := keeper.GetCertificate(&tls.ClientHelloInfo{})
	show("new keeper", keeper.Ready(), len(keeper.SealKeys()), err != nil)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	go keeper.Run(ctx)
	for !keeper.Ready() && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	certificate, err := keeper.GetCertificate(&tls.ClientHelloInfo{})
	must(err)
	var state certs.State
	state, err = certs.Inspect(ctx, o.Cluster)
	must(err)
	show("running keeper", len(keeper.SealKeys()), certificate.Leaf.DNSNames, state.Manager, state.NotAfter.Equal(certificate.Leaf.NotAfter))
}
