// Package policytest runs a user's test cases against a policy, with no cluster.
package policytest

import (
	"cmp"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Kind is that of a file of cases.
const Kind = "TaintPolicyTest"

type testCase struct {
	at   yamldoc.Value
	name string
	node *corev1.Node
	// objects is all that the policy's sources find.
	objects objects
	// after is how long the node has been running when it is checked, and ready what has become so meanwhile.
	after *time.Duration
	ready ready
	// taints is nil if they are not checked.
	taints []string
	edits  []edit
	pods   []podCheck
}

// edit is an attempt to add or remove one taint.
type edit struct {
	at      yamldoc.Value
	add     bool
	taint   string
	actor   authenticationv1.UserInfo
	allowed bool
}

func read(file userfiles.File, errs *yamldoc.Errors) (cases []testCase) {
	before := len(*errs)
	for _, document := range yamldoc.Read(file.Name, file.Data, errs) {
		f := document.Fields("apiVersion", "kind", "cases")
		for field, want := range map[string]string{"apiVersion": "taintkeeper.io/v1", "kind": Kind} {
			if f[field].Text() != want {
				f[field].Or(document).Errorf("a file of cases needs \"%s: %s\"", field, want)
			}
		}
		for _, item := range f["cases"].List() {
			cases = append(cases, readCase(item))
		}
	}
	if len(cases) == 0 && len(*errs) == before {
		errs.Add(file.Name, 0, 0, "the file has no cases")
	}
	return cases
}

func readCase(at yamldoc.Value) testCase {
	f := at.Fields("name", "node", "objects", "after", "ready", "taints", "remove", "add", "tolerate")
	c := testCase{at: at, name: f["name"].Text(), node: &corev1.Node{}}
	f["node"].Decode(c.node)
	if c.name == "" || c.node.Name == "" {
		at.Errorf("a case needs a name, and a node that has a metadata.name")
	}
	for _, t := range c.node.Spec.Taints {
		if parsed, err := taint.Parse(taint.Text(t)); err != nil || parsed.Effect != t.Effect {
			f["node"].Errorf("a node cannot have the taint %s", plaintext.Quote(taint.Text(t)))
		}
	}
	for _, item := range f["objects"].List() {
		object, _ := item.Data().(map[string]any)
		c.objects = append(c.objects, &unstructured.Unstructured{Object: object})
		if !item.Get("apiVersion").Exists() || !item.Get("kind").Exists() {
			item.Errorf("an object needs an apiVersion and a kind")
		}
	}
	f["ready"].Decode(&c.ready)
	if f["after"].Exists() || f["ready"].Exists() {
		after, err := times.ParseDuration(cmp.Or(f["after"].Text(), "0s"))
		c.after = &after
		if err != nil || after < 0 {
			f["after"].Errorf("invalid duration %s; write a number and a unit, such as 30s or 15m",
				plaintext.Quote(f["after"].Text()))
		}
	}
	if v := f["taints"]; !v.IsNull() {
		c.taints = []string{}
		for _, t := range policy.ReadTaints(v) {
			c.taints = append(c.taints, taint.Text(t.Taint))
		}
	} else if v.Exists() {
		v.Errorf("taints has nothing under it; write \"taints: []\" to expect none")
	}
	for _, field := range []string{"remove", "add"} {
		for _, item := range f[field].List() {
			c.edits = append(c.edits, readEdit(item, field == "add"))
		}
	}
	for _, item := range f["tolerate"].List() {
		c.pods = append(c.pods, readPodCheck(item))
	}
	if c.taints == nil && c.edits == nil && c.pods == nil {
		at.Errorf("case %s checks nothing: give it taints, remove, add or tolerate", plaintext.Quote(c.name))
	}
	return c
}

func readEdit(at yamldoc.Value, add bool) edit {
	f := at.Fields("taint", "user", "groups", "allowed")
	e := edit{at: at, add: add, taint: f["taint"].Text(), allowed: f["allowed"].Bool()}
	e.actor.Username = f["user"].Text()
	if e.taint == "" || e.actor.Username == "" || f["allowed"].IsNull() {
		at.Errorf("each check needs a taint, a user, and allowed: true or false")
	}
	f["groups"].Decode(&e.actor.Groups)
	// These are the groups that the API server adds.
	e.actor.Groups = append(e.actor.Groups, user.AllAuthenticated)
	if namespace, _, err := serviceaccount.SplitUsername(e.actor.Username); err == nil {
		e.actor.Groups = append(e.actor.Groups, serviceaccount.MakeGroupNames(namespace)...)
	}
	return e
}

// objects stands in for the cluster's source objects.
type objects []*unstructured.Unstructured

func (all objects) Naming(source policy.Source, node *corev1.Node) (found []policy.SourceObject, err error) {
	selector, err := labels.Parse(source.Selector)
	if err != nil {
		return nil, err
	}
	for _, o := range all {
		watched := o.GetAPIVersion() == source.APIVersion && o.GetKind() == source.Kind &&
			cmp.Or(source.Namespace, o.GetNamespace()) == o.GetNamespace() &&
			selector.Matches(labels.Set(o.GetLabels()))
		if object := source.Read(o); watched && object.Target != "" && object.Target == source.Target(node) {
			found = append(found, object)
		}
	}
	slices.SortFunc(found, func(a, b policy.SourceObject) int { return strings.Compare(a.Name, b.Name) })
	return found, nil
}

// ready names the DaemonSets and CSI drivers that are. Every DaemonSet has a pod on the node.
type ready []string

func (r ready) DaemonSet(name string, _ *corev1.Node) (policy.Daemon, error) {
	d := policy.Daemon{Template: &corev1.PodSpec{}, HasPod: true}
	if slices.Contains(r, name) {
		d.Ready = []string{name}
	}
	return d, nil
}

func (r ready) CSIDrivers(*corev1.Node) ([]string, error) { return r, nil }
func (ready) MayDrain() error                             { return nil }
