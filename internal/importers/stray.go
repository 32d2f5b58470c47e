package importers

import (
	"regexp"
	"slices"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// This file finds the taints in manifests that an import has not read, so that none is dropped without a word.

// walk visits every value in an object but for its metadata and status, with its dotted path.
// The items of a list have the list's path. at is the value's key, if it has one.
func walk(object yamldoc.Value, visit func(at, v yamldoc.Value, path string)) {
	var down func(v yamldoc.Value, prefix string)
	down = func(v yamldoc.Value, prefix string) {
		if v.IsList() {
			for _, item := range v.List() {
				if item.IsScalar() {
					visit(item, item, prefix)
				}
				down(item, prefix)
			}
		} else if v.IsMap() {
			for _, pair := range v.Pairs() {
				if path := prefix + pair.Name; !describesOnly.MatchString(path) {
					visit(pair.Key, pair.Value, path)
					down(pair.Value, path+".")
				}
			}
		}
	}
	down(object, "")
}

var (
	describesOnly = regexp.MustCompile(`^(metadata|status)$|\.openAPIV3Schema$`)
	// taintsField matches nodeTaints, node-taint, registerWithTaints and the like.
	taintsField = regexp.MustCompile(`(?i)taints?$`)
	// taintsFlag matches, in a text, the settings of the kubelet, k3s, RKE2, k0s, Talos and Bottlerocket.
	taintsFlag = regexp.MustCompile(`(?i)\b(register-?with-?taints|node-?taints?)\b|--taints\b`)
	// ownField matches the fields for taints in the kinds that are imported.
	ownField = regexp.MustCompile(`(?i)^spec\.(.*\.)?(startup)?taints?$`)
)

// MentionsTaints reports whether a setting's name, or a flag in its text, says that it gives taints.
func MentionsTaints(name, text string) bool {
	return taintsField.MatchString(name) || taintsFlag.MatchString(text)
}

func holdsTaints(v yamldoc.Value, path string) bool {
	switch {
	case !taintsField.MatchString(path):
		return false
	case v.IsList():
		return len(v.List()) > 0
	case v.IsMap():
		return len(v.Pairs()) > 0
	default:
		return v.Tag() == "!!str" && v.Text() != ""
	}
}

// misplaced calls found for each list of taints in an object's spec that is not at one of the expected paths.
func misplaced(object yamldoc.Value, expected []string, found func(at yamldoc.Value, path string)) {
	walk(object, func(at, v yamldoc.Value, path string) {
		if ownField.MatchString(path) && v.IsList() && holdsTaints(v, path) && !slices.Contains(expected, path) {
			found(at, path)
		}
	})
}

// warnOfUnread is for when the import has read all that it takes.
func (d *Document) warnOfUnread(object yamldoc.Value) {
	walk(object, func(at, v yamldoc.Value, path string) {
		what := strings.TrimSuffix(path, ".")
		switch {
		case d.read.Has(v.Position()):
			return
		case holdsTaints(v, path):
		case v.Tag() == "!!str" && taintsFlag.MatchString(v.Text()): // A flag may be in a list, a script or a patch.
			what = taintsFlag.FindString(v.Text()) + " in " + what
		default:
			return
		}
		if kind := object.Get("kind").Text(); kind != "" {
			what += " of this " + kind
		}
		d.Warnf("%s: %s is not imported; leave those taints to whatever sets them, or add a rule for them",
			at.FileAndLine(), what)
	})
}
