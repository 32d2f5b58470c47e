package importers

import (
	"path"
	"regexp"
	"strconv"
	"strings"
)

const (
	// random stands in a name for the characters that Cluster API draws by lot.
	random  = "?????"
	maxName = 63
)

// owner is what a node's owner-kind and owner-name annotations say. An empty name stands for any.
type owner struct {
	kind, name string
	// deployment is set for the MachineSets of a MachineDeployment. It is that one's name.
	deployment string
}

// olderSuffix ended the name of a MachineSet made before 2023: a hash of up to 10 characters, and later
// a random part after it. Kubernetes writes both with no vowels, so "large" in gpu-large is neither.
const olderSuffix = `[^-aeiou]{6,16}|[^-aeiou013]{6,10}-[^-aeiou]{5}`

// withSuffix cuts a name as Cluster API does to make room for a random ending.
func withSuffix(base string) string { return base[:min(len(base), maxName-len(random))] + random }

// machineSetsOf returns the owner of a MachineDeployment's nodes: its name is not on them.
func machineSetsOf(deployment string) owner {
	return owner{kind: "MachineSet", name: withSuffix(deployment + "-"), deployment: deployment}
}

// annotation reads one that a node gets only some time after it has registered.
func annotation(name string) string {
	return "node.metadata.annotations[?'cluster.x-k8s.io/" + name + "'].orValue('')"
}

var randomRun = regexp.MustCompile(`(\\\?)+`)

func (o owner) nameTest() string {
	if !strings.Contains(o.name, "?") {
		return annotation("owner-name") + " == '" + o.name + "'"
	}
	return annotation("owner-name") + ".matches('" + o.pattern() + "')"
}

// pattern is a regular expression for the name.
func (o owner) pattern() string {
	pattern := func(name string) string {
		return randomRun.ReplaceAllStringFunc(strings.ReplaceAll(regexp.QuoteMeta(name), `\.`,
			"[.]"), func(run string) string {
			return "[a-z0-9]{" + strconv.Itoa(len(run)/2) + "}"
		})
	}
	switch base := o.deployment + "-"; {
	case o.deployment == "":
		return "^" + pattern(o.name) + "$"
	case o.name == base+random:
		return "^" + pattern(base) + "(" + pattern(random) + "|" + olderSuffix + ")$"
	default:
		return "^(" + pattern(o.name) + "|" + pattern(base) + "(" + olderSuffix + "))$"
	}
}

// takesIn reports whether a name of the other owner can fit this one's pattern.
func (o owner) takesIn(other owner) bool {
	fits, _ := path.Match(strings.ReplaceAll(o.name, "?", "[a-z0-9?]"), other.name)
	return fits || regexp.MustCompile(o.pattern()).MatchString(strings.ReplaceAll(other.name, "?", "x"))
}

// selectByOwner also rules out the other groups whose names fit this one's
// pattern: to a MachineDeployment gpu, a MachineSet gpu-large looks like its own.
func (g *group) selectByOwner(all []*group) Selection {
	tests := []string{annotation("owner-kind") + " == '" + g.owner.kind + "'"}
	if g.owner.name == "" {
		return selectBy(g.cluster, tests...)
	}
	tests = append(tests, g.owner.nameTest())
	for _, other := range all {
		if other == g || other.parent == g.reference || other.owner.kind != g.owner.kind || other.cluster != g.cluster {
			continue
		}
		switch {
		case other.owner.name == g.owner.name && other.taints.Key() != g.taints.Key():
			g.at.Errorf("the nodes of %s cannot be told from those of %s at %s; use a source with taintsFrom",
				g.name, other.name, other.at.FileAndLine())
		case other.owner.name != g.owner.name && g.owner.takesIn(other.owner):
			tests = append(tests, "!("+other.owner.nameTest()+")")
		}
	}
	return selectBy(g.cluster, tests...)
}

func selectBy(cluster string, tests ...string) Selection {
	if cluster != "" {
		tests = append([]string{annotation("cluster-name") + " == '" + cluster + "'"}, tests...)
	}
	return Selection{AllNodes: true, When: strings.Join(tests, " &&\n")}
}
