package policy

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

var (
	selectionFields     = []string{"nodeSelector", "nodeNames", "allNodes", "when", "source", "mode"}
	classFields         = []string{"taints", "labels", "protected", "allow"}
	ruleFields          = slices.Concat([]string{"name", "class", "existing", "releaseFor", "maxEvictingNodes"}, classFields, selectionFields)
	guardFields         = slices.Concat([]string{"name", "taints", "restrict", "allow"}, selectionFields)
	authoritativeFields = slices.Concat([]string{"keep"}, selectionFields)
	actorFields         = []string{"users", "groups", "serviceAccounts"}
)

// class holds the fields that a rule can inherit.
type class struct {
	taints, labels []want
	protected      bool
	allow          actors
	hasMarks       bool
	hasAllow       bool
}

// overlaid returns the class with each field that f sets replaced whole.
func (c class) overlaid(f fields) class {
	for _, field := range []string{"taints", "labels"} {
		if v := f[field]; v.Exists() {
			c.hasMarks = true
			if v.IsNull() {
				v.Errorf("%s has nothing under it; list them, or delete the field", field)
			}
		}
	}
	if v := f["taints"]; v.Exists() {
		c.taints = readTaints(v)
	}
	if v := f["labels"]; v.Exists() {
		c.labels = readLabels(v)
	}
	if v := f["protected"]; v.Exists() {
		c.protected = v.Bool()
		// A rule that turns its class's protection off has no use for the class's allow list.
		c.hasAllow = c.hasAllow && c.protected
	}
	if v := f["allow"]; v.Exists() {
		c.allow = readActors(v)
		c.hasAllow = len(c.allow.list()) > 0
	}
	return c
}

func (ps *parser) rule(at yamldoc.Value, f fields) *rule {
	r := &rule{kind: kindRule, name: ps.name(at, f["name"]), selection: readSelection(f)}
	requireSelection(r, at, f)

	base, known := ps.classes[f["class"].Text()]
	lost := f["class"].Exists() && !known
	if lost {
		name := f["class"].Text()
		f["class"].Errorf("unknown class %s; %s", yamldoc.Quote(name), yamldoc.Hint(name, slices.Sorted(maps.Keys(ps.classes))))
	}
	c := base.overlaid(f)
	r.wants = slices.Concat(c.taints, c.labels)
	r.restrictsRemove, r.allow = c.protected, c.allow
	r.existing = existing(f["existing"].OneOf(string(existingOverride), string(existingKeep), string(existingAdopt)))
	r.maxEvicting = readLimit(f["maxEvictingNodes"])
	if v := f["releaseFor"]; v.Exists() && v.Sound(func() { r.releaseFor = readDuration(v) }) && r.releaseFor == 0 {
		v.Errorf("releaseFor must be longer than 0; leave it out for a release that does not run out")
	}
	if lost {
		return r // What follows would only blame the rule for what its class was to give.
	}

	if !c.hasMarks && (r.source == nil || r.source.TaintsFrom+r.source.LabelsFrom == "") {
		at.Errorf("%s does nothing: give it taints or labels", r)
	}
	if c.hasAllow && !c.protected {
		f["allow"].Or(f["class"]).Errorf("allow has no effect, because %s is not protected; add \"protected: true\"", r)
	}
	if v := f["releaseFor"]; v.Exists() && !c.protected {
		v.Errorf("releaseFor has no effect, because %s is not protected; add \"protected: true\"", r)
	}
	return r
}

func (ps *parser) guard(at yamldoc.Value, f fields) *rule {
	r := &rule{kind: kindGuard, name: ps.name(at, f["name"]), selection: readSelection(f), allow: readActors(f["allow"])}
	if f["allNodes"].Exists() {
		requireSelection(r, at, f)
	}
	sound := at.Sound(func() {
		eachPattern(f["taints"], func(v yamldoc.Value, p taint.Pattern) {
			if taint.Reserved(p.Key) {
				v.Errorf("taint %s belongs to %s, so a policy cannot guard it", yamldoc.Quote(p.Key), taint.Owner(p.Key))
			}
			r.patterns = append(r.patterns, p)
		})
	})
	if sound && len(r.patterns) == 0 {
		at.Errorf("%s needs taints to guard", r)
	}
	r.restrictsRemove = !f["restrict"].Exists()
	for _, item := range f["restrict"].Items() {
		if item.OneOf("Remove", "Add") == "Add" {
			r.restrictsAdd = true
		} else {
			r.restrictsRemove = true
		}
	}
	if !r.restrictsAdd && !r.restrictsRemove {
		f["restrict"].Errorf("restrict is empty; list Add, Remove or both")
	}
	forbidMarksFromSource(r, f)
	return r
}

func (ps *parser) authoritative(at yamldoc.Value, f fields) *rule {
	r := &rule{kind: kindAuthoritative, name: string(kindAuthoritative), selection: readSelection(f)}
	ps.first("the name "+yamldoc.Quote(r.name), at)
	requireSelection(r, at, f)
	eachPattern(f["keep"], func(_ yamldoc.Value, p taint.Pattern) { r.patterns = append(r.patterns, p) })
	forbidMarksFromSource(r, f)
	return r
}

func forbidMarksFromSource(r *rule, f fields) {
	if r.source != nil && r.source.TaintsFrom+r.source.LabelsFrom != "" {
		f["source"].Errorf("taintsFrom and labelsFrom are for rules; %s sets nothing", r)
	}
}

func (ps *parser) name(at, v yamldoc.Value) string {
	name := strings.TrimSpace(v.Text())
	switch {
	case name == "":
		v.Or(at).Errorf("a name is required")
	case len(name) > 253 || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		v.Errorf("invalid name %s: a name is at most 253 bytes of printable text", yamldoc.Quote(name))
		return ""
	default:
		ps.first("the name "+strconv.Quote(name), v)
	}
	return name
}

// eachText visits the entries of a list, or of one text with commas.
func eachText(list yamldoc.Value, visit func(yamldoc.Value, string)) {
	for _, item := range list.Items() {
		var text string
		if !item.Sound(func() { text = strings.Trim(item.Text(), ", \t\n") }) {
			continue
		}
		for part := range strings.SplitSeq(text, ",") {
			visit(item, strings.TrimSpace(part))
		}
	}
}

func eachPattern(list yamldoc.Value, visit func(yamldoc.Value, taint.Pattern)) {
	eachText(list, func(v yamldoc.Value, text string) {
		if p, err := taint.ParsePattern(text); err != nil {
			v.Errorf("%v", err)
		} else {
			visit(v, p)
		}
	})
}

// readLabels reads a map of labels. An invalid entry is reported and left out.
func readLabels(v yamldoc.Value) []want {
	var wants []want
	for _, pair := range v.Pairs() {
		if strings.HasPrefix(pair.Name, names.Prefix) {
			pair.Key.Errorf("label %s belongs to taintkeeper itself", yamldoc.Quote(pair.Name))
		} else if value, ok := readLabel(pair); ok {
			wants = append(wants, want{mark: mark{Key: pair.Name}, value: value})
		}
	}
	return wants
}

func readLabel(pair yamldoc.Pair) (value string, ok bool) {
	ok = pair.Key.Sound(func() {
		if err := taint.CheckKey(pair.Name); err != nil {
			pair.Key.Errorf("%v", err)
		}
		value = pair.Value.Text()
		if err := taint.CheckValue(value); err != nil {
			pair.Value.Errorf("%v", err)
		}
	})
	return value, ok
}

func readActors(v yamldoc.Value) actors {
	f := v.Fields(actorFields...)
	// Commas do not split these: a certificate's or a directory's name may hold one.
	read := func(field string) (all []string) {
		for _, item := range f[field].Items() {
			name := strings.TrimSpace(item.Text())
			if name == "" || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
				item.Errorf("invalid entry %s in %s: expected a name in printable text", yamldoc.Quote(name), field)
			}
			all = append(all, name)
		}
		return all
	}
	a := actors{users: read("users"), groups: read("groups")}
	eachText(f["serviceAccounts"], func(item yamldoc.Value, text string) {
		account := strings.Replace(strings.TrimPrefix(text, serviceAccountPrefix), "/", ":", 1)
		namespace, name, _ := strings.Cut(account, ":")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
			item.Errorf("invalid service account %s; write NAMESPACE/NAME", yamldoc.Quote(text))
		}
		a.serviceAccounts = append(a.serviceAccounts, account)
	})
	return a
}

func readDuration(v yamldoc.Value) time.Duration {
	text := strings.TrimSpace(v.Text())
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		v.Errorf("invalid duration %s; write a number and a unit, such as 30s, 15m or 48h", yamldoc.Quote(text))
	}
	return duration
}

func readLimit(v yamldoc.Value) intstr.IntOrString {
	if !v.Exists() {
		return intstr.FromString("10%")
	}
	digits, percent := strings.CutSuffix(strings.TrimSpace(v.Text()), "%")
	n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 32)
	if err != nil || n < 0 || percent && n > 100 {
		v.Errorf("invalid maxEvictingNodes %s; write a count, or a percentage from 0%% to 100%%", yamldoc.Quote(v.Text()))
	}
	if percent {
		return intstr.FromString(strconv.FormatInt(n, 10) + "%")
	}
	return intstr.FromInt32(int32(n))
}
