package importers

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// The parts of a topology, by their field names.
const (
	controlPlane = "controlPlane"
	deployments  = "machineDeployments"
	machinePools = "machinePools"
)

func topologyPart(namespace, cluster, part, name string) reference {
	return reference{
		kind: part + " of " + cluster, namespace: namespace, name: cluster + "-" + cmp.Or(name, "control-plane"),
	}
}

// className names the policy class for a part of a ClusterClass.
func className(class object, part, name string) string {
	switch part {
	case controlPlane:
		name = "controlPlane"
	case machinePools:
		name = "pool/" + name
	}
	return strings.TrimPrefix(class.namespace+"/", "default/") + class.name + "/" + name
}

func (im *importer) readClass(class object) {
	add := func(name string, list yamldoc.Value) {
		if taints := im.document.ReadTaints(list); len(taints) > 0 {
			im.document.Classes[name] = Class{Taints: taints}
		}
	}
	add(className(class, controlPlane, ""), class.Get("spec", controlPlane, "taints"))
	for _, part := range []string{deployments, machinePools} {
		for _, worker := range class.Get("spec", "workers", part).List() {
			add(className(class, part, worker.Get("class").Text()), worker.Get("taints"))
		}
	}
}

func (im *importer) readTopology(cluster object) {
	topology := cluster.Get("spec", "topology")
	if !topology.Exists() {
		return
	}
	name := topology.Get("classRef", "name").Or(topology.Get("class"))
	namespace := topology.Get("classRef", "namespace").Or(topology.Get("classNamespace")).Text()
	class, found := im.objects[reference{"ClusterClass", cmp.Or(namespace, cluster.namespace), name.Text()}]
	if !found {
		name.Or(topology).Errorf("ClusterClass %s of namespace %s is not among the files",
			plaintext.Quote(name.Text()), plaintext.Quote(cmp.Or(namespace, cluster.namespace)))
		return
	}
	im.readControlPlane(cluster, class)
	for _, part := range []string{deployments, machinePools} {
		for _, worker := range topology.Get("workers", part).List() {
			im.readWorkers(cluster, class, part, worker)
		}
	}
}

// resolve gives the group the Cluster's list if there is one, even an empty one, and else its class's.
func (im *importer) resolve(g *group, own, inherited yamldoc.Value, class string) {
	if own.IsNull() {
		g.taints, g.class = im.document.ReadTaints(inherited), class
	} else {
		g.taints = im.document.ReadTaints(own)
	}
	im.groups = append(im.groups, g)
}

func (im *importer) readControlPlane(cluster, class object) {
	definition := class.Get("spec", controlPlane)
	ref := definition.Get("templateRef").Or(definition.Get("ref"))
	templateKind := cmp.Or(ref.Get("kind").Text(), "KubeadmControlPlaneTemplate")
	if len(validation.IsDNS1035Label(strings.ToLower(templateKind))) > 0 {
		ref.Errorf("%s is not a kind", plaintext.Quote(templateKind))
	}
	g := &group{
		reference: topologyPart(cluster.namespace, cluster.name, controlPlane, ""),
		at:        cluster.Value, cluster: cluster.name,
		owner: owner{kind: strings.TrimSuffix(templateKind, "Template")},
	}
	own := cluster.Get("spec", "topology", controlPlane, "taints")
	if own.IsNull() && definition.Get("taints").IsNull() {
		// With neither list, what the control plane's template says stands.
		own = controlPlaneTaints(im.objects[reference{templateKind, class.namespace, ref.Get("name").Text()}].Get(
			"spec",
			"template", "spec"))
	}
	im.resolve(g, own, definition.Get("taints"), className(class, controlPlane, ""))
}

func (im *importer) readWorkers(cluster, class object, part string, worker yamldoc.Value) {
	name, wanted := nameAt(worker, "name"), worker.Get("class")
	definitions := class.Get("spec", "workers", part).List()
	var known []string
	for _, definition := range definitions {
		known = append(known, definition.Get("class").Text())
	}
	i := slices.Index(known, wanted.Text())
	if i < 0 {
		wanted.Or(worker).Errorf("ClusterClass %s has no class %s in %s; %s",
			class.name, plaintext.Quote(wanted.Text()), part, plaintext.Hint(wanted.Text(), known))
		return
	}
	naming := definitions[i].Get("naming", "template").Or(definitions[i].Get("namingStrategy", "template"))
	generated, err := generateName(naming.Text(), cluster.name, name)
	if err != nil {
		naming.Or(worker).Errorf("cannot work out the names that this gives: %v", err)
		return
	}
	g := &group{
		reference: topologyPart(cluster.namespace, cluster.name, part, name), at: worker, cluster: cluster.name,
		owner: owner{kind: "MachinePool", name: generated},
	}
	if part == deployments {
		g.owner = machineSetsOf(generated)
	}
	im.resolve(g, worker.Get("taints"), definitions[i].Get("taints"), className(class, part, wanted.Text()))
}

// generateName runs a ClusterClass's naming template, with the random part left open.
func generateName(text, cluster, topologyName string) (string, error) {
	name := cluster + "-" + topologyName + "-" + random
	if text != "" {
		parsed, err := template.New("naming").Option("missingkey=error").Parse(text)
		if err != nil {
			return "", err
		}
		var out strings.Builder
		part := map[string]string{"topologyName": topologyName}
		data := map[string]any{
			"cluster":           map[string]string{"name": cluster},
			"machineDeployment": part, "machinePool": part, "random": random,
		}
		if err := parsed.Execute(&out, data); err != nil {
			return "", err
		}
		name = out.String()
	}
	if len(name) > maxName {
		name = withSuffix(name)
	}
	if len(validation.IsDNS1123Subdomain(strings.ReplaceAll(name, "?", "x"))) > 0 {
		return "", errors.New(plaintext.Quote(name) + " is not a name")
	}
	return name, nil
}
