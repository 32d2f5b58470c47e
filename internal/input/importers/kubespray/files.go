package kubespray

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
)

// varsExtensions are in the order in which Ansible looks for them.
var varsExtensions = []string{"", ".yml", ".yaml", ".json"}

var (
	notInventory = regexp.MustCompile(`^(\.|[A-Z]+$|Makefile$|Vagrantfile$)`)
	yamlStart    = regexp.MustCompile(`(?m)^(---|[\w-]+:\s*)$`)
)

// readSources reads an inventory file, or those in a folder, and returns the
// folder that holds group_vars and host_vars.
func (inv *inventory) readSources(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.IsDir() {
		return filepath.Dir(path), inv.readSource(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return "", err
	}
	found := false
	for _, entry := range entries {
		file, extension := filepath.Join(path, entry.Name()), filepath.Ext(entry.Name())
		if info, err := os.Stat(file); err != nil || info.IsDir() || notInventory.MatchString(entry.Name()) ||
			extension != ".ini" && !slices.Contains(varsExtensions, extension) {
			continue
		}
		found = true
		if err := inv.readSource(file); err != nil {
			return "", err
		}
	}
	if !found {
		return "", errors.New(path + " holds no inventory file, such as inventory.ini or hosts.yaml")
	}
	return path, nil
}

func (inv *inventory) readSource(file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	switch text, extension := yamldoc.Text(data), filepath.Ext(file); {
	case bytes.HasPrefix(text, []byte("#!")):
		inv.errs.Add(file, 1, 0, "%s", dynamicMessage)
	case isVault(text):
		inv.errs.Add(file, 1, 0, "the inventory is encrypted with ansible-vault; decrypt a copy")
	case extension != "" && slices.Contains(varsExtensions, extension), extension == "" && yamlStart.Match(text):
		inv.readYAML(file, data)
	default:
		inv.readINI(file, data)
	}
	return nil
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
			_ = newInventory(&yamldoc.Errors{}).readVarsPath(filepath.Join(folder, name), set, Options{})
		}
		if v := set[varTaints]; v.Exists() {
			warnings = append(warnings, v.Place()+": the inventory has no group or host of this name, so these taints are not imported")
		}
	}
	return warnings
}

// readVars reads a member's variables from the first file or folder that has its name.
func (inv *inventory) readVars(folder string, m *member, o Options) error {
	m.filed = vars{}
	if !filepath.IsLocal(m.name) {
		return nil
	}
	for _, extension := range varsExtensions {
		path := filepath.Join(folder, m.name+extension)
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return inv.readVarsPath(path, m.filed, o)
		}
	}
	return nil
}

// readVarsPath takes a folder's files in order, so that the last one wins.
func (inv *inventory) readVarsPath(path string, to vars, o Options) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		entries, err := os.ReadDir(path)
		for _, entry := range entries {
			name := entry.Name()
			if err == nil && !strings.HasPrefix(name, ".") && !strings.HasSuffix(name, "~") && slices.Contains(varsExtensions, filepath.Ext(name)) {
				err = inv.readVarsPath(filepath.Join(path, name), to, o)
			}
		}
		return err
	}
	data, err := os.ReadFile(path)
	switch {
	case err != nil:
		return err
	case !isVault(yamldoc.Text(data)):
		for _, document := range yamldoc.Read(path, data, inv.errs) {
			wanted(document, to)
		}
	case !o.SkipVaultFiles:
		inv.errs.Add(path, 1, 0, "the file is encrypted with ansible-vault, and may set %s; "+
			"decrypt a copy, or pass --skip-vault-files if it does not", varTaints)
	}
	return nil
}
