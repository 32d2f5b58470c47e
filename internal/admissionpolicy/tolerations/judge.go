package tolerations

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Judge says what the generated policies do, with no API server.
type Judge struct {
	byKey map[string][]policy.Restriction
	all   []policy.Restriction
	// own is taintkeeper's namespace.
	own     string
	labels  map[string]labels.Set
	classes Classes
}

// NewJudge returns a Judge that knows of no namespace's labels yet.
func NewJudge(p *policy.Policy, own string) *Judge {
	j := &Judge{
		all: p.Restrictions(), byKey: map[string][]policy.Restriction{},
		own: own, labels: map[string]labels.Set{}, classes: Classes{},
	}
	for _, r := range j.all {
		j.byKey[r.Taint.Key] = append(j.byKey[r.Taint.Key], r)
	}
	j.byKey[""] = j.all
	return j
}

// Idle reports whether there are no restrictions.
func (j *Judge) Idle() bool { return len(j.all) == 0 }

// AddNamespace takes a namespace's labels into account.
func (j *Judge) AddNamespace(namespace *corev1.Namespace) error {
	j.labels[namespace.Name] = namespace.Labels
	return nil
}

// AddClass takes a RuntimeClass into account.
func (j *Judge) AddClass(class *nodev1.RuntimeClass) error { return j.classes.add(class) }

// Read takes in a cluster's namespaces and RuntimeClasses.
func (j *Judge) Read(ctx context.Context, cluster kube.Cluster) error {
	err := kube.Each(ctx, cluster.NodeV1().RuntimeClasses(), metav1.ListOptions{}, j.AddClass)
	if j.Idle() {
		return err
	}
	return errors.Join(err, kube.Each(ctx, cluster.CoreV1().Namespaces(), metav1.ListOptions{}, j.AddNamespace))
}

// Broken returns a restriction that the tolerations break for a service
// account, an enforced one if there is one, or nil.
func (j *Judge) Broken(namespace, account string, tolerations ...corev1.Toleration) (broken *policy.Restriction) {
	if namespace == j.own || namespace == metav1.NamespaceSystem {
		return nil
	}
	for _, t := range tolerations {
		for _, r := range j.byKey[t.Key] {
			if !r.ToleratedBy(t) || r.Include(namespace, account,
				labels.Merge(j.labels[namespace], labels.Set{corev1.LabelMetadataName: namespace})) {
				continue
			}
			broken = &r
			if !r.Warn {
				return broken
			}
		}
	}
	return broken
}

// Refusal says why a pod would be refused or warned of, or returns "".
// For a template it counts what admission adds too.
func (j *Judge) Refusal(namespace string, spec *corev1.PodSpec, isTemplate bool) (found string) {
	type part struct {
		from        string
		tolerations []corev1.Toleration
	}
	parts := []part{{"", spec.Tolerations}}
	if class := ptr.Deref(spec.RuntimeClassName, ""); isTemplate {
		parts = append(parts, part{
			fmt.Sprintf(" (RuntimeClass %q adds the toleration)", class), j.classes[class].Tolerations,
		},
			part{
				" (the ExtendedResourceToleration plugin adds the toleration, where it is on)",
				forExtendedResources(spec),
			})
	}
	for _, p := range parts {
		switch broken := j.Broken(namespace, spec.ServiceAccountName, p.tolerations...); {
		case broken == nil:
		case broken.Warn:
			found = "Warn mode: " + Refusal(*broken) + p.from
		default:
			return Refusal(*broken) + p.from
		}
	}
	return found
}

// AsAdmitted returns a template with what its RuntimeClass adds.
func (j *Judge) AsAdmitted(template *corev1.PodSpec) *corev1.PodSpec {
	spec, class := *template, j.classes[ptr.Deref(template.RuntimeClassName, "")]
	spec.Tolerations = slices.Concat(spec.Tolerations, class.Tolerations)
	spec.NodeSelector = labels.Merge(spec.NodeSelector, class.NodeSelector)
	return &spec
}

// For returns the narrowest toleration of a taint.
func For(t corev1.Taint) corev1.Toleration {
	return corev1.Toleration{Key: t.Key, Operator: corev1.TolerationOpEqual, Value: t.Value, Effect: t.Effect}
}

// ProbeName is that of the pod which Probe offers.
const ProbeName = "taintkeeper-probe"

// Probe makes a dry run of a pod that must be refused, and reports whether it was.
// Its error says why it could not tell.
func (j *Judge) Probe(ctx context.Context, cluster kube.Cluster) (refused bool, err error) {
	for _, namespace := range append([]string{metav1.NamespaceDefault}, slices.Sorted(maps.Keys(j.labels))...) {
		for _, r := range j.all {
			if broken := j.Broken(namespace, "", For(r.Taint)); broken == nil || broken.Warn {
				continue
			}
			_, err := cluster.CoreV1().Pods(namespace).Create(ctx, probePod(For(r.Taint)),
				metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if _, ours := ParseRefusal(fmt.Sprint(err)); ours {
				return true, nil
			}
			return false, err
		}
	}
	return false, errors.New("no namespace is refused anything")
}

// probePod passes the restricted Pod Security level, which is checked first.
func probePod(t corev1.Toleration) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: ProbeName}, Spec: corev1.PodSpec{
		Tolerations: []corev1.Toleration{t},
		Containers: []corev1.Container{{Name: "probe", Image: "probe", SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}}},
	}}
}

var refusal = regexp.MustCompile(`ValidatingAdmissionPolicy '` + names.TolerationPolicy +
	`' with binding '[^']*' denied request:(?:.*? may not tolerate (\S+): rule (".*") allows only)?`)

// ParseRefusal reports whether the API server's message is a refusal by
// the generated policy, and returns what it names.
func ParseRefusal(message string) (changes []planner.Change, ours bool) {
	match := refusal.FindStringSubmatch(message)
	if match == nil {
		return nil, false
	}
	if rule, err := strconv.Unquote(match[2]); err == nil {
		changes = []planner.Change{{Taint: taint.Split(match[1]), Action: "tolerate", By: policy.Clause{Name: rule}}}
	}
	return changes, true
}
