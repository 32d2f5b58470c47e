package importers

import (
	"regexp"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// Walk visits every field in an object's spec, with its dotted path. The items of a list have the list's path.
func Walk(object yamldoc.Value, visit func(field yamldoc.Pair, path string)) {
	var walk func(v yamldoc.Value, path string)
	walk = func(v yamldoc.Value, path string) {
		if v.IsList() {
			for _, item := range v.List() {
				walk(item, path)
			}
		} else if v.IsMap() {
			for _, pair := range v.Pairs() {
				visit(pair, path+"."+pair.Name)
				walk(pair.Value, path+"."+pair.Name)
			}
		}
	}
	walk(object.Get("spec"), "spec")
}

var taintsField = regexp.MustCompile(`(?i)^(startup)?taints?$`)

// Stray calls found for each list of taints in an object's spec that is not at
// one of the expected dotted paths, so that none is dropped without a word.
func Stray(object yamldoc.Value, expected []string, found func(at yamldoc.Value, path string)) {
	Walk(object, func(field yamldoc.Pair, path string) {
		if taintsField.MatchString(field.Name) && field.Value.IsList() &&
			len(field.Value.List()) > 0 && !slices.Contains(expected, path) {
			found(field.Key, path)
		}
	})
}
