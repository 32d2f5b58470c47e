package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
)

const (
	apiVersion = "taintkeeper.io/v1"
	policyKind = "TaintPolicy"

	// maxSize leaves room for a full ConfigMap, 1 MiB, saved as UTF-16.
	maxSize  = 4 << 20
	maxRules = 20_000

	defaultEvictionInterval = 10 * time.Second
)

var documentFields = []string{
	"apiVersion", "kind", "mode", "allow", "evictionInterval", "paused", "classes", "rules", "guards", "authoritative",
}

// Files returns the entries of a ConfigMap that hold policy documents: those
// whose key ends in .yaml, .yml or .json.
func Files(configMap *corev1.ConfigMap) map[string][]byte {
	// kubectl puts a file that is not UTF-8 under binaryData.
	files := map[string][]byte{}
	maps.Copy(files, configMap.BinaryData)
	for key, text := range configMap.Data {
		files[key] = []byte(text)
	}
	maps.DeleteFunc(files, func(key string, _ []byte) bool {
		return !strings.HasSuffix(key, ".yaml") && !strings.HasSuffix(key, ".yml") && !strings.HasSuffix(key, ".json")
	})
	return files
}

// Parse joins the documents of all files, in the order of the files' names. Its
// error has a line for every mistake, in the form FILE:LINE:COLUMN: MESSAGE.
func Parse(files map[string][]byte) (*Policy, error) {
	ps := &parser{
		policy:  &Policy{byName: map[string]*rule{}, evictionInterval: defaultEvictionInterval},
		defined: map[string]string{},
		classes: map[string]class{},
	}
	documents := ps.read(files)
	// Classes come first, since a rule may use one from a later document.
	for _, d := range documents {
		ps.settings(d)
	}
	for _, d := range documents {
		ps.members(d)
	}
	if len(ps.errs) == 0 && !ps.stated {
		ps.errs.Add(strings.Join(slices.Sorted(maps.Keys(files)), ", "), 0, 0, "%s", emptyMessage(files))
	}
	if err := ps.errs.Err(); err != nil {
		return nil, err
	}
	return ps.finish(), nil
}

func emptyMessage(files map[string][]byte) string {
	const remedy = `; to retire every rule, write a policy with "rules: []"`
	if len(files) == 0 {
		return "there is no policy: no key ends in .yaml, .yml or .json" + remedy
	}
	return "the policy is empty: it has no rules, guards or authoritative" + remedy
}

type parser struct {
	policy *Policy
	errs   yamldoc.Errors

	// defined maps what may stand only once to the place where it does.
	defined map[string]string
	classes map[string]class
	// stated is whether any document says what the rules are, even that there are none.
	stated bool
}

type fields = map[string]yamldoc.Value

func (ps *parser) read(files map[string][]byte) []fields {
	var documents []fields
	digest, size := sha256.New(), 0
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if size += len(files[name]); size > maxSize {
			ps.errs.Add(name, 0, 0, "the policy is larger than the limit of %d MiB", maxSize>>20)
			return nil
		}
		digest.Write(fmt.Appendf(nil, "%q %d\n", name, len(files[name])))
		digest.Write(files[name])
		for _, document := range yamldoc.Read(name, files[name], &ps.errs) {
			d := document.Fields(documentFields...)
			if document.IsMap() {
				header(document, d, "apiVersion", apiVersion)
				header(document, d, "kind", policyKind)
			}
			documents = append(documents, d)
		}
	}
	ps.policy.hash = hex.EncodeToString(digest.Sum(nil)[:8])
	return documents
}

func header(document yamldoc.Value, d fields, field, want string) {
	if !d[field].Exists() {
		document.Errorf("the document needs \"%s: %s\"", field, want)
	} else if got := d[field].Text(); got != want {
		d[field].Errorf("%s is %s; expected %q", field, yamldoc.Quote(got), want)
	}
}

// first reports whether v is the first definition of what.
func (ps *parser) first(what string, v yamldoc.Value) bool {
	if !v.Exists() {
		return false
	}
	if place, defined := ps.defined[what]; defined {
		v.Errorf("%s may stand only once, and is already at %s", what, place)
		return false
	}
	ps.defined[what] = v.Place()
	return true
}

func (ps *parser) settings(d fields) {
	if ps.first("allow", d["allow"]) {
		ps.policy.allow = readActors(d["allow"])
	}
	if ps.first("evictionInterval", d["evictionInterval"]) {
		ps.policy.evictionInterval = readDuration(d["evictionInterval"])
	}
	ps.policy.paused = d["paused"].Bool() || ps.policy.paused
	for _, pair := range d["classes"].Pairs() {
		if ps.first("class "+yamldoc.Quote(pair.Name), pair.Key) {
			ps.classes[pair.Name] = class{}.overlaid(pair.Value.Fields(classFields...))
		}
	}
}

func (ps *parser) members(d fields) {
	add := func(r *rule, mode yamldoc.Value) {
		r.warn = mode.Or(d["mode"]).OneOf("Enforce", "Warn") == "Warn"
		ps.policy.rules = append(ps.policy.rules, r)
	}
	d["mode"].OneOf("Enforce", "Warn")
	for _, list := range []struct {
		field string
		known []string
		read  func(yamldoc.Value, fields) *rule
	}{{"rules", ruleFields, ps.rule}, {"guards", guardFields, ps.guard}} {
		v := d[list.field]
		// A file that was cut short ends like this, and must not retire anything.
		if v.Exists() && v.IsNull() {
			v.Errorf("%[1]s has nothing under it; write \"%[1]s: []\" if there are none", list.field)
		}
		ps.stated = ps.stated || v.Exists()
		items := v.List()
		if len(ps.policy.rules)+len(items) > maxRules {
			v.Errorf("the policy has more than the limit of %d rules and guards", maxRules)
			continue
		}
		for _, item := range items {
			if f := item.Fields(list.known...); item.IsMap() || item.IsNull() {
				add(list.read(item, f), f["mode"])
			}
		}
	}
	if v := d["authoritative"]; ps.first("authoritative", v) {
		ps.stated = true
		f := v.Fields(authoritativeFields...)
		add(ps.authoritative(v, f), f["mode"])
	}
}

func (ps *parser) finish() *Policy {
	p := ps.policy
	kinds := []kind{kindRule, kindGuard, kindAuthoritative}
	slices.SortStableFunc(p.rules, func(a, b *rule) int { return slices.Index(kinds, a.kind) - slices.Index(kinds, b.kind) })
	for i, r := range p.rules {
		r.order = i
		p.byName[r.name] = r
		if r.when != nil {
			p.hasWhen = true
			p.reads.Add(r.when.Reads)
		}
		p.warnings = append(p.warnings, lint(r)...)
	}
	p.index = newIndex(p.rules)
	return p
}

func lint(r *rule) []string {
	var warnings []string
	if r.when != nil {
		if r.restrictsRemove {
			warnings = append(warnings, r.String()+" is protected but has a when: whoever can change what it reads can lift it")
		}
		for _, path := range r.when.Unknown {
			warnings = append(warnings, fmt.Sprintf("%s: when reads %s, which no Node has", r, path))
		}
	}
	return warnings
}
