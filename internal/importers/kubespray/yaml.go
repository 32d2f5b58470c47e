package kubespray

import (
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
)

const dynamicMessage = "a dynamic inventory cannot be read"

var groupFields = []string{"hosts", "vars", "children"}

func (inv *inventory) readYAML(file userfiles.File) {
	for _, document := range yamldoc.Read(file.Name, file.Data, inv.errs) {
		document = document.LastWins()
		if document.IsList() && file.Found {
			continue // It is a playbook, or a list of roles.
		}
		if plugin := document.Get("plugin"); plugin.IsScalar() {
			plugin.Errorf("%s", dynamicMessage)
			continue
		}
		for _, pair := range document.Pairs() {
			inv.readGroup(pair)
		}
	}
}

// readGroup passes over what is no group, as Ansible does. That is what a file of variables beside the inventory holds.
func (inv *inventory) readGroup(entry yamldoc.Pair) {
	if entry.Name == varTaints {
		inv.warnMisplaced(entry)
	}
	if !entry.Value.IsMap() && !entry.Value.IsNull() {
		return
	}
	group := inv.group(entry.Name)
	for _, field := range entry.Value.Pairs() {
		switch near := plaintext.Nearest(field.Name, groupFields); {
		case near == field.Name:
			inv.warnRepeated(entry)
			inv.warnRepeated(field)
			inv.readGroupField(group, field)
		case field.Name == varTaints:
			inv.warnMisplaced(field)
		case near != "" && field.Value.IsMap():
			inv.warnf("%s: Ansible ignores %s in a group; did you mean %q?",
				field.Key.FileAndLine(), plaintext.Quote(field.Name), near)
		}
	}
}

func (inv *inventory) readGroupField(group *member, field yamldoc.Pair) {
	if field.Name == "vars" {
		inv.wanted(field.Value, group.inline)
		return
	}
	var members []yamldoc.Pair
	if one := field.Value; one.IsScalar() && !one.IsNull() {
		members = []yamldoc.Pair{{Name: one.Text(), Key: one}}
	} else {
		members = one.Pairs()
	}
	for _, m := range members {
		var err error
		if field.Name == "hosts" {
			inv.warnRepeated(m)
			err = inv.addHosts(m.Name, group, inv.wanted(m.Value, vars{}))
		} else {
			err = nest(inv.group(m.Name), group)
			inv.readGroup(m)
		}
		if err != nil {
			m.Key.Errorf("%v", err)
		}
	}
}

// wanted copies the variables that matter from a mapping.
func (inv *inventory) wanted(mapping yamldoc.Value, to vars) vars {
	for _, pair := range mapping.Pairs() {
		if slices.Contains(wantedVars, pair.Name) {
			inv.warnRepeated(pair)
			pair.Value.Untag("!unsafe") // It only says that the text is no template.
			to[pair.Name] = pair.Value
		} else {
			inv.warnOfOther(pair.Key.FileAndLine(), pair.Name, pair.Value.Source())
		}
	}
	return to
}

func (inv *inventory) warnRepeated(pair yamldoc.Pair) {
	if pair.Replaces > 0 {
		inv.warnf("%s: %s is also on line %d; as in Ansible, only the last counts",
			pair.Key.FileAndLine(), plaintext.Quote(pair.Name), pair.Replaces)
	}
}

func (inv *inventory) warnMisplaced(pair yamldoc.Pair) {
	inv.warnf("%s: Ansible does not take %s from here, so it is not imported; put it under vars, or in group_vars",
		pair.Key.FileAndLine(), varTaints)
}
