package integration

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

type restricted struct {
	harness.H
	edits int
}

// use returns once the API server runs the policy, which a rule that changes with each edit shows.
func (r *restricted) use(rules string) {
	r.edits++
	probe := corev1.Toleration{Key: "edit", Value: fmt.Sprint(r.edits)}
	r.Policy(fmt.Sprintf("rules:\n- {name: edit, nodeNames: none, taints: 'edit=%d:NoSchedule', toleratedBy: {namespaces: []}}\n%s", r.edits, rules))
	harness.Eventually(r.H, true, func() bool { return r.refusal("default", probe) != "" })
}

// refusal returns the generated policy's message, or "" if a pod is admitted.
func (r *restricted) refusal(namespace string, tolerations ...corev1.Toleration) string {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: harness.PodSpec("", tolerations...)}
	_, err := r.Client.CoreV1().Pods(namespace).Create(r.T.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil {
		return ""
	}
	require.ErrorContains(r.T, err, "ValidatingAdmissionPolicy 'taintkeeper'")
	return err.Error()
}

func TestToleratedBy(t *testing.T) {
	h := &restricted{H: own(t)}
	h.Must(h.Helm())
	h.Serve()
	namespaces := map[string]labels.Set{"shop": {"team": "shop"}, "pci-eu": {"tier": ""}, "pay": {"team": "pay", "tier": "1"}}
	for name, set := range namespaces {
		_, err := h.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}}, metav1.CreateOptions{})
		h.Must(err)
	}

	t.Run("the CEL agrees with Kubernetes on what tolerates what", func(t *testing.T) {
		random, outcomes := rand.New(rand.NewPCG(1, 1)), map[bool]int{}
		one := func(from ...string) string { return from[random.IntN(len(from))] }
		for range 6 {
			var text string
			allowed := map[corev1.Taint]map[string]bool{}
			for i, key := range []string{"a", "a", "b"} {
				taint := corev1.Taint{Key: key, Value: []string{"", "1", "1"}[i], Effect: corev1.TaintEffect(one("NoSchedule", "NoExecute"))}
				pattern, selector := one("pci-*", "shop", "*a*", "pci"), one("team=pay", "team!=pay", "tier", "!team", "tier in (,2)", "team notin (shop,x),tier")
				text += fmt.Sprintf("- {name: r%d, nodeNames: none, taints: '%s', toleratedBy: {namespaces: '%s', namespaceSelector: '%s'}}\n", i, taint.ToString(), pattern, selector)
				allowed[taint] = map[string]bool{}
				for name, set := range namespaces {
					matches, _ := path.Match(pattern, name)
					parsed, _ := labels.Parse(selector)
					allowed[taint][name] = matches || parsed.Matches(set)
				}
			}
			h.use(text)
			for range 60 {
				toleration := corev1.Toleration{Key: one("a", "b", "c"), Effect: corev1.TaintEffect(one("", "NoSchedule", "NoExecute"))}
				if toleration.Operator = corev1.TolerationOperator(one("", "Equal", "Exists")); toleration.Operator != corev1.TolerationOpExists {
					toleration.Value = one("", "1", "2")
				} else if random.IntN(3) == 0 {
					toleration.Key, toleration.Effect = "", corev1.TaintEffectNoExecute // The rule that marks the edit is of NoSchedule.
				}
				namespace, forbidden := one("shop", "pci-eu", "pay"), false
				for taint, may := range allowed {
					forbidden = forbidden || toleration.ToleratesTaint(logr.Discard(), &taint, true) && !may[namespace]
				}
				outcomes[forbidden]++
				require.Equal(t, forbidden, h.refusal(namespace, toleration) != "", "%+v in %s under\n%s", toleration, namespace, text)
			}
		}
		require.Greater(t, min(outcomes[true], outcomes[false]), 30)
	})

	t.Run("1,000 rules and 100 tolerations stay within the cost limits", func(t *testing.T) {
		var text string
		for i := range 1200 - 1 {
			text += fmt.Sprintf("- {name: r%d, nodeNames: none, taints: 'team=t%[1]d:NoExecute', toleratedBy: {namespaces: 'ns%[1]d', namespaceSelector: 'tier,team=t%[1]d'}}\n", i)
		}
		h.use(text)
		var padding []corev1.Toleration
		for i := range 149 {
			padding = append(padding, corev1.Toleration{Key: "team", Value: fmt.Sprint("other", i)})
		}
		last := corev1.Toleration{Key: "team", Value: "t1198"}
		require.Empty(t, h.refusal("shop", padding...))
		require.Contains(t, h.refusal("shop", append(padding[:99:99], last)...), "team=t1198:NoExecute")
		require.NotEmpty(t, h.refusal("shop", append(padding, last)...))
		require.Contains(t, h.refusal("shop", slices.Concat(padding, padding)...), "more than 150")
		unrelated := slices.Repeat([]corev1.Toleration{{Key: "x"}}, 9800)
		require.Contains(t, h.refusal("shop", append(unrelated, last)...), "team=t1198")
		require.Contains(t, h.refusal("shop", slices.Concat(unrelated, padding, []corev1.Toleration{last})...), "team=t1198")
		// On a busy machine the webhook can run out of time to read so large a policy, and then lets it through.
		tooMany := rendered(h.H, "rules:\n"+text+"- {name: more, nodeNames: none, taints: 'a:NoSchedule, b:NoSchedule', toleratedBy: {namespaces: a}}", "")
		h.AwaitText("limit of 1200", func() string {
			_, err := h.Cluster.Kubectl("", "-n", names.Namespace, "replace", "--dry-run=server", "-f", tooMany)
			return fmt.Sprint(err)
		})
	})

	t.Run("a pod that is too costly to judge is refused", func(t *testing.T) {
		// Each pattern costs its length times that of the namespace's and the service account's names.
		h.use(fmt.Sprintf("- {name: r, nodeNames: none, taints: [%s], toleratedBy: {serviceAccounts: [%s]}}",
			repeated(14, "costly%d:NoSchedule", ","), strings.Repeat("a/"+strings.Repeat(".", 250)+",", 75)))
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: harness.PodSpec("")}
		pod.Spec.ServiceAccountName = strings.Repeat("a", 253)
		for i := range 14 {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: fmt.Sprint("costly", i)})
		}
		h.Kubectl("create", "namespace", strings.Repeat("a", 63))
		_, err := h.Client.CoreV1().Pods(strings.Repeat("a", 63)).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		require.ErrorContains(t, err, "running out of cost budget")
	})

	t.Run("a service account may, and a template is warned of what admission adds", func(t *testing.T) {
		h.Apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, handler: kata, scheduling: {tolerations: [{key: example.com/gpu, operator: Exists}]}}`)
		h.use("- {name: r, nodeNames: none, taints: 'example.com/gpu:NoSchedule', toleratedBy: {serviceAccounts: [shop/node.exporter]}}")
		dryRun, tolerant := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}, corev1.Toleration{Key: "example.com/gpu"}
		for account, refused := range map[string]bool{"node.exporter": false, "node-exporter": true, "": true} {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "till-"}, Spec: harness.PodSpec("", tolerant)}
			pod.Spec.ServiceAccountName = account
			_, err := h.As("accounts").CoreV1().Pods("shop").Create(t.Context(), pod, dryRun)
			require.Equal(t, refused, err != nil, "%s: %v", account, err)
		}
		says(h.H, "pod shop/till-", "audit", h.Path("apiserver-audit.log"), "--user=accounts")

		warnings := func(change func(*corev1.PodSpec)) string {
			dev, template := h.As("dev"), corev1.PodTemplateSpec{Spec: harness.PodSpec("")}
			template.Spec.RestartPolicy = corev1.RestartPolicyNever
			change(&template.Spec)
			_, err := dev.BatchV1().Jobs("shop").Create(t.Context(), &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "j"}, Spec: batchv1.JobSpec{Template: template}}, dryRun)
			h.Must(err)
			return dev.Warnings()
		}
		h.AwaitText("may not tolerate example.com/gpu", func() string { return warnings(func(s *corev1.PodSpec) { s.RuntimeClassName = new("kata") }) })
		require.Contains(t, warnings(func(s *corev1.PodSpec) {
			s.Containers[0].Resources.Limits = corev1.ResourceList{"example.com/gpu": resource.MustParse("1")}
		}), "may not tolerate example.com/gpu")
		require.Empty(t, warnings(func(*corev1.PodSpec) {}))
		require.Empty(t, warnings(func(s *corev1.PodSpec) { s.RuntimeClassName, s.ServiceAccountName = new("kata"), "node.exporter" }))
	})

	pci := corev1.Toleration{Key: "pci", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(5))}
	create := func(actor *harness.Actor, pod *corev1.Pod) (*corev1.Pod, error) {
		return actor.CoreV1().Pods("shop").Create(t.Context(), pod, metav1.CreateOptions{})
	}
	old, err := create(h.As("dev"), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Spec: harness.PodSpec("", pci)})
	h.Must(err)
	h.use(`- {name: 'it''s "pci" \ ü', nodeNames: none, taints: 'pci:NoExecute', toleratedBy: {namespaces: 'pci-*'}}
- {name: trial, nodeNames: none, taints: 'trial:NoSchedule', toleratedBy: {namespaces: [], mode: Warn}}`)
	says(h.H, "enforced\n", "status")
	h.Must(h.Helm())
	h.StopServing()

	t.Run("it holds through an upgrade and an outage, and says who may", func(t *testing.T) {
		_, err := create(h.As("mallory"), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "new"}, Spec: harness.PodSpec("", pci)})
		require.ErrorContains(t, err, `in namespace shop, a pod may not tolerate pci:NoExecute: rule "it's \"pci\" \\ ü" allows only namespaces pci-*`)
		says(h.H, `pod shop/new: tolerate taint pci:NoExecute (it's "pci" \ ü)`, "audit", h.Path("apiserver-audit.log"), "--user=mallory", "--taint=pci")
		require.Empty(t, h.refusal("pci-eu", pci)+h.refusal("kube-system", everything)+h.refusal(names.Namespace, everything))
	})
	t.Run("only new tolerations are judged", func(t *testing.T) {
		old.Spec.Tolerations[0].TolerationSeconds = new(int64(9))
		old, err = h.Client.CoreV1().Pods("shop").Update(t.Context(), old, metav1.UpdateOptions{})
		require.NoError(t, err)
		old.Spec.Tolerations = append(old.Spec.Tolerations, everything)
		_, err = h.Client.CoreV1().Pods("shop").Update(t.Context(), old, metav1.UpdateOptions{})
		require.ErrorContains(t, err, "may not tolerate")
	})
	t.Run("only a kubelet's mirror pod is exempt", func(t *testing.T) {
		mirror := &corev1.Pod{Spec: harness.PodSpec("n", everything), ObjectMeta: metav1.ObjectMeta{
			Name: "static", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "x"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "n", UID: h.Register("n", "").UID, Controller: new(true)}},
		}}
		_, err := create(h.As("dev"), mirror)
		require.ErrorContains(t, err, "may not tolerate")
		h.Await(func() error { _, err := create(h.Kubelet("n"), mirror); return err })
	})
	t.Run("a template and a pod in Warn mode get a warning", func(t *testing.T) {
		dev := h.As("dev")
		_, err := create(dev, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "trial"}, Spec: harness.PodSpec("", corev1.Toleration{Key: "trial"})})
		require.NoError(t, err)
		template := corev1.PodTemplateSpec{Spec: harness.PodSpec("", pci)}
		template.Spec.RestartPolicy = corev1.RestartPolicyNever
		_, err = dev.BatchV1().CronJobs("shop").Create(t.Context(), &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}, Spec: batchv1.CronJobSpec{
			Schedule: "@daily", JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{Template: template}},
		}}, metav1.CreateOptions{})
		require.NoError(t, err)
		require.Regexp(t, `(?s)may not tolerate trial:NoSchedule.*may not tolerate pci:NoExecute`, dev.Warnings())
	})
	t.Run("the command for any outage lifts it, and leaves the rest", func(t *testing.T) {
		h.Kubectl(strings.Fields(edit.Escape)[1:]...)
		harness.Eventually(h.H, "", func() string { return h.refusal("shop", pci) })
		says(h.H, "a dry run of a pod that it forbids was admitted", "status")
		// On 1.30, -oname prints a line for an empty list of these kinds.
		installed := func() string {
			return h.Kubectl("get", "validatingadmissionpolicies,validatingadmissionpolicybindings", "-ojsonpath={.items[*].metadata.name}")
		}
		const confining = "taintkeeper-confine taintkeeper-confine-teams"
		require.Equal(t, "taintkeeper "+confining+" taintkeeper-gate taintkeeper-warnings "+confining+" taintkeeper-warnings", installed(),
			"every policy, and the bindings that refuse nothing of users")
	})
}
