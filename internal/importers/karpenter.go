package importers

import (
	"slices"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Karpenter gives each NodePool that has taints a rule. With an error it still returns the warnings.
func Karpenter(files []userfiles.File) (*Document, error) {
	var errs yamldoc.Errors
	d, seen := &Document{}, map[string]string{}
	for _, file := range files {
		for _, object := range userfiles.Objects(file, &errs) {
			kind := object.Get("kind").Text()
			isOwn := strings.HasPrefix(object.Get("apiVersion").Text(), "karpenter.sh/")
			if isOwn && kind == "Provisioner" {
				object.Errorf("a Provisioner cannot be imported; convert it to a NodePool first")
			}
			if !isOwn || kind != "NodePool" {
				d.warnOfUnread(object)
				continue
			}
			name := object.Get("metadata", "name")
			if err := taint.CheckValue(name.Text()); err != nil || name.Text() == "" {
				name.Or(object).Errorf("%s is not the name of a NodePool", plaintext.Quote(name.Text()))
			} else if place, repeated := seen[name.Text()]; repeated {
				name.Errorf("NodePool %s is already at %s", name.Text(), place)
			}
			misplaced(object, []string{
				"spec.template.spec.taints", "spec.template.spec.startupTaints",
			}, func(at yamldoc.Value, path string) {
				at.Errorf("a NodePool has no %s; its taints are under spec.template.spec", path)
			})
			seen[name.Text()] = object.FileAndLine()
			if taints := taintsOf(d, object); len(taints) > 0 {
				d.Add(Rule{Name: name.Text(), Class: Class{Taints: taints},
					Selection: Selection{NodeSelector: taint.KarpenterPoolLabel + "=" + name.Text()}})
			}
			d.warnOfUnread(object)
		}
	}
	if len(seen) == 0 && len(errs) == 0 {
		errs.Add(files[0].Name, 0, 0, "found no NodePool of karpenter.sh")
	}
	return d, errs.Err()
}

func taintsOf(d *Document, pool yamldoc.Value) Taints {
	spec := pool.Get("spec", "template", "spec")
	taints, startup := d.ReadTaints(spec.Get("taints")), d.ReadTaints(spec.Get("startupTaints"))
	if len(startup) > 0 {
		d.Warnf("a node that registers without karpenter.sh/unregistered may " +
			"get its pool's label too late for an OnInitialization taint; " +
			"keep startupTaints in the pool, and have custom images register with that taint")
	}
	for _, t := range startup {
		// Something else removes a startup taint, so it must not be put back.
		t.Once = true
		if !slices.ContainsFunc(taints, func(other policy.DeclaredTaint) bool { return other.MatchTaint(&t.Taint) }) {
			taints = append(taints, t)
		}
	}
	return taints
}
