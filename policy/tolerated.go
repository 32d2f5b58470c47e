package policy

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	k8sselection "k8s.io/apimachinery/pkg/selection"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// Restriction says which pods may tolerate one taint of a rule.
type Restriction struct {
	Rule  string
	Taint corev1.Taint
	Tolerators
}

// Tolerators is a rule's toleratedBy. A pod that matches any part may tolerate.
type Tolerators struct {
	// Namespaces holds names, in which * matches any text.
	Namespaces []string
	// ServiceAccounts holds NAMESPACE/NAME, in the same way.
	ServiceAccounts []string
	// Selector is nil unless it is set.
	Selector labels.Requirements
	// Warn is whether other pods get only a warning.
	Warn bool
}

// Include reports whether the pods of a service account may tolerate. set is its namespace's labels.
func (t Tolerators) Include(namespace, account string, set labels.Set) bool {
	if t.Selector != nil && labels.NewSelector().Add(t.Selector...).Matches(set) {
		return true
	}
	return slices.ContainsFunc(t.Accounts(), func(pattern string) bool {
		matches, _ := path.Match(pattern, namespace+"/"+cmp.Or(account, "default")) // Parse has checked the pattern.
		return matches
	})
}

// Accounts returns the namespaces and the service accounts, all as patterns of NAMESPACE/NAME.
func (t Tolerators) Accounts() (all []string) {
	for _, namespace := range t.Namespaces {
		all = append(all, namespace+"/*")
	}
	return append(all, t.ServiceAccounts...)
}

// String says in words who may.
func (t Tolerators) String() string {
	var parts []string
	if len(t.Namespaces) > 0 {
		parts = append(parts, "namespaces "+plaintext.Some(t.Namespaces, 8))
	}
	if t.Selector != nil {
		parts = append(parts, "namespaces labelled "+labels.NewSelector().Add(t.Selector...).String())
	}
	if len(t.ServiceAccounts) > 0 {
		parts = append(parts, "service accounts "+plaintext.Some(t.ServiceAccounts, 8))
	}
	return cmp.Or(strings.Join(parts, " or "), "kube-system")
}

// ToleratedBy reports whether a toleration counts as one of the taint. Any operator but
// Equal does, whatever its value, so that no operator of a later Kubernetes is a way round.
func (r Restriction) ToleratedBy(t corev1.Toleration) bool {
	if cmp.Or(t.Effect, r.Taint.Effect) != r.Taint.Effect || cmp.Or(t.Key, r.Taint.Key) != r.Taint.Key {
		return false
	}
	return t.Key == "" || cmp.Or(t.Operator, corev1.TolerationOpEqual) != corev1.TolerationOpEqual ||
		t.Value == r.Taint.Value
}

// These keep the admission policies of toleratedBy inside etcd's limit on an
// object, and the API server's CEL budget for a request.
const (
	maxRestrictions    = 1200
	maxRestrictionText = 300_000
)

// limitRestrictions reports the rule that takes the policy past a limit.
func limitRestrictions(p *Policy, errs *yamldoc.Errors) {
	size := 0
	for i, r := range p.Restrictions() {
		at := p.Rules.Named(r.Rule).position
		size += len(strconv.QuoteToASCII(r.Rule)) + len(r.Taint.ToString()) + r.size()
		switch {
		case i == maxRestrictions:
			errs.Add(at.File, at.Line, at.Column,
				"toleratedBy covers more than the limit of %d taints; "+
					"take it off some rules, or let pools share a taint", maxRestrictions)
			return
		case size > maxRestrictionText:
			errs.Add(at.File, at.Line, at.Column,
				"toleratedBy is longer than the limit of %d characters for all of its taints together; "+
					"use a pattern or a label", maxRestrictionText)
			return
		}
	}
}

func (t Tolerators) size() int { return len(fmt.Sprint(t.Namespaces, t.ServiceAccounts, t.Selector)) }

// Restrictions returns one for each taint of each rule that has toleratedBy.
func (p *Policy) Restrictions() (all []Restriction) {
	for _, r := range p.Rules.All {
		for _, w := range r.Wants {
			if r.ToleratedBy != nil && !IsLabel(w.Mark) {
				who := *r.ToleratedBy
				who.Warn = who.Warn || r.Warn
				all = append(all, Restriction{r.Clause.Name, w.Mark.With(w.Value), who})
			}
		}
	}
	return all
}

var (
	toleratedByFields = []string{"namespaces", "namespaceSelector", "serviceAccounts", "mode"}
	namespacePattern  = regexp.MustCompile(`^[a-z0-9*-]{1,63}$`)
	accountPattern    = regexp.MustCompile(`^[a-z0-9*-]{1,63}/[a-z0-9.*-]{1,253}$`)
)

func readTolerators(v yamldoc.Value) *Tolerators {
	var f fields
	sound := v.Sound(func() { f = v.Fields(toleratedByFields...) })
	if sound && !f["namespaces"].Or(f["namespaceSelector"]).Or(f["serviceAccounts"]).Exists() {
		v.Errorf("toleratedBy needs namespaces, a namespaceSelector or serviceAccounts; " +
			"if no namespace may tolerate, write \"namespaces: []\"")
	}
	t := &Tolerators{Selector: readSelector(f["namespaceSelector"]), Warn: f["mode"].OneOf("Enforce", "Warn") == "Warn"}
	if slices.ContainsFunc(t.Selector, func(q labels.Requirement) bool {
		return q.Operator() == k8sselection.GreaterThan || q.Operator() == k8sselection.LessThan
	}) {
		f["namespaceSelector"].Errorf("a namespaceSelector cannot compare with < or >")
	}
	EachText(f["namespaces"], func(item yamldoc.Value, text string) {
		if !namespacePattern.MatchString(text) {
			item.Errorf("invalid namespace %s: a name has lower-case letters, digits and \"-\", and may use *",
				plaintext.Quote(text))
		}
		t.Namespaces = append(t.Namespaces, text)
	})
	EachText(f["serviceAccounts"], func(item yamldoc.Value, text string) {
		account := strings.Replace(strings.TrimPrefix(text, serviceAccountPrefix), ":", "/", 1)
		if !accountPattern.MatchString(account) {
			item.Errorf("invalid service account %s; write NAMESPACE/NAME, in which * matches any text",
				plaintext.Quote(text))
		}
		t.ServiceAccounts = append(t.ServiceAccounts, account)
	})
	if t.size() > 20_000 {
		v.Errorf("toleratedBy is longer than the limit of 20,000 characters; use a pattern or a label")
	}
	return t
}
