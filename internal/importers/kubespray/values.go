package kubespray

import (
	"slices"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/importers"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
)

func isTemplate(text string) bool {
	return strings.Contains(text, "{{") || strings.Contains(text, "{%")
}

// literal reports whether a value can be known without running Ansible.
func literal(v yamldoc.Value) bool {
	known := true
	switch {
	case v.Tag() == "!vault":
		v.Errorf("a vault value cannot be translated; decrypt a copy of the inventory")
		return false
	case v.IsScalar() && isTemplate(v.Text()):
		v.Errorf("the Jinja template %s cannot be translated; write out its result", plaintext.Quote(v.Text()))
		return false
	case v.IsList():
		for _, item := range v.List() {
			known = literal(item) && known
		}
	case v.IsMap():
		for _, pair := range v.Pairs() {
			known = literal(pair.Value) && known
		}
	}
	return known
}

const neverApplied = "%s: " + varTaints +
	" is %s, not a list, so kubespray never applied it; its rule has mode: Warn, so delete that line if you want it"

func (inv *inventory) readTaints(list yamldoc.Value) importers.Taints {
	isEmpty := func() bool { return list.IsScalar() && list.Text() == "" }
	if !literal(list) || isEmpty() {
		return nil
	}
	if list.IsScalar() {
		inv.warnf(neverApplied, list.FileAndLine(), "text")
	}
	if list.IsMap() {
		if len(list.Pairs()) > 0 {
			inv.warnf(neverApplied, list.FileAndLine(), "a mapping")
		}
		return policy.ReadTaints(list)
	}
	var taints importers.Taints
	for _, item := range list.Items() {
		if item.IsScalar() && strings.HasSuffix(strings.TrimSpace(item.Text()), "-") {
			checkRemoval(item, inv.Options)
			continue
		}
		for _, t := range policy.ReadTaint(item) {
			if slices.ContainsFunc(taints,
				func(other policy.DeclaredTaint) bool { return other.MatchTaint(&t.Taint) }) {
				item.Errorf("taint %s is listed twice", plaintext.Quote(taint.IDOf(t.Taint).String()))
			}
			taints = append(taints, t)
		}
	}
	return taints
}

// checkRemoval lets a removal through only where authoritative will carry it out.
func checkRemoval(item yamldoc.Value, o Options) {
	text := strings.TrimSpace(item.Text())
	key := strings.TrimSuffix(text[:strings.IndexAny(text+"=", "=:")], "-")
	switch owner := taint.Owner(key); {
	case strings.Contains(text, ","):
		item.Errorf("%s mixes a removal with other taints; give each its own entry", plaintext.Quote(text))
	case owner != "":
		item.Errorf(
			"%s removes a taint of %s, which a policy never does; remove it with kubectl taint and delete this entry",
			plaintext.Quote(text), owner)
	case !o.Authoritative:
		item.Errorf("%s removes a taint, which a rule cannot say; "+
			"pass --authoritative to remove unlisted taints, or delete this entry", plaintext.Quote(text))
	}
}

// warnOfOther is for a variable that is not imported, and may have been meant to set taints.
func (inv *inventory) warnOfOther(place, name, text string) {
	switch lower := strings.ToLower(name); {
	case strings.Contains(lower, "tain") && plaintext.Nearest(name, []string{varTaints}) != "":
		inv.warnf("%s: kubespray ignores %s; did you mean %s?", place, plaintext.Quote(name), varTaints)
	case importers.MentionsTaints(name, text):
		inv.warnf("%s: %s is not imported; leave its taints to whatever sets them, or add a rule for them",
			place, plaintext.Quote(name))
	}
}
