package kubespray

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
)

const listCommand = "ansible-inventory -i INVENTORY --list"

// listedEntry is a group in that command's output or, under the name _meta, the hosts' variables.
type listedEntry struct {
	Hosts    []any
	Children []string
	// Vars is there only with --export.
	Vars     map[string]json.RawMessage
	HostVars map[string]map[string]json.RawMessage
}

// readListed returns false, and reads nothing, if the file is not that command's output.
func (inv *inventory) readListed(file userfiles.File) bool {
	var entries map[string]listedEntry
	err := json.Unmarshal(yamldoc.Text(file.Data), &entries)
	meta, isListed := entries["_meta"]
	if !isListed {
		return false
	}
	delete(entries, "_meta")
	if _, has := entries[clusterGroup]; !has {
		inv.warnf("%s has no group %s, so Ansible has not listed what group_vars/%[2]s sets; "+
			"if that has %s, add the group to the inventory",
			file.Name, clusterGroup, varTaints)
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		group, entry := inv.group(name), entries[name]
		maps.Copy(group.inline, inv.listedVars(file.Name+", group "+name, entry.Vars))
		for _, child := range entry.Children {
			err = cmp.Or(err, nest(inv.group(child), group))
		}
		for _, listed := range entry.Hosts {
			host, _ := unwrapped(listed).(string)
			err = cmp.Or(err, inv.addHosts(host, group, inv.listedVars(file.Name+", host "+host, meta.HostVars[host])))
		}
	}
	if err != nil {
		inv.errs.Add(file.Name, 0, 0, "this is not the output of %s: %v", listCommand, err)
	}
	return true
}

func (inv *inventory) listedVars(place string, listed map[string]json.RawMessage) vars {
	found := vars{}
	for _, name := range wantedVars {
		var data any
		if json.Unmarshal(listed[name], &data) != nil {
			continue // It is not set.
		}
		text, _ := json.Marshal(unwrapped(data)) // It has just been decoded.
		if bytes.Contains(text, []byte(`{"__ansible_vault":`)) {
			text = []byte("!vault encrypted")
		}
		for _, v := range yamldoc.Read(place, text, inv.errs) {
			found[name] = v.Relocate(0, inv.errs)
		}
	}
	return found
}

// unwrapped replaces each {"__ansible_unsafe": TEXT}, which marks text that is no template, with its text.
func unwrapped(data any) any {
	switch data := data.(type) {
	case []any:
		for i := range data {
			data[i] = unwrapped(data[i])
		}
	case map[string]any:
		if text, wrapped := data["__ansible_unsafe"]; wrapped {
			return text
		}
		for key := range data {
			data[key] = unwrapped(data[key])
		}
	}
	return data
}
