package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

var (
	selectionFields     = []string{"nodeSelector", "nodeNames", "allNodes", "when", "source", "mode"}
	classFields         = []string{"taints", "labels", "protected", "allow", "toleratedBy"}
	ruleFields          = []string{"name", "description", "class", "existing", "releaseFor"}
	guardFields         = slices.Concat([]string{"name", "description", "taints", "restrict", "allow"}, selectionFields)
	authoritativeFields = slices.Concat([]string{"keep"}, selectionFields)
	actorFields         = []string{"users", "groups", "serviceAccounts"}
)

// class holds the fields that a rule can inherit.
type class struct {
	taints, labels []Want
	protected      bool
	allow          Actors
	toleratedBy    *Tolerators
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
		c.taints = readTaintWants(v)
	}
	if v := f["labels"]; v.Exists() {
		c.labels = readLabels(v)
	}
	if v := f["protected"]; v.Exists() {
		c.protected = v.Bool()
		// A rule that turns its class's protection off has no use for the class's allow list.
		c.hasAllow = c.hasAllow && c.protected
	}
	if v := f["toleratedBy"]; v.Exists() {
		c.toleratedBy = readTolerators(v)
	}
	if v := f["allow"]; v.Exists() {
		c.allow = readActors(v)
		c.hasAllow = len(c.allow.List()) > 0
	}
	return c
}

// header reads a clause's selection and its mode, for which the document gives the default.
func (ps *parser) header(c Clause, at yamldoc.Value, f, document fields) Header {
	return Header{
		Clause: c, Description: readDescription(f["description"]),
		Selection: readSelection(f, ps.team), position: f["when"].Or(at).Position(),
		Warn: f["mode"].Or(document["mode"]).OneOf("Enforce", "Warn") == "Warn", digest: at.Digest(),
	}
}

func (ps *parser) rule(at yamldoc.Value, f, document fields) *Rule {
	mistakes := len(ps.errs)
	r := &Rule{Header: ps.header(Clause{KindRule, ps.name(at, f["name"])}, at, f, document)}
	requireSelection(r.Clause, at, f)

	base, known := ps.classes[f["class"].Text()]
	lost := f["class"].Exists() && !known
	if lost {
		name := f["class"].Text()
		f["class"].Errorf("unknown class %s; %s",
			plaintext.Quote(name), plaintext.Hint(name, slices.Sorted(maps.Keys(ps.classes))))
	}
	c := base.overlaid(f)
	r.Wants = slices.Concat(c.taints, c.labels)
	r.Protected, r.Allow, r.ToleratedBy = c.protected, c.allow, c.toleratedBy
	r.Existing = Existing(f["existing"].OneOf(string(Override), string(Keep), string(Adopt)))
	r.ReleaseFor = ReadPositiveDuration(f["releaseFor"],
		"releaseFor must be longer than 0; leave it out for a release that does not run out")
	draft := &Draft{Rule: r, Fields: f, Grant: ps.grant, team: ps.team}
	for _, b := range ps.policy.Language {
		b.Read(draft)
	}
	if r.ToleratedBy != nil {
		r.Rights = append(r.Rights, Right{"toleratedBy", RightToRestrict})
	}
	if r.Timed || r.Drain != nil {
		r.Fingerprint = ps.fingerprint(r, f["when"].Text())
	}
	if lost {
		return r // What follows would only blame the rule for what its class was to give.
	}

	if !c.hasMarks && !r.Source.CarriesMarks() && r.Absent == nil {
		at.Errorf("%s does nothing: give it taints, labels or absent", r.Clause)
	}
	if c.hasAllow && !c.protected {
		f["allow"].Or(f["class"]).Errorf("allow has no effect, because %s is not protected; add \"protected: true\"",
			r.Clause)
	}
	if v := f["releaseFor"]; v.Exists() && !c.protected {
		v.Errorf("releaseFor has no effect, because %s is not protected; add \"protected: true\"", r.Clause)
	}
	if len(ps.errs) > mistakes {
		return r
	}
	for _, check := range draft.checks {
		check()
	}
	if r.ToleratedBy != nil && len(c.taints) == 0 {
		f["toleratedBy"].Or(f["class"]).Errorf("toleratedBy has no effect, because %s lists no taints of its own",
			r.Clause)
	}
	return r
}

func (ps *parser) guard(at yamldoc.Value, f, document fields) *Guard {
	g := &Guard{
		Header: ps.header(Clause{KindGuard, ps.name(at, f["name"])}, at, f, document), Allow: readActors(f["allow"]),
	}
	if f["allNodes"].Exists() {
		requireSelection(g.Clause, at, f)
	}
	sound := at.Sound(func() {
		EachPattern(f["taints"], func(v yamldoc.Value, p taint.Pattern) {
			if taint.Reserved(p.Key) {
				v.Errorf("taint %s belongs to %s, so a policy cannot guard it",
					plaintext.Quote(p.Key), taint.Owner(p.Key))
			}
			g.Patterns = append(g.Patterns, p)
		})
	})
	if sound && len(g.Patterns) == 0 {
		at.Errorf("%s needs taints to guard", g.Clause)
	}
	g.RestrictsRemove = !f["restrict"].Exists()
	for _, item := range f["restrict"].Items() {
		if item.OneOf("Remove", "Add") == "Add" {
			g.RestrictsAdd = true
		} else {
			g.RestrictsRemove = true
		}
	}
	if !g.RestrictsAdd && !g.RestrictsRemove {
		f["restrict"].Errorf("restrict is empty; list Add, Remove or both")
	}
	forbidMarksFromSource(&g.Header, f)
	return g
}

func (ps *parser) authoritative(at yamldoc.Value, document fields) *Authoritative {
	f := at.Fields(authoritativeFields...)
	a := &Authoritative{Header: ps.header(Clause{KindAuthoritative, string(KindAuthoritative)}, at, f, document)}
	requireSelection(a.Clause, at, f)
	EachPattern(f["keep"], func(_ yamldoc.Value, p taint.Pattern) { a.Keep = append(a.Keep, p) })
	forbidMarksFromSource(&a.Header, f)
	return a
}

func forbidMarksFromSource(h *Header, f fields) {
	if h.Source.CarriesMarks() {
		f["source"].Errorf("taintsFrom and labelsFrom are for rules; %s sets nothing", h.Clause)
	}
}

func (ps *parser) name(at, v yamldoc.Value) string {
	name := strings.TrimSpace(v.Text())
	switch {
	case name == "":
		v.Or(at).Errorf("a name is required")
	case len(name) > 253 || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		v.Errorf("invalid name %s: a name is at most 253 bytes of printable text", plaintext.Quote(name))
		return ""
	default:
		ps.first("the name "+strconv.Quote(name), v)
	}
	if ps.team != "" {
		return ps.team + "/" + name
	}
	if team := ps.policy.TeamOf(name); team != "" {
		v.Errorf("names that start with %q are those of team %q", team+"/", team)
	}
	return name
}

// fingerprint returns a Fingerprint that no earlier rule has.
//
// Ledgers store it, so the text that is hashed must never change: every wait in every cluster would
// begin anew. A new field may join the text only where it is set.
func (ps *parser) fingerprint(r *Rule, when string) string {
	var marks []string
	for _, w := range r.Wants {
		marks = append(marks, w.Mark.String())
	}
	slices.Sort(marks)
	s := ptr.Deref(r.Source, Source{})
	source := []string{
		s.APIVersion, s.Kind, s.Namespace, s.Selector, s.KubeconfigSecret,
		s.KubeconfigKey, s.NodeNameFrom, s.ProviderIDFrom, s.TaintsFrom, s.LabelsFrom,
	}
	spaced := func(words []string) string { return strings.Join(words, " ") }

	// A when counts by its words, so that folding a long one anew is no edit.
	text := fmt.Sprintf("%s [%s] {%s} [%s] [%s]",
		labels.NewSelector().Add(r.Selector...), spaced(r.Names),
		spaced(source), spaced(strings.Fields(when)), spaced(marks))
	// Rules that are not Timed are numbered separately, so that adding one changes no timed rule's ledger key.
	if !r.Timed {
		text += " by default"
	}
	if ps.team != "" {
		text += " of " + ps.team
	}
	ps.alike[text]++
	digest := sha256.Sum256([]byte(text + strconv.Itoa(ps.alike[text])))
	return hex.EncodeToString(digest[:6])
}
