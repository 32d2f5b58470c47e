package checkup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	k8stesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/policy"
)

// installation is the shipped manifests with two replicas and three nodes. All is well until a test breaks something.
type installation struct {
	*fake.Clientset
	t     *testing.T
	rules string
	// replicas answer in turn. down is the answer to every dry run in an outage.
	replicas []replicas.State
	down     error
	unled    bool
	// forbidden holds what the caller may not do, as "VERB RESOURCE".
	forbidden []string
	objects   []runtime.Object
}

func find[T runtime.Object](i *installation) (all []T) {
	for _, object := range i.objects {
		if found, ok := object.(T); ok {
			all = append(all, found)
		}
	}
	return all
}

func (i *installation) deployment() *appsv1.Deployment { return find[*appsv1.Deployment](i)[0] }

func own(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: names.Namespace, Name: name, ResourceVersion: "1"}
}

func install(t *testing.T) *installation {
	i := &installation{
		t: t, replicas: []replicas.State{{Name: "one"}, {Name: "two"}}, forbidden: []string{"get secrets"},
		rules: "{name: r, nodeNames: none, taints: 'k:PreferNoSchedule'}",
	}
	manifests, err := os.ReadFile("../../../deploy/install.yaml")
	require.NoError(t, err)
	for document := range bytes.SplitSeq(manifests, []byte("\n---\n")) {
		if bytes.Contains(document, []byte("apiVersion:")) {
			object, _, err := scheme.Codecs.UniversalDeserializer().Decode(document, nil, nil)
			require.NoError(t, err)
			i.objects = append(i.objects, object)
		}
	}
	i.deployment().Status = appsv1.DeploymentStatus{ObservedGeneration: 1, ReadyReplicas: 2}
	for _, name := range []string{"a", "b", "c"} {
		i.objects = append(i.objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: "linux"}}})
	}
	return i
}

func (i *installation) react(a k8stesting.Action) (bool, runtime.Object, error) {
	switch what := a.GetVerb() + " " + a.GetResource().Resource; {
	case strings.Contains(strings.Join(i.forbidden, ","), what):
		return true, nil, apierrors.NewForbidden(a.GetResource().GroupResource(), "", errors.New("RBAC"))
	case what == "get leases" && !i.unled:
		if get, _ := a.(k8stesting.GetAction); get.GetName() == names.App {
			return true, &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: new("one"), RenewTime: new(metav1.NowMicro())}}, nil
		}
	case i.down != nil && (a.GetVerb() == "create" || a.GetVerb() == "patch"):
		return true, nil, i.down
	case what == "create nodes":
		return true, &corev1.Node{}, nil
	case what == "patch nodes":
		return true, nil, apierrors.NewConflict(corev1.Resource("nodes"), "a", errors.New("unhandled"))
	case what == "create configmaps":
		i.replicas = append(i.replicas[1:], i.replicas[0])
		denial := apierrors.NewBadRequest("denied")
		denial.ErrStatus.Details = i.replicas[0].Details()
		return true, nil, denial
	}
	return false, nil, nil
}

// noOtherKinds answers the clients that the fake one does not stand in for.
type noOtherKinds struct{}

func (noOtherKinds) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader(""))}, nil
}

func (i *installation) check(namespace string) Status {
	text := "{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [" + i.rules + "]}"
	hash := policy.Hash(map[string][]byte{"p.yaml": []byte(text)})
	for n := range i.replicas {
		i.replicas[n].Policy += hash
	}
	record := fmt.Appendf(nil, `{"version": 1, "policies": [{"hash": %q}], "data": {"p.yaml": %q}}`, hash, text)
	i.Clientset = fake.NewClientset(append(i.objects,
		&corev1.ConfigMap{ObjectMeta: own(names.PolicyConfigMap), Data: map[string]string{"p.yaml": text}},
		&appsv1.ControllerRevision{ObjectMeta: own(names.MainRevisions + "1"), Revision: 1, Data: runtime.RawExtension{Raw: record}})...)
	i.Resources = []*metav1.APIResourceList{{GroupVersion: admissionv1.SchemeGroupVersion.String()}}
	i.PrependReactor("*", "*", i.react)
	s, err := state.Open(i.t.Context(), kube.Cluster{Interface: i, Namespace: namespace, Config: &rest.Config{Transport: noOtherKinds{}}}, "")
	require.NoError(i.t, err)
	status, err := Check(i.t.Context(), s)
	require.NoError(i.t, err)
	return status
}

func heartbeat(result string) runtime.Object {
	lease := &coordinationv1.Lease{ObjectMeta: own(names.HeartbeatLease)}
	lease.Annotations = map[string]string{"taintkeeper.io/heartbeat": fmt.Sprintf(`{"version": 1, "probed": %q, "probes": [
		{"webhook": "mutating", "result": %[2]q}, {"webhook": "validating", "result": %[2]q}]}`, time.Now().Add(3*time.Second).Format(time.RFC3339), result)}
	return lease
}

func podOn(name, node string) runtime.Object {
	pod := &corev1.Pod{ObjectMeta: own(name), Spec: corev1.PodSpec{NodeName: node}}
	pod.Labels = map[string]string{"app.kubernetes.io/name": names.App, "app.kubernetes.io/component": "webhook"}
	return pod
}

func TestWhatStatusSaysOfAnInstallation(t *testing.T) {
	mayNotProbe := func(i *installation) { i.forbidden = append(i.forbidden, "create nodes", "patch nodes") }
	for name, c := range map[string]struct {
		change func(*installation)
		// Each is a part of the only problem, or of the only warning. It is empty if there is none.
		problem, warning string
	}{
		"all is well": {change: func(*installation) {}},
		"a replica has another policy": {
			change: func(i *installation) { i.replicas[1].Policy, i.replicas[1].Node = "old-", "b" }, problem: `replica two on node b enforces policy "old-`,
		},
		"a replica is cut off": {
			change: func(i *installation) { i.replicas[0].StalenessSeconds = 300 }, problem: "replica one has not confirmed its policy for 5m",
		},
		"a replica is not ready": {
			change: func(i *installation) { i.deployment().Status.ReadyReplicas = 1 }, problem: "only 1 of 2 replicas are ready",
		},
		"a ready replica gets no call": {
			change: func(i *installation) { i.replicas = i.replicas[:1] }, warning: "only 1 of the 2 ready replicas answered",
		},
		"a rollout is stuck": {
			change: func(i *installation) {
				i.deployment().Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionFalse}}
			},
			problem: "rollout is stuck",
		},
		"the replicas share a node": {
			change: func(i *installation) { i.objects = append(i.objects, podOn("one", "a"), podOn("two", "a")) }, warning: "all replicas are on node a",
		},
		"they are spread": {change: func(i *installation) { i.objects = append(i.objects, podOn("one", "a"), podOn("two", "b")) }},
		"nobody leads":    {change: func(i *installation) { i.unled = true }, problem: "no replica is leader"},
		"the webhooks are not reached": {
			change: func(i *installation) { i.down = errors.New("no route") }, problem: "a replica runs, but the API server reaches none of the webhooks",
		},
		"nothing runs": {
			change: func(i *installation) {
				i.down, i.unled, i.deployment().Status.ReadyReplicas = errors.New("refused"), true, 0
			}, problem: "taintkeeper is down",
		},
		"the lock fails open": {
			change: func(i *installation) {
				for n := range find[*admissionv1.ValidatingWebhookConfiguration](i)[0].Webhooks {
					find[*admissionv1.ValidatingWebhookConfiguration](i)[0].Webhooks[n].FailurePolicy = new(admissionv1.Ignore)
				}
			},
			problem: "webhook lock.taintkeeper.io fails open",
		},
		"the certificate is missing": {change: func(i *installation) { i.forbidden = nil }, problem: "certificate: "},
		"the gate is unbound": {
			change: func(i *installation) {
				for _, binding := range find[*admissionv1.ValidatingAdmissionPolicyBinding](i) {
					binding.Name += "-renamed"
				}
			},
			problem: "the gate's binding taintkeeper-gate is missing",
		},
		"the gate has not been written": {
			change: func(i *installation) { i.rules = "{name: r, nodeNames: none, taints: 'k:NoSchedule'}" }, problem: "the gate has not been written for the policy in force",
		},
		"a rule is held": {
			change: func(i *installation) {
				i.rules = "{name: r, allNodes: true, taints: 'k:PreferNoSchedule', maxNodes: 1}"
			}, problem: `rule "r" is held`,
		},
		"a rule is frozen": {
			change: func(i *installation) {
				i.rules = `{name: r, allNodes: true, taints: 'k:PreferNoSchedule', when: "node.metadata.labels.zone == ''"}`
			},
			problem: "no such key: zone",
		},
		"no node could take a replica": {
			change: func(i *installation) {
				for _, node := range find[*corev1.Node](i) {
					node.Spec.Taints = []corev1.Taint{{Key: "theirs", Effect: corev1.TaintEffectNoExecute}}
				}
			},
			problem: "no node can take a new taintkeeper pod",
		},
		"a viewer goes by the replicas' probes": {change: func(i *installation) { mayNotProbe(i); i.objects = append(i.objects, heartbeat(replicas.Reached)) }},
		"and is not told that all is well without them": {
			change: func(i *installation) { i.forbidden = append(i.forbidden, "patch nodes") }, problem: "it is not known whether the API server reaches the validating webhook",
		},
		"or if they failed": {
			change: func(i *installation) {
				i.forbidden = append(i.forbidden, "patch nodes")
				i.objects = append(i.objects, heartbeat(replicas.Failed))
			},
			problem: "the API server does not reach the validating webhook",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				i := install(t)
				c.change(i)
				status := i.check(names.Namespace)
				var problems []string
				for _, p := range status.Problems {
					problems = append(problems, p.Problem)
					assert.NotEmpty(t, p.Remedy, p.Problem)
				}
				assertOnly(t, c.problem, problems)
				assertOnly(t, c.warning, status.Warnings)
			})
		})
	}
}

func assertOnly(t *testing.T, part string, all []string) {
	t.Helper()
	if part == "" {
		assert.Empty(t, all)
	} else if assert.Len(t, all, 1) {
		assert.Contains(t, all[0], part)
	}
}

func TestStatusInTheWrongNamespaceNamesTheRightOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := install(t).check("default")
		require.Len(t, status.Problems, 1)
		assert.Equal(t, "taintkeeper is installed in namespace taintkeeper-system, not default", status.Problems[0].Problem)
	})
}
