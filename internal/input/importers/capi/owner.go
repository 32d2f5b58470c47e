package capi

import (
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/input/importers"
)

const (
	// random stands in a name for the characters that Cluster API draws by lot.
	random  = "?????"
	maxName = 63
)

// owner is what a node's owner-kind and owner-name annotations say. An empty name stands for any.
type owner struct{ kind, name string }

// withSuffix cuts a name as Cluster API does to make room for a random ending.
func withSuffix(base string) string { return base[:min(len(base), maxName-len(random))] + random }

// machineSetsOf returns the owner of a MachineDeployment's nodes: its name is not on them.
func machineSetsOf(deployment string) owner {
	return owner{kind: "MachineSet", name: withSuffix(deployment + "-")}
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
	pattern := randomRun.ReplaceAllStringFunc(regexp.QuoteMeta(o.name), func(run string) string {
		return "[a-z0-9]{" + strconv.Itoa(len(run)/2) + "}"
	})
	return annotation("owner-name") + ".matches('^" + strings.ReplaceAll(pattern, `\.`, "[.]") + "$')"
}

// selectByOwner also rules out the other groups whose names fit this one's
// pattern: to a MachineDeployment gpu, a MachineSet gpu-large looks like its own.
func (g *group) selectByOwner(all []*group) importers.Selection {
	tests := []string{annotation("owner-kind") + " == '" + g.owner.kind + "'"}
	if g.owner.name == "" {
		return selectBy(g.cluster, tests...)
	}
	tests = append(tests, g.owner.nameTest())
	for _, other := range all {
		if other == g || other.parent == g.reference || other.owner.kind != g.owner.kind || other.cluster != g.cluster {
			continue
		}
		fits, _ := path.Match(strings.ReplaceAll(g.owner.name, "?", "[a-z0-9?]"), other.owner.name)
		switch {
		case other.owner.name == g.owner.name && other.taints.Key() != g.taints.Key():
			g.at.Errorf("the nodes of %s cannot be told from those of %s at %s; use a source with taintsFrom", g.name, other.name, other.at.Place())
		case other.owner.name != g.owner.name && fits:
			tests = append(tests, "!("+other.owner.nameTest()+")")
		}
	}
	return selectBy(g.cluster, tests...)
}

func selectBy(cluster string, tests ...string) importers.Selection {
	if cluster != "" {
		tests = append([]string{annotation("cluster-name") + " == '" + cluster + "'"}, tests...)
	}
	return importers.Selection{AllNodes: true, When: strings.Join(tests, " &&\n")}
}
