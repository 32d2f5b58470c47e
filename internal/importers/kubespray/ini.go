package kubespray

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/shlex"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

var (
	lineBreak = regexp.MustCompile(`\r\n?|\n`)
	section   = regexp.MustCompile(`^\[([^\]:\s]+)(?::(\w+))?\]\s*(?:[#;].*)?$`)
)

// readINI reads Ansible's INI dialect, whose host lines no general INI reader takes.
func (inv *inventory) readINI(file string, data []byte) {
	group, kind := inv.group("ungrouped"), "hosts"
	for i, line := range lineBreak.Split(string(yamldoc.Text(data)), -1) {
		line = strings.TrimSpace(line)
		set := func(to vars, assignment string) error { return inv.assign(to, assignment, file, i+1) }
		var err error
		switch header := section.FindStringSubmatch(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
		case strings.ContainsRune(line, '\u00a0'):
			err = errors.New("a no-break space (U+00A0) stands where a plain space is needed")
		case strings.HasPrefix(line, "```"):
			err = errors.New("a Markdown code fence is not part of an inventory; delete this line")
		case strings.HasPrefix(line, "${") || strings.HasPrefix(line, "%{"):
			err = errors.New(yamldoc.PlaceholderMessage)
		case header != nil:
			group, kind = inv.group(header[1]), header[2]
			if !slices.Contains([]string{"", "hosts", "vars", "children"}, kind) {
				err = fmt.Errorf("unknown section type %s; %s",
					plaintext.Quote(kind), plaintext.Hint(kind, []string{"vars", "children"}))
			}
		case kind == "vars":
			err = set(group.inline, line)
		case kind == "children":
			name, _, _ := strings.Cut(line, "#")
			if fields := strings.Fields(name); len(fields) == 1 {
				err = nest(inv.group(fields[0]), group)
			} else {
				err = fmt.Errorf("expected one group name, found %s", plaintext.Quote(line))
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
		return fmt.Errorf("expected NAME=VALUE, found %s; a value with spaces needs quotes",
			plaintext.Quote(assignment))
	}
	name, text = strings.TrimSpace(name), strings.TrimSpace(text)
	if !slices.Contains(wantedVars, name) {
		inv.warnOfOther(fmt.Sprintf("%s:%d", file, line), name, text)
		return nil
	}
	// A list may stand inside quotes of its own.
	quoted := quotedList.MatchString(text)
	if quoted {
		text = text[1 : len(text)-1]
	}
	if text == "" || !strings.ContainsAny(text[:1], `[{"'`) || isTemplate(text) {
		text = strconv.Quote(text)
	}
	var errs yamldoc.Errors
	values := yamldoc.Read(file, []byte(text), &errs)
	if len(values) != 1 || len(errs) > 0 {
		return fmt.Errorf("%s is not a list or a text: %s", name, plaintext.Quote(text))
	}
	v := values[0].Relocate(line, inv.errs)
	isText := v.IsList() && (quoted || !isPython(v))
	if isText && name == varTaints {
		inv.warnf(neverApplied, v.FileAndLine(), "text to Ansible because of its quotes")
	}
	to[name] = v
	return nil
}

var (
	quotedList = regexp.MustCompile(`^("\[.*"|'\[.*')$`)
	pythonWord = regexp.MustCompile(`^(-?[\d.]+|True|False|None)$`)
)

// isPython reports whether all text in a value has quotes.
// On a host's line, those that stand alone are taken off first.
func isPython(v yamldoc.Value) bool {
	switch {
	case v.IsList():
		return !slices.ContainsFunc(v.List(), func(item yamldoc.Value) bool { return !isPython(item) })
	case v.IsMap():
		return !slices.ContainsFunc(v.Pairs(), func(pair yamldoc.Pair) bool {
			return !isPython(pair.Key) || !isPython(pair.Value)
		})
	default:
		return !v.IsUnquoted() || pythonWord.MatchString(v.Text())
	}
}
