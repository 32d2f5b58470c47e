package kubespray

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// varsExtensions are in the order in which Ansible looks for them.
var varsExtensions = []string{"", ".yml", ".yaml", ".json"}

// readVarsOf reads the files in host_vars and group_vars that bear on some hosts. The folder may be "".
func (inv *inventory) readVarsOf(hosts []*member, folder string) (err error) {
	if folder == "" {
		return nil
	}
	hostVars, groupVars := filepath.Join(folder, "host_vars"), filepath.Join(folder, "group_vars")
	groups := sets.New(inv.group("all"), inv.group("ungrouped"))
	for _, host := range hosts {
		groups.Insert(host.ancestors()...)
		err = errors.Join(err, inv.readVars(hostVars, host))
	}
	for group := range groups {
		err = errors.Join(err, inv.readVars(groupVars, group))
	}
	inv.warnings = slices.Concat(inv.warnings, unusedVars(groupVars, inv.groups), unusedVars(hostVars, inv.hosts))
	return err
}

func isVault(text []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(text), []byte("$ANSIBLE_VAULT"))
}

// unusedVars warns of files that set taints for a group or host that the inventory
// does not have. Ansible passes over them too, but the name may be misspelt.
func unusedVars(folder string, known map[string]*member) (warnings []string) {
	entries, _ := os.ReadDir(folder) // There need be no such folder.
	for _, entry := range entries {
		name, set := entry.Name(), vars{}
		if known[name] == nil && known[strings.TrimSuffix(name, filepath.Ext(name))] == nil {
			// What is wrong in a file that is not used is no obstacle.
			_ = newInventory(Options{}).readVarsPath(filepath.Join(folder, name), set)
		}
		if v := set[varTaints]; v.Exists() {
			warnings = append(warnings,
				v.FileAndLine()+": the inventory has no group or host of this name, so these taints are not imported")
		}
	}
	return warnings
}

// readVars reads a member's variables from the first file or folder that has its name.
func (inv *inventory) readVars(folder string, m *member) error {
	m.filed = vars{}
	if !filepath.IsLocal(m.name) {
		return nil
	}
	for _, extension := range varsExtensions {
		path := filepath.Join(folder, m.name+extension)
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return inv.readVarsPath(path, m.filed)
		}
	}
	return nil
}

// readVarsPath takes a folder's files in order, so that the last one wins.
func (inv *inventory) readVarsPath(path string, to vars) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		entries, err := os.ReadDir(path)
		for _, entry := range entries {
			name := entry.Name()
			if err == nil && !strings.HasPrefix(name, ".") && !strings.HasSuffix(name, "~") &&
				slices.Contains(varsExtensions, filepath.Ext(name)) {
				err = inv.readVarsPath(filepath.Join(path, name), to)
			}
		}
		return err
	}
	data, err := readFile(path)
	switch {
	case err != nil:
		return err
	case !isVault(yamldoc.Text(data)):
		for _, document := range yamldoc.Read(path, data, inv.errs) {
			inv.wanted(document.LastWins(), to)
		}
	case !inv.SkipVaultFiles:
		inv.errs.Add(path, 1, 0, "the file is encrypted with ansible-vault, and may set %s; "+
			"decrypt a copy, or pass --skip-vault-files if it does not", varTaints)
	}
	return nil
}
