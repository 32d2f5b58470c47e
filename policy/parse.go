package policy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

const (
	// APIVersion is the apiVersion of every document.
	APIVersion = "taintkeeper.io/v1"
	// DocumentKind is the kind of every document.
	DocumentKind = "TaintPolicy"

	maxRules = 20_000

	defaultEvictionInterval = 10 * time.Second
)

var documentFields = []string{
	"apiVersion", "kind", "mode", "allow", "evictionInterval", "paused",
	"confirmAbove", "classes", "rules", "guards", "authoritative", "teams",
}

// Parse joins the documents of all files, in the order of the files' names. Its
// error has a line for every mistake, in the form FILE:LINE:COLUMN: MESSAGE.
func (l Language) Parse(files map[string][]byte) (*Policy, error) {
	ps := l.newParser("")
	p, err := ps.parse(files, func(documents []fields) { ps.limitWhens(documents, maxWhens, maxWhenText) })
	if err != nil {
		return nil, err
	}
	limitRestrictions(p, &ps.errs)
	if err := ps.errs.Err(); err != nil {
		return nil, err
	}
	return p, nil
}

// ParseAccepted is Parse for a policy that has been in force. It must load again, whatever the limits are by now.
func (l Language) ParseAccepted(files map[string][]byte) (*Policy, error) {
	return l.newParser("").parse(files, func([]fields) {})
}

func (l Language) newParser(team string) *parser {
	return &parser{
		team:           team,
		behaviorFields: l.fieldNames(),
		policy:         &Policy{Language: l, EvictionInterval: defaultEvictionInterval},
		defined:        map[string]string{},
		classes:        map[string]class{},
		alike:          map[string]int{},
	}
}

// parse has limit look at the documents before any costly work is done on them.
func (ps *parser) parse(files map[string][]byte, limit func([]fields)) (*Policy, error) {
	documents := ps.read(files)
	mistakes := len(ps.errs)
	limit(documents)
	if len(ps.errs) > mistakes {
		return nil, ps.errs.Err()
	}
	// Classes come first, since a rule may use one from a later document.
	for _, d := range documents {
		ps.settings(d)
	}
	shareLimits(ps.policy.Teams)
	for _, d := range documents {
		ps.members(d)
	}
	if len(ps.errs) == 0 && !ps.stated {
		ps.errs.Add(strings.Join(slices.Sorted(maps.Keys(files)), ", "), 0, 0, "%s", emptyMessage(files))
	}
	if err := ps.errs.Err(); err != nil {
		return nil, err
	}
	p := ps.policy.withClauses(ps.rules, ps.guards)
	for i, h := range p.Headers() {
		h.Order = i
	}
	return p, nil
}

func emptyMessage(files map[string][]byte) string {
	const remedy = `; to end every rule, write a policy with "rules: []"`
	if len(files) == 0 {
		return "there is no policy: no key ends in .yaml, .yml or .json" + remedy
	}
	return "the policy is empty: it has no rules, guards or authoritative" + remedy
}

type parser struct {
	// team is empty for the main policy. grant is nil unless a team's text is to be checked against it.
	team  string
	grant *Team
	// behaviorFields names the fields of a rule that the behaviors read.
	behaviorFields []string

	policy *Policy
	rules  []*Rule
	guards []*Guard
	errs   yamldoc.Errors

	// defined maps what may stand only once to the position where it does.
	defined map[string]string
	classes map[string]class
	// alike counts the rules that have the same selection and taints.
	alike map[string]int
	// stated is whether any document says what the rules are, even that there are none.
	stated bool
}

type fields = map[string]yamldoc.Value

func (ps *parser) read(files map[string][]byte) []fields {
	var documents []fields
	size := 0
	for _, name := range slices.Sorted(maps.Keys(files)) {
		size += len(files[name])
		if size > MaxSize {
			ps.errs.Add(name, 0, 0, "the policy is larger than the limit of %d MiB", MaxSize>>20)
			return nil
		}
		for _, document := range yamldoc.Read(name, files[name], &ps.errs) {
			d := document.Fields(documentFields...)
			if document.IsMap() {
				requireText(document, d, "apiVersion", APIVersion)
				requireText(document, d, "kind", DocumentKind)
			}
			documents = append(documents, d)
		}
	}
	hash := Hash(files)
	ps.policy.Hash, ps.policy.ID, ps.policy.mainHash = hash, hash, hash
	return documents
}

func requireText(document yamldoc.Value, d fields, field, want string) {
	if !d[field].Exists() {
		document.Errorf("the document needs \"%s: %s\"", field, want)
	} else if got := d[field].Text(); got != want {
		d[field].Errorf("%s is %s; expected %q", field, plaintext.Quote(got), want)
	}
}

// first reports whether v is the first definition of what.
func (ps *parser) first(what string, v yamldoc.Value) bool {
	if !v.Exists() {
		return false
	}
	if position, defined := ps.defined[what]; defined {
		v.Errorf("%s may stand only once, and is already at %s", what, position)
		return false
	}
	ps.defined[what] = v.FileAndLine()
	return true
}

func (ps *parser) settings(d fields) {
	if ps.first("allow", d["allow"]) {
		ps.policy.Allow = readActors(d["allow"])
	}
	if ps.first("evictionInterval", d["evictionInterval"]) {
		ps.policy.EvictionInterval = ReadDuration(d["evictionInterval"])
	}
	if ps.first("confirmAbove", d["confirmAbove"]) {
		ps.policy.ConfirmAbove = ReadLimit(d, "confirmAbove", 0)
	}
	ps.policy.Paused = d["paused"].Bool() || ps.policy.Paused
	ps.policy.PausedByText = ps.policy.Paused
	for _, pair := range d["classes"].Pairs() {
		if ps.first("class "+plaintext.Quote(pair.Name), pair.Key) {
			f := pair.Value.Fields(classFields...)
			ps.classes[pair.Name] = class{}.overlaid(f)
			ps.grant.checkClass(ps.classes[pair.Name], f)
		}
	}
	ps.teams(d)
}

func (ps *parser) members(d fields) {
	d["mode"].OneOf("Enforce", "Warn")
	known := slices.Concat(ruleFields, ps.behaviorFields, classFields, selectionFields)
	for _, item := range ps.list(d, "rules") {
		if f := item.Fields(known...); item.IsMap() || item.IsNull() {
			r := ps.rule(item, f, d)
			ps.grant.checkRule(r, f)
			ps.rules = append(ps.rules, r)
		}
	}
	for _, item := range ps.list(d, "guards") {
		if f := item.Fields(guardFields...); item.IsMap() || item.IsNull() {
			g := ps.guard(item, f, d)
			ps.grant.checkGuard(g, f)
			ps.guards = append(ps.guards, g)
		}
	}
	if v := d["authoritative"]; ps.first("authoritative", v) {
		ps.stated, ps.policy.Authoritative = true, ps.authoritative(v, d)
	}
}

// list returns a document's rules, guards or teams.
func (ps *parser) list(d fields, field string) []yamldoc.Value {
	v := d[field]
	// A file that was cut short ends like this, and must not retire anything.
	if v.Exists() && v.IsNull() {
		v.Errorf("%[1]s has nothing under it; write \"%[1]s: []\" if there are none", field)
	}
	ps.stated = ps.stated || v.Exists()
	items := v.List()
	if len(ps.rules)+len(ps.guards)+len(items) > maxRules {
		v.Errorf("the policy has more than the limit of %d rules and guards", maxRules)
		return nil
	}
	return items
}
