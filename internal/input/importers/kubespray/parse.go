package kubespray

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/shlex"

	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
)

var section = regexp.MustCompile(`^\[([^\]:\s]+)(?::(\w+))?\]\s*(?:[#;].*)?$`)

// readINI reads Ansible's INI dialect, whose host lines no general INI reader takes.
func (inv *inventory) readINI(file string, data []byte) {
	group, kind := inv.group("ungrouped"), "hosts"
	for i, line := range strings.Split(string(yamldoc.Text(data)), "\n") {
		line = strings.TrimSpace(line)
		set := func(to vars, assignment string) error { return inv.assign(to, assignment, file, i+1) }
		var err error
		switch header := section.FindStringSubmatch(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
		case strings.ContainsRune(line, '\u00a0'):
			err = errors.New("a no-break space (U+00A0) stands where a plain space is needed")
		case strings.HasPrefix(line, "```"):
			err = errors.New("a Markdown code fence is not part of an inventory; delete this line")
		case header != nil:
			group, kind = inv.group(header[1]), header[2]
			if !slices.Contains([]string{"", "hosts", "vars", "children"}, kind) {
				err = fmt.Errorf("unknown section type %s; %s", yamldoc.Quote(kind), yamldoc.Hint(kind, []string{"vars", "children"}))
			}
		case kind == "vars":
			err = set(group.inline, line)
		case kind == "children":
			name, _, _ := strings.Cut(line, "#")
			if fields := strings.Fields(name); len(fields) == 1 {
				err = nest(inv.group(fields[0]), group)
			} else {
				err = fmt.Errorf("expected one group name, found %s", yamldoc.Quote(line))
			}
		default:
			err = inv.readHostLine(line, group, set)
		}
		if err != nil {
			inv.errs.Add(file, i+1, 0, "%v", err)
		}
	}
}

func (inv *inventory) readHostLine(line string, group *member, set func(vars, string) error) error {
	words, err := shlex.Split(line)
	if err != nil || len(words) == 0 {
		return errors.New("a quote is not closed")
	}
	own := vars{}
	for _, word := range words[1:] {
		if err := set(own, word); err != nil {
			return err
		}
	}
	return inv.addHosts(words[0], group, own)
}

// assign reads NAME=VALUE. Ansible reads the value as a Python literal if it is
// one, and YAML's flow style reads those the same.
func (inv *inventory) assign(to vars, assignment, file string, line int) error {
	name, text, found := strings.Cut(assignment, "=")
	if !found {
		return fmt.Errorf("expected NAME=VALUE, found %s; a value with spaces needs quotes", yamldoc.Quote(assignment))
	}
	if name, text = strings.TrimSpace(name), strings.TrimSpace(text); !slices.Contains(wantedVars, name) {
		return nil
	}
	// A list may stand inside quotes of its own.
	if n := len(text); n > 2 && (text[0] == '"' || text[0] == '\'') && text[n-1] == text[0] && text[1] == '[' {
		text = text[1 : n-1]
	}
	if text == "" || !strings.ContainsAny(text[:1], `["'`) || isTemplate(text) {
		text = strconv.Quote(text)
	}
	var errs yamldoc.Errors
	values := yamldoc.Read(file, []byte(text), &errs)
	if len(values) != 1 || len(errs) > 0 {
		return fmt.Errorf("%s is not a list or a text: %s", name, yamldoc.Quote(text))
	}
	to[name] = values[0].Relocate(line, inv.errs)
	return nil
}

func (inv *inventory) readYAML(file string, data []byte) {
	for _, document := range yamldoc.Read(file, data, inv.errs) {
		if plugin := document.Get("plugin"); plugin.IsScalar() {
			plugin.Errorf("%s", dynamicMessage)
			continue
		}
		for _, pair := range document.Pairs() {
			inv.readGroup(inv.group(pair.Name), pair.Value)
		}
	}
}

const dynamicMessage = "a dynamic inventory cannot be read; save its result with: ansible-inventory -i SOURCE --list --yaml"

func (inv *inventory) readGroup(group *member, body yamldoc.Value) {
	fields := body.Fields("hosts", "vars", "children")
	wanted(fields["vars"], group.inline)
	if hosts := fields["hosts"]; hosts.IsScalar() && !hosts.IsNull() {
		if err := inv.addHosts(hosts.Text(), group, nil); err != nil {
			hosts.Errorf("%v", err)
		}
	} else {
		for _, host := range hosts.Pairs() {
			if err := inv.addHosts(host.Name, group, wanted(host.Value, vars{})); err != nil {
				host.Key.Errorf("%v", err)
			}
		}
	}
	for _, child := range fields["children"].Pairs() {
		if err := nest(inv.group(child.Name), group); err != nil {
			child.Key.Errorf("%v", err)
		}
		inv.readGroup(inv.group(child.Name), child.Value)
	}
}

// wanted copies the variables that matter from a mapping.
func wanted(mapping yamldoc.Value, to vars) vars {
	for _, pair := range mapping.Pairs() {
		if slices.Contains(wantedVars, pair.Name) {
			to[pair.Name] = pair.Value
		}
	}
	return to
}
