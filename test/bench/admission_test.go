package bench

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/cert"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const (
	none, floor, builtin, ours = "none", "floor", "builtin", "taintkeeper"
	readingFloor               = "reading-floor"
	create, labelPatch, denial = "create", "label patch", "denial"
	birth                      = "node.kubernetes.io/not-ready:NoSchedule"
	pool, poolTaint            = 7, "example.com/p7=true:NoSchedule"
)

var http1Only = []func(*tls.Config){func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} }}

// arena is one API server that treats each node as its label "variant" says, so
// that samples of all variants can be interleaved.
type arena struct {
	harness.H
	dev     *harness.Actor
	client  *http.Client
	ports   map[string]int
	reviews map[string][]byte
}

// newArena takes further flags of the API server.
func newArena(b *testing.B, text string, flags ...string) *arena {
	return newArenaWith(b, func(a *arena) { a.use(text) }, flags...)
}

func newArenaWith(b *testing.B, writePolicy func(*arena), flags ...string) *arena {
	a := &arena{H: harness.Own(b, build(b), flags...)}
	a.ports = map[string]int{ours: a.WebhookPort, floor: cluster.FreePort(), readingFloor: cluster.FreePort()}
	a.dev = a.As("dev")
	a.Must(a.Install())
	if cluster.HasBirthPolicy() { // The floor's fixed answer would add its taints a second time. BenchmarkBirthPolicy has its cost.
		a.Kubectl("delete", "mutatingadmissionpolicybinding", names.Birth)
	}
	a.Serve("--backfill=false") // It would go for the other variants' nodes.
	writePolicy(a)
	a.startFloors()
	a.Kubectl("patch", "validatingadmissionpolicybinding", names.Gate, "--type=merge", "-p", forVariants(floor, readingFloor, ours))
	for _, kind := range []string{"mutatingwebhookconfiguration", "validatingwebhookconfiguration"} {
		stored := a.Kubectl("get", kind, names.App, "-ojson")
		for variant, port := range a.ports {
			var configuration struct {
				metav1.TypeMeta
				Metadata struct {
					Name string `json:"name"`
				} `json:"metadata"`
				Webhooks []map[string]any `json:"webhooks"`
			}
			a.Must(json.Unmarshal([]byte(strings.ReplaceAll(stored, fmt.Sprint(`"port": `, a.WebhookPort), fmt.Sprint(`"port": `, port))), &configuration))
			configuration.Metadata.Name = variant
			for _, hook := range configuration.Webhooks {
				hook["objectSelector"] = metav1.LabelSelector{MatchLabels: map[string]string{"variant": variant}}
			}
			text, _ := json.Marshal(configuration)
			_, err := a.Cluster.Kubectl(string(text), "apply", "--server-side", "--force-conflicts", "-f-")
			a.Must(err)
		}
	}
	return a
}

// forVariants is a patch that keeps a binding to the nodes of some variants.
func forVariants(variants ...string) string {
	list, _ := json.Marshal(variants)
	return fmt.Sprintf(`{"spec":{"matchResources":{"objectSelector":{"matchExpressions":[{"key":"variant","operator":"In","values":%s}]}}}}`, list)
}

func (a *arena) use(text string) {
	_, err := a.WritePolicy(map[string]string{"policy.yaml": text})
	a.Must(err)
	a.AwaitText("policyHash:"+a.PolicyHash(), a.Status)
}

func review(old, node *corev1.Node) []byte {
	request := &admissionv1.AdmissionRequest{
		UID: cannedUID, Kind: metav1.GroupVersionKind{Version: "v1", Kind: "Node"}, Operation: admissionv1.Create, Name: node.Name,
		UserInfo: authenticationv1.UserInfo{Username: "dev", Groups: []string{"system:masters"}}, Object: runtime.RawExtension{Object: node},
	}
	if old != nil {
		request.Operation, request.OldObject = admissionv1.Update, runtime.RawExtension{Object: old}
	}
	text, _ := json.Marshal(admissionv1.AdmissionReview{TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Request: request})
	return text
}

func (a *arena) post(port int, path string, review []byte) ([]byte, error) {
	response, err := a.client.Post("https://"+cluster.Address(port)+path, "application/json", bytes.NewReader(review))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", response.Status, body)
	}
	return body, err
}

// startFloors gives the floors taintkeeper's certificate, and its answers to the three writes.
func (a *arena) startFloors() {
	secret, err := a.Client.CoreV1().Secrets(names.Namespace).Get(a.T.Context(), names.Secret, metav1.GetOptions{})
	a.Must(err)
	roots, err := cert.NewPoolFromBytes(secret.Data["ca.crt"])
	a.Must(err)
	a.client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: names.App + "." + names.Namespace + ".svc"}}}
	a.Write("tls.crt", string(secret.Data["tls.crt"]))
	a.Write("tls.key", string(secret.Data["tls.key"]))

	stored := a.OK(a.dev.Create(bigNode("sample", pool, ours)))
	born, labelled, stripped := stored.DeepCopy(), stored.DeepCopy(), stored.DeepCopy()
	born.Spec.Taints, born.Annotations = born.Spec.Taints[:1], bigNode("", 0, "").Annotations
	labelled.Labels["note"], stripped.Spec.Taints = "x", born.Spec.Taints
	a.reviews = map[string][]byte{create: review(nil, born), labelPatch: review(stored, labelled), denial: review(stored, stripped)}
	for entry, write := range cannedWrites {
		answer, err := a.post(a.WebhookPort, a.WebhookPaths()[entry], a.reviews[write])
		a.Must(err)
		a.Write(entry, string(answer))
	}
	startFloor(a.H, a.ports[floor], "")
	startFloor(a.H, a.ports[readingFloor], a.OwnKubeconfig)
}

// sample takes a node through the three writes, and checks that the variant really did its job.
func (a *arena) sample(variant string) (map[string]time.Duration, error) {
	took := map[string]time.Duration{}
	node, errs := bigNode("n-"+variant, pool, variant), make([]error, 3)
	took[create] = timed(func() { node, errs[0] = a.dev.Create(node) })
	took[labelPatch] = timed(func() { _, errs[1] = a.dev.Label("n-"+variant, "note", "x") })
	took[denial] = timed(func() { _, errs[2] = a.dev.SetTaints("n-"+variant, birth) })
	_ = a.Client.CoreV1().Nodes().Delete(a.T.Context(), "n-"+variant, metav1.DeleteOptions{})
	acts := variant != none
	if errs[0] != nil || errs[1] != nil || slices.Contains(harness.TaintsOf(node), poolTaint) != acts || strings.Contains(fmt.Sprint(errs[2]), "denied the request") != acts {
		return nil, fmt.Errorf("%s did not do its job: %v, %v", variant, harness.TaintsOf(node), errs)
	}
	return took, nil
}

func (a *arena) race(rounds int, variants ...string) map[[2]string]samples {
	for _, variant := range variants {
		a.Await(func() error { _, err := a.sample(variant); return err })
	}
	const warmUp = 100
	all, random := map[[2]string]samples{}, rand.New(rand.NewPCG(1, 1))
	for round := range warmUp + rounds {
		for _, i := range random.Perm(len(variants)) {
			took, err := a.sample(variants[i])
			a.Must(err)
			for write, duration := range took {
				if key := [2]string{variants[i], write}; round >= warmUp {
					all[key] = append(all[key], duration)
				}
			}
		}
	}
	return all
}

func BenchmarkThroughTheAPIServer(b *testing.B) { raceTheFloor(newArena(b, rules(manyRules))) }

// BenchmarkWithLifeFields gives every pool a rule with an until, and one that follows a condition.
func BenchmarkWithLifeFields(b *testing.B) {
	text := rules(manyRules / 3)
	for i := range manyRules / 3 {
		text += fmt.Sprintf(`- {name: u%d, nodeSelector: pool=p%[1]d, taints: 'example.com/starting:NoSchedule', until: {when: "'gpu' in node.status.allocatable", timeout: 1h}}
- {name: c%[1]d, nodeSelector: pool=p%[1]d, taints: 'example.com/bad:NoSchedule', for: 1h, clearAfter: 1h, maxNodes: 20%%,
   when: "node.status.conditions.exists(c, c.type == 'KernelDeadlock' && c.status == 'True')"}
`, i)
	}
	raceTheFloor(newArena(b, text))
}

func raceTheFloor(a *arena) {
	all := a.race(600, none, floor, readingFloor, ours)
	for _, write := range []string{create, labelPatch, denial} {
		of := func(variant string, q float64) float64 { return all[[2]string{variant, write}].quantile(q) }
		note("%s, medians: no webhook %.2f ms, floor %.2f ms, taintkeeper %.2f ms", write, 1e3*of(none, .5), 1e3*of(floor, .5), 1e3*of(ours, .5))
		least := floor
		if write == denial {
			least = readingFloor
			note("denial against a floor that does not read the Node: %.2f", of(ours, .5)/of(floor, .5))
		}
		report(write+", 1,000 rules, median against the floor", of(ours, .5)/of(least, .5), 1.08)
		report(write+", 1,000 rules, p99 against the floor", of(ours, .99)/of(least, .99), 1.25)
	}
}

func BenchmarkAgainstBuiltInPolicies(b *testing.B) {
	a := newArena(b, rules(100), "feature-gates=MutatingAdmissionPolicy=true", "runtime-config=admissionregistration.k8s.io/v1beta1=true")
	require.GreaterOrEqual(b, a.Minor, 34, "builtin.yaml needs MutatingAdmissionPolicy")
	params := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: builtin}, Data: map[string]string{}}
	for i := range 100 {
		params.Data[fmt.Sprint("pool.p", i)] = fmt.Sprintf("example.com/p%d true NoSchedule", i)
	}
	_, err := a.Client.CoreV1().ConfigMaps("default").Create(b.Context(), params, metav1.CreateOptions{})
	a.Must(err)
	a.Apply(a.Read("builtin.yaml"))
	all := a.race(300, none, builtin, ours)
	for _, write := range []string{create, labelPatch} {
		of := func(variant string) float64 { return all[[2]string{variant, write}].quantile(.5) }
		note("%s, against no policy: built-in %.2f, taintkeeper %.2f", write, of(builtin)/of(none), of(ours)/of(none))
		report(write+", 100 rules, against the built-in policies", of(ours)/of(builtin), 1)
	}
}

// BenchmarkStraightToTheServer counts the registrations that a replica can answer in a second.
func BenchmarkStraightToTheServer(b *testing.B) {
	a := newArena(b, rules(manyRules))
	const senders, each = 8, 200
	took, path := map[string]samples{}, a.WebhookPaths()["create"]
	for range 7 {
		for _, variant := range []string{floor, ours} {
			var group errgroup.Group
			took[variant] = append(took[variant], timed(func() {
				for range senders {
					group.Go(func() (err error) {
						for i := 0; i < each && err == nil; i++ {
							_, err = a.post(a.ports[variant], path, a.reviews[create])
						}
						return err
					})
				}
				a.Must(group.Wait())
			}))
		}
	}
	rate := func(variant string) float64 { return senders * each / took[variant].quantile(.5) }
	note("creates a second: floor %.0f, taintkeeper %.0f", rate(floor), rate(ours))
}
