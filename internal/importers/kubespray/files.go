package kubespray

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
)

var (
	// ignoredNames are what Ansible passes over in a folder, with kubespray's
	// ansible.cfg, and what is plainly no inventory.
	ignoredNames = regexp.MustCompile(`artifacts|credentials|` +
		`^(\.|vars_plugins$|patches$|[A-Z]+$|Makefile$|Vagrantfile$)|` +
		`(~|\.(orig|bak|swp|cfg|retry|pyc|pyo|creds|gpg|md|rst))$`)
	yamlStart  = regexp.MustCompile(`(?m)^(---|[\w-]+:(\s.*)?|\{\s*(".*)?)\s*$`)
	iniSection = regexp.MustCompile(`(?m)^\s*\[[\w:.-]+\]`)
	yamlGroup  = regexp.MustCompile(`(?m)^[^-#\n]*\b(hosts|children|plugin)"?\s*:|` + varTaints)
	usualName  = regexp.MustCompile(`^(hosts|inventory)(\.(ini|yml|yaml|json))?$|\.toml$`)
)

// readSources reads an inventory file, or those in a folder. It returns the folder
// that holds group_vars and host_vars, or "" if there is none to read.
func (inv *inventory) readSources(path string, stdin io.Reader) (string, error) {
	if info, err := os.Stat(path); path != "-" && err == nil && info.IsDir() {
		return path, inv.readFolder(path)
	}
	files, err := userfiles.Read([]string{path}, stdin)
	if err != nil {
		return "", err
	}
	if isListed := inv.readListed(files[0]); isListed {
		return "", nil
	}
	inv.readSource(files[0])
	if len(inv.hosts)+len(*inv.errs) == 0 {
		return "", errors.New(files[0].Name + " has no host in it")
	}
	if path == "-" {
		return "", nil
	}
	return filepath.Dir(path), nil
}

// readFolder takes .ini files only if there is no other inventory. kubespray ignores them in a
// folder, so beside another they are left over. Alone, they are what its -i must have named.
func (inv *inventory) readFolder(folder string) error {
	paths, err := inv.findSources(folder, nil)
	if err != nil {
		return err
	}
	var ini []string
	for _, path := range paths {
		if filepath.Ext(path) == ".ini" {
			ini = append(ini, path)
		} else if err := inv.readFound(path); err != nil {
			return err
		}
	}
	// A list of addresses has no groups.
	hasOther := slices.ContainsFunc(inv.order, func(host *member) bool { return len(host.parents) > 0 })
	for _, path := range ini {
		if hasOther || filepath.Dir(path) != filepath.Clean(folder) {
			inv.warnf("%s is ignored, as kubespray ignores .ini files in a folder; to import it, name the file itself",
				path)
			continue
		}
		if len(ini) > 1 {
			inv.warnf(
				"%s is one of several .ini files, which are all imported; if kubespray uses only one, name that file",
				path)
		}
		if err := inv.readFound(path); err != nil {
			return err
		}
	}
	if len(inv.hosts)+len(*inv.errs) == 0 {
		return errors.New(folder + " holds no inventory file with a host in it, such as inventory.ini or hosts.yaml")
	}
	return nil
}

// findSources lists a folder and those below it in Ansible's order. It follows links, but not to a folder above.
func (inv *inventory) findSources(folder string, above []fs.FileInfo) (paths []string, err error) {
	self, err := os.Stat(folder)
	if err != nil || slices.ContainsFunc(above, func(other fs.FileInfo) bool { return os.SameFile(self, other) }) {
		return nil, err
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(folder, entry.Name())
		switch info, statErr := os.Stat(path); {
		case ignoredNames.MatchString(name):
		case statErr != nil:
			inv.warnf("%v, so it is not imported", statErr)
		case name == "group_vars" || name == "host_vars":
			if len(above) > 0 {
				inv.warnf("%s is ignored, as Ansible reads only the %s at the top of an inventory", path, name)
			}
		case info.IsDir():
			below, belowErr := inv.findSources(path, append(above, self))
			paths = append(paths, below...)
			err = errors.Join(err, belowErr)
		case info.Mode().IsRegular():
			paths = append(paths, path)
		}
	}
	return paths, err
}

// readFound reads a file that nobody named, and that may be no inventory at all.
func (inv *inventory) readFound(path string) error {
	data, err := readFile(path)
	if err != nil {
		return err
	}
	file := userfiles.File{Name: path, Data: data, Found: true}
	text := yamldoc.Text(data)
	trial := newInventory(Options{})
	if trial.readListed(file) {
		inv.warnf("%s is ignored, as it is the output of ansible-inventory; to import it, name the file itself", path)
		return nil
	}
	trial.readSource(file)
	if len(*trial.errs) > 0 && !inv.mayHoldHosts(path, text) {
		inv.warnf("%s is ignored, as it cannot be read as an inventory", path)
		return nil
	}
	inv.readSource(file)
	return nil
}

// mayHoldHosts tells an inventory that cannot be read from a file that only lies in the same folder.
func (inv *inventory) mayHoldHosts(path string, text []byte) bool {
	switch extension := filepath.Ext(path); {
	case usualName.MatchString(filepath.Base(path)):
		return true
	case isVault(text):
		return !inv.SkipVaultFiles
	case isScript(text):
		info, err := os.Stat(path)
		return err == nil && info.Mode()&0o111 != 0
	case userfiles.IsTemplate(path):
		return false
	case slices.Contains(varsExtensions, extension):
		return iniSection.Match(text) || yamlGroup.Match(text)
	default:
		return iniSection.Match(text)
	}
}

func isScript(text []byte) bool { return bytes.HasPrefix(text, []byte("#!")) }

func (inv *inventory) readSource(file userfiles.File) {
	switch text, extension := yamldoc.Text(file.Data), strings.ToLower(filepath.Ext(file.Name)); {
	case isScript(text):
		inv.errs.Add(file.Name, 1, 0, "%s", dynamicMessage)
	case isVault(text):
		inv.errs.Add(file.Name, 1, 0,
			"the file is encrypted with ansible-vault; decrypt a copy, "+
				"or pass --skip-vault-files if it is no inventory")
	case extension == ".toml":
		inv.errs.Add(file.Name, 1, 0, "a TOML inventory cannot be read")
	case extension != "" && slices.Contains(varsExtensions, extension), extension == "" && yamlStart.Match(text):
		inv.readYAML(file)
	default:
		inv.readINI(file.Name, file.Data)
	}
}

func readFile(path string) ([]byte, error) {
	file, err := userfiles.ReadOne(path, nil, userfiles.MaxFiles)
	return file.Data, err
}
