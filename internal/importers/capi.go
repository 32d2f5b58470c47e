package importers

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

const clusterNameKey = "cluster.x-k8s.io/cluster-name"

// reference identifies an object, or a part of a Cluster's topology.
type reference struct{ kind, namespace, name string }

type object struct {
	yamldoc.Value
	reference
}

// group is the nodes that one object, or one part of a topology, gives taints to.
type group struct {
	reference
	at      yamldoc.Value
	cluster string
	// parent is the object that hands its taints down to this one.
	parent reference

	taints Taints
	// class names the policy class that holds the taints, if they are a ClusterClass's.
	class string
	// Either selection is set, or the nodes are told by their owner.
	selection Selection
	owner     owner
}

// isControlPlane is false for a Machine that is told by its node's name
// or provider ID, which are there at registration.
func (g *group) isControlPlane() bool {
	if g.kind == "Machine" {
		return g.at.Get("metadata", "labels", "cluster.x-k8s.io/control-plane").Exists() &&
			strings.Contains(g.selection.When, annotation("machine"))
	}
	return g.owner.kind != "MachineSet" && g.owner.kind != "MachinePool"
}

type importer struct {
	objects  map[reference]object
	groups   []*group
	document *Document
}

// ClusterAPI translates the objects of one cluster, or of all if cluster is empty.
// With an error it still returns the warnings.
func ClusterAPI(files []userfiles.File, cluster string) (*Document, error) {
	var errs yamldoc.Errors
	im := &importer{objects: map[reference]object{}, document: &Document{Classes: map[string]Class{}}}
	var ordered []object
	var concerned []yamldoc.Value
	for _, file := range files {
		for _, v := range userfiles.Objects(file, &errs) {
			if o, ok := im.register(v); ok {
				o.checkPlaces()
				ordered = append(ordered, o)
			} else {
				concerned = append(concerned, v)
			}
		}
	}
	if cluster != "" && !slices.ContainsFunc(ordered, func(o object) bool { return o.cluster() == cluster }) {
		errs.Add(files[0].Name, 0, 0, "found no Cluster API object of a cluster named %s", plaintext.Quote(cluster))
	}
	for _, o := range ordered {
		if cluster == "" || o.kind == "ClusterClass" || cmp.Or(o.cluster(), cluster) == cluster {
			im.read(o)
			concerned = append(concerned, o.Value)
		}
	}
	for _, v := range concerned {
		im.document.warnOfUnread(v)
	}
	if len(errs) == 0 && len(im.groups)+len(im.document.Classes) == 0 {
		errs.Add(files[0].Name, 0, 0, "found no Cluster API object that describes nodes of the cluster")
	}
	im.writeRules()
	return im.document, errs.Err()
}

// taintsAt lists, for each kind that is read, where it has taints.
var taintsAt = map[string][]string{
	"Machine":             {"spec.taints"},
	"MachineSet":          {"spec.template.spec.taints"},
	"MachineDeployment":   {"spec.template.spec.taints"},
	"MachinePool":         {"spec.template.spec.taints"},
	"KubeadmControlPlane": {"spec.machineTemplate.spec.taints", "spec.machineTemplate.taints"},
	"KubeadmControlPlaneTemplate": {
		"spec.template.spec.machineTemplate.spec.taints", "spec.template.spec.machineTemplate.taints",
	},
	"ClusterClass": {
		"spec.controlPlane.taints", "spec.workers.machineDeployments.taints", "spec.workers.machinePools.taints",
	},
	"Cluster": {
		"spec.topology.controlPlane.taints", "spec.topology.workers.machineDeployments.taints",
		"spec.topology.workers.machinePools.taints",
	},
}

// checkPlaces reports taints that stand where the object's kind has none.
// Those of kubeadm or of a class's variables are somebody else's to set.
func (o object) checkPlaces() {
	expected := taintsAt[o.kind]
	misplaced(o.Value, expected, func(at yamldoc.Value, path string) {
		if expected != nil && !setByOthers.MatchString(path) {
			at.Errorf("a %s has no %s; its taints are at %s", o.kind, path, strings.Join(expected, " or "))
		}
	})
}

var setByOthers = regexp.MustCompile(`\.(nodeRegistration|variables|patches)\.`)

func (im *importer) register(v yamldoc.Value) (object, bool) {
	apiGroup, _, _ := strings.Cut(v.Get("apiVersion").Text(), "/")
	if apiGroup != "cluster.x-k8s.io" && apiGroup != "controlplane.cluster.x-k8s.io" {
		return object{}, false
	}
	o := object{v, reference{
		kind:      v.Get("kind").Text(),
		namespace: cmp.Or(v.Get("metadata", "namespace").Text(), metav1.NamespaceDefault),
		name:      nameAt(v, "metadata", "name"),
	}}
	if first, repeated := im.objects[o.reference]; repeated {
		v.Errorf("%s %s is already at %s", o.kind, plaintext.Quote(o.name), first.FileAndLine())
		return object{}, false
	}
	im.objects[o.reference] = o
	return o, true
}

// nameAt reads a name that goes into a rule. This is where an unfilled ${VARIABLE} is caught.
func nameAt(v yamldoc.Value, path ...string) string {
	name := v.Get(path...)
	if len(validation.IsDNS1123Subdomain(name.Text())) > 0 {
		name.Or(v).Errorf("%s is %s, which is not a name; fill in any template first",
			strings.Join(path, "."), plaintext.Quote(name.Text()))
	}
	return name.Text()
}

func (o object) cluster() string {
	switch {
	case o.kind == "Cluster":
		return o.name
	case o.Get("spec", "clusterName").Exists():
		return nameAt(o.Value, "spec", "clusterName")
	case o.Get("metadata", "labels", clusterNameKey).Exists():
		return nameAt(o.Value, "metadata", "labels", clusterNameKey)
	default:
		return ""
	}
}

func (im *importer) read(o object) {
	g := &group{
		reference: o.reference, at: o.Value, cluster: o.cluster(),
		parent: o.parent(), owner: owner{kind: o.kind, name: o.name},
	}
	taints := o.Get("spec", "template", "spec", "taints")
	switch o.kind {
	case "ClusterClass":
		im.readClass(o)
		return
	case "Cluster":
		im.readTopology(o)
		return
	case "Machine":
		taints, g.selection, g.owner = o.Get("spec", "taints"), selectMachine(o), owner{}
	case "MachineDeployment":
		g.owner = machineSetsOf(o.name)
	case "KubeadmControlPlane":
		taints = controlPlaneTaints(o.Get("spec"))
	case "MachineSet", "MachinePool":
	default:
		return
	}
	g.taints = im.document.ReadTaints(taints)
	im.groups = append(im.groups, g)
}

// controlPlaneTaints looks where v1beta2 has them, and then where v1beta1 does.
func controlPlaneTaints(spec yamldoc.Value) yamldoc.Value {
	return spec.Get("machineTemplate", "spec", "taints").Or(spec.Get("machineTemplate", "taints"))
}

func (o object) parent() reference {
	labels := o.Get("metadata", "labels")
	if labels.Get("topology.cluster.x-k8s.io/owned").Exists() {
		switch o.kind {
		case "KubeadmControlPlane":
			return topologyPart(o.namespace, o.cluster(), controlPlane, "")
		case "MachineDeployment":
			return topologyPart(o.namespace, o.cluster(), deployments,
				labels.Get("topology.cluster.x-k8s.io/deployment-name").Text())
		case "MachinePool":
			return topologyPart(o.namespace, o.cluster(), machinePools,
				labels.Get("topology.cluster.x-k8s.io/pool-name").Text())
		}
	}
	for _, owner := range o.Get("metadata", "ownerReferences").List() {
		if kind := owner.Get("kind").Text(); kind != "Cluster" {
			return reference{kind, o.namespace, owner.Get("name").Text()}
		}
	}
	return reference{}
}

func selectMachine(o object) Selection {
	if o.Get("status", "nodeRef", "name").Exists() {
		return Selection{NodeNames: []string{nameAt(o.Value, "status", "nodeRef", "name")}}
	}
	if id := o.Get("spec", "providerID").Text(); id != "" {
		return Selection{AllNodes: true, When: fmt.Sprintf("node.spec.providerID == %q", id)}
	}
	return selectBy(o.cluster(), annotation("machine")+" == '"+o.name+"'")
}

func (im *importer) writeRules() {
	byReference := map[reference]*group{}
	for _, g := range im.groups {
		byReference[g.reference] = g
	}
	// A live cluster's dump has a Machine for every node, each repeating what its owner says.
	var distinct []*group
	for _, g := range im.groups {
		if parent := byReference[g.parent]; parent == nil || parent == g || parent.taints.Key() != g.taints.Key() {
			distinct = append(distinct, g)
		}
	}
	for _, g := range distinct {
		if len(g.taints) == 0 {
			continue
		}
		r := Rule{Name: g.name, Selection: g.selection, ClassName: g.class}
		if g.owner.kind != "" {
			r.Selection = g.selectByOwner(distinct)
		}
		if g.class == "" {
			r.Taints = g.taints
		}
		if g.isControlPlane() && slices.ContainsFunc(g.taints, func(t policy.DeclaredTaint) bool { return t.Once }) {
			im.document.Warnf("%s: a control plane node is running before Cluster API annotates it, "+
				"so rule %q never gives its OnInitialization taints; "+
				"leave them to Cluster API, or use a source with providerIDFrom", g.at.FileAndLine(), g.name)
		}
		im.document.Add(r)
	}
}
