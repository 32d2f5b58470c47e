package admissionpolicy

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/celvariables"
	"github.com/taintkeeper/taintkeeper/policy"
)

// A row is filed under something that each of its nodes must have, so that a thousand rules cost
// a node little more than ten. The keys are LABEL=VALUE, @NAME, and ^ with the start of a name.
const (
	byName, byStart = "@", "^"
	everyNode       = byStart
)

// entry is a row under one key. Its text is TEST&TEST#ITEMS; and a test is KIND LABEL OPERAND.
type entry struct{ key, text string }

func entryOf(key string, tests policy.Selection, items string) entry {
	return entry{key, testsOf(tests) + "#" + items + ";"}
}

// size counts the key twice, since a label's name is also listed beside the map.
func (e entry) size() int { return 2*len(e.key) + len(e.text) + strings.Count(e.text, `\`) + 8 }

// filer counts how many rules and guards share each requirement.
type filer map[string]int

func newFiler(p *policy.Policy) filer {
	f := filer{}
	for _, h := range p.Headers() {
		for _, requirement := range h.Selector {
			f[requirement.String()]++
		}
	}
	return f
}

// entriesOf files a selection under its names or, with none, under the values of its rarest requirement.
func (f filer) entriesOf(s *policy.Selection, items string) (entries []entry, size int) {
	rest := policy.Selection{Selector: s.Selector, Within: s.Within}
	add := func(e entry) {
		if size <= tableText { // Past that the row cannot fit, and its entries would only take memory.
			entries = append(entries, e)
		}
		size += e.size()
	}
	switch rarest := f.rarest(s.Selector); {
	case s.Names != nil:
		exact := entryOf("", rest, items).text
		for _, pattern := range sets.List(sets.New(s.Names...)) {
			if wild := strings.IndexAny(pattern, "*?["); wild < 0 {
				add(entry{byName + pattern, exact})
			} else if size <= tableText {
				rest.Names = []string{pattern}
				add(entryOf(byStart+pattern[:wild], rest, items))
			}
		}
	case rarest >= 0:
		rest.Selector = slices.Delete(slices.Clone(s.Selector), rarest, rarest+1)
		text := entryOf("", rest, items).text
		for _, value := range s.Selector[rarest].Values().List() {
			add(entry{s.Selector[rarest].Key() + "=" + value, text})
		}
	default:
		add(entryOf(everyNode, rest, items))
	}
	return entries, size
}

// rarest returns the place of a requirement that lists the values that a label must have, or -1. A list
// that is too long to be a test is taken before any other.
func (f filer) rarest(selector labels.Requirements) int {
	best, fewest := -1, 0
	for i, requirement := range selector {
		if !slices.Contains([]selection.Operator{selection.Equals, selection.DoubleEquals, selection.In},
			requirement.Operator()) {
			continue
		}
		text := requirement.String()
		if len(text) > entryText/2 {
			return i
		}
		if best < 0 || f[text] < fewest {
			best, fewest = i, f[text]
		}
	}
	return best
}

func testsOf(s policy.Selection) string {
	var tests []string
	for _, requirement := range s.Selector {
		tests = append(tests, labelTest(requirement))
	}
	for _, patterns := range [][]string{s.Names, s.Within} {
		if patterns == nil {
			continue
		}
		expressions := make([]string, len(patterns))
		for i, pattern := range patterns {
			expressions[i] = nameExpression(pattern)
		}
		tests = append(tests, "name  ^("+strings.Join(expressions, "|")+")$")
	}
	return strings.Join(tests, "&")
}

func labelTest(r labels.Requirement) string {
	values := strings.Join(r.Values().List(), ",")
	switch r.Operator() {
	case selection.GreaterThan, selection.LessThan:
		return string(r.Operator()) + " " + r.Key() + " " + values
	case selection.Exists:
		return "has " + r.Key() + " "
	case selection.DoesNotExist:
		return "lacks " + r.Key() + " "
	case selection.NotIn, selection.NotEquals:
		return "lacks " + r.Key() + " ," + values + ","
	default:
		return "has " + r.Key() + " ," + values + ","
	}
}

const nameCharacters = "abcdefghijklmnopqrstuvwxyz0123456789.-"

// special finds the parts of a name's pattern that do not stand for themselves in a regular expression.
var special = regexp.MustCompile(`\[[^\]]*\]|[^a-z0-9-]`)

func nameExpression(pattern string) string {
	return special.ReplaceAllStringFunc(pattern, func(part string) string {
		switch part {
		case "*":
			return ".*"
		case "?":
			return "."
		}
		// The two syntaxes differ on ranges, so the members are listed.
		// No name has the underscore, which keeps the list from being empty.
		members := strings.Map(func(c rune) rune {
			if matches, _ := path.Match(part, string(c)); matches { // Parse has checked the pattern.
				return c
			}
			return -1
		}, nameCharacters)
		return "[_" + members + "]"
	})
}

const (
	// partText keeps an expression inside CEL's limits of 100,000 characters and a cost of a million.
	partText = 90_000

	// lookup takes the labels, the lengths of the starts of names, and the map.
	// It returns the items of the rows that select the node.
	lookup = `(%s.map(k, k in variables.labels, k + '=' + variables.labels[k]) +
 ['` + byName + `' + object.metadata.name] +
 [%s].map(n, n <= size(object.metadata.name), '` + byStart + `' + object.metadata.name.substring(0, n))
).map(key, {%s}[?key].orValue('')).join().split(';').map(row, row != '', row.split('#')).map(row,
 row[0] == '' || row[0].split('&').map(test, test.split(' ')).all(q,
  q[0] == 'name' ? object.metadata.name.matches(q[2]) :
  q[0] in ['has', 'lacks'] ?
 (q[1] in variables.labels && (q[2] == '' || q[2].contains(',' + variables.labels[q[1]] + ','))) == (q[0] == 'has') :
  q[1] in variables.labels && variables.labels[q[1]].matches('^[0-9]+$') &&
 double(variables.labels[q[1]]) < 9223372036854775807.0 &&
  (q[0] == 'gt' ? int(variables.labels[q[1]]) > int(q[2]) : int(variables.labels[q[1]]) < int(q[2]))),
 row[1]).join()`
)

// selecting returns CEL variables for the rows that pass a test. The last two are said, which joins
// the items of the rows that select the node, and taints, which lists the node's as [KEY:EFFECT, VALUE].
func (t *Table) selecting(wanted func(row) bool) []admissionv1.Variable {
	var entries []entry
	for _, r := range t.rows {
		if wanted(r) {
			entries = append(entries, r.entries...)
		}
	}
	variables, parts := []admissionv1.Variable{variable("labels", "object.metadata.?labels.orValue({})")}, []string{}
	for len(entries) > 0 {
		n, size := 1, entries[0].size()
		for ; n < len(entries) && size+entries[n].size() <= partText; n++ {
			size += entries[n].size()
		}
		name := fmt.Sprint("part", len(parts))
		variables, parts = append(variables, variable(name, lookupIn(entries[:n]))), append(parts,
			celvariables.Untyped("variables."+name))
		entries = entries[n:]
	}
	return append(variables, variable("said", strings.Join(parts, " + ")),
		variable("taints",
			"object.spec.?taints.orValue([]).map(t, "+
				"[string(t.key) + ':' + string(t.effect), string(t.?value.orValue(''))])"))
}

func lookupIn(entries []entry) string {
	filed, labelKeys, lengths := map[string][]string{}, sets.New[string](), sets.New[string]()
	for _, e := range entries {
		filed[e.key] = append(filed[e.key], e.text)
		if start, isStart := strings.CutPrefix(e.key, byStart); isStart {
			lengths.Insert(strconv.Itoa(len(start)))
		} else if label, _, isLabel := strings.Cut(e.key, "="); isLabel {
			labelKeys.Insert(label)
		}
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(filed)) {
		pairs = append(pairs, fmt.Sprintf("%+q:%+q", key, strings.Join(filed[key], "")))
	}
	return fmt.Sprintf(celvariables.Untyped(lookup), quoted(sets.List(labelKeys)...),
		strings.Join(sets.List(lengths), ","), strings.Join(pairs, ",\n"))
}

// crowded is CEL for annotations that may have no room for a ledger, as the planner and the lock have it.
// Adding up very many could reach CEL's cost limit, so those count without it.
func crowded(node string) string {
	return "[" + node + ".metadata.?annotations.orValue({})].exists(all,\n" +
		" size(all) > 2000 || all.map(key, size(string(key)) + size(bytes(string(all[key])))).sum() > 196608)"
}

// small is CEL for whether a node's items and taints are few enough to compare each with each.
const small = "size(variables.said) <= 16000 && size(variables.said.split('|')) <= 64 && size(variables.taints) <= 100"

// ledgerText is the longest ledger that the birth policy writes, and that the gate searches for a taint.
const ledgerText = "32000"
