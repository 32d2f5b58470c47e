// Package yamldoc reads YAML and JSON as people write them, and keeps the position
// of every value so that a mistake can be pointed at. Scalars stay the text
// that was typed: 007 and no are never turned into a number and a boolean.
package yamldoc

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// maxAliased bounds the values that aliases may add to a file. A policy of
	// 5,000 rules that each repeat a 50-value block adds a quarter of this.
	maxAliased = 1_000_000
	maxDepth   = 100
)

// Text decodes a file's bytes: UTF-8, or UTF-16 with a byte-order mark.
func Text(data []byte) []byte {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return data // The parser that follows names the bad byte.
	}
	return withoutInnerMarks(text)
}

// ReadText is Text for a file that is too large to copy. size is a guess at its length.
func ReadText(from io.Reader, size int64) ([]byte, error) {
	text := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := text.ReadFrom(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	return withoutInnerMarks(text.Bytes()), err
}

// withoutInnerMarks is for files that were joined, and kept their marks.
func withoutInnerMarks(text []byte) []byte {
	mark := []byte("\n\ufeff")
	if !bytes.Contains(text, mark) { // ReplaceAll would make a copy.
		return text
	}
	return bytes.ReplaceAll(text, mark, []byte("\n"))
}

// Read returns the documents in a file, leaving out empty ones. Mistakes, now
// and in later calls on the returned values, are added to errs.
func Read(file string, data []byte, errs *Errors) []Value {
	text := Text(data)
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	budget := maxAliased + len(text)
	var documents []Value
	tags := findBareTags(text)
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents
		}
		if err != nil {
			*errs = append(*errs, syntaxError(file, string(text), err))
			return documents
		}
		root := Value{file: file, errs: errs}.at(document.Content[0])
		if !withinLimits(root.node, 0, &budget) {
			root.Errorf("aliases or nesting run away: the limits are %d values from aliases and %d levels",
				maxAliased, maxDepth)
			return documents
		}
		if len(tags) > 0 {
			restoreBareTags(root.node, tags)
		}
		if at := findTemplate(root.node); at != nil {
			root.at(at).Errorf("%s", templateMessage)
			continue
		}
		if !root.IsNull() {
			documents = append(documents, root)
		}
	}
}

// withinLimits walks a document as its readers will, aliases expanded, so that
// none of them has to fear a cycle or a billion laughs.
func withinLimits(node *yaml.Node, depth int, budget *int) bool {
	*budget--
	if *budget < 0 || depth > maxDepth {
		return false
	}
	if node.Kind == yaml.AliasNode {
		return withinLimits(node.Alias, depth+1, budget)
	}
	for _, child := range node.Content {
		if !withinLimits(child, depth+1, budget) {
			return false
		}
	}
	return true
}

var bareTag = regexp.MustCompile(`!\s`)

type position struct{ line, column int }

// findBareTags returns where a lone "!" stands, counting as the parser does.
func findBareTags(text []byte) sets.Set[position] {
	found, at, from := sets.New[position](), position{1, 1}, 0
	for _, match := range bareTag.FindAllIndex(text, -1) {
		passed := text[from:match[0]]
		if i := bytes.LastIndexByte(passed, '\n'); i >= 0 {
			at, passed = position{at.line + bytes.Count(passed, []byte("\n")), 1}, passed[i+1:]
		}
		at.column, from = at.column+utf8.RuneCount(passed), match[0]
		found.Insert(at)
	}
	return found
}

// restoreBareTags marks the scalars that begin with a lone "!". The parser drops
// it without a trace, which would turn the selector `! spot` into its opposite.
func restoreBareTags(node *yaml.Node, tags sets.Set[position]) {
	if node.Kind == yaml.ScalarNode && node.Style&yaml.TaggedStyle == 0 && tags.Has(position{node.Line, node.Column}) {
		node.Tag = "!"
	}
	for _, child := range node.Content {
		restoreBareTags(child, tags)
	}
}

const templateMessage = "this is a template (Helm, Go or Jinja), " +
	"not YAML; render it first, for instance with helm template"

// findTemplate returns the first {{ ... }}, which the parser takes for a mapping whose key is a mapping.
func findTemplate(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.MappingNode && node.Style == yaml.FlowStyle &&
		len(node.Content) > 0 && node.Content[0].Kind == yaml.MappingNode {
		return node
	}
	for _, child := range node.Content {
		if found := findTemplate(child); found != nil {
			return found
		}
	}
	return nil
}

var parserMessage = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)

// PlaceholderMessage is for a file that cannot be read, and has a ${...} or a %{...}.
const PlaceholderMessage = "this looks like a template for Terraform or envsubst; render it first"

// pasteDamage is what editors and web pages do to YAML. The parser's own
// message for these names neither the cause nor, often, the line.
var pasteDamage = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile("(?m)^ *(```|~~~)"), "a Markdown code fence is not YAML; delete this line"},
	{regexp.MustCompile(`(?m)^(?:[^#\n]*[:,-])?[ ]*(\x{00A0})`),
		"a no-break space (U+00A0) stands where YAML needs a plain space"},
	{regexp.MustCompile(`(?m)^ *-?(\t)[ \t]*[^\s#]`), "a tab is used for indentation; YAML needs spaces"},
	{regexp.MustCompile(`(\{\{-?\s*(?:[.$]|/\*|(?:if|range|with|end|include|template|define|toYaml)\b))`),
		templateMessage},
	{regexp.MustCompile(`(?m)^[^#\n]*?(%\{~?\s*(?:if|for)\b|\$\{)`), PlaceholderMessage},
	{regexp.MustCompile(`(\x00)`), "a NUL byte: save the file as UTF-8, or as UTF-16 with a byte-order mark"},
}

func syntaxError(file, text string, err error) Error {
	result := Error{File: file, Line: 1, Message: "invalid YAML: " + err.Error()}
	if parts := parserMessage.FindStringSubmatch(err.Error()); parts != nil {
		result.Message = "invalid YAML: " + parts[2]
		if line, err := strconv.Atoi(parts[1]); err == nil {
			result.Line = line
		}
	}
	for _, damage := range pasteDamage {
		if found := damage.pattern.FindStringSubmatchIndex(text); found != nil {
			before := text[:found[2]]
			column := 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
			return Error{File: file, Line: 1 + strings.Count(before, "\n"), Column: column,
				Message: damage.message + " (" + strings.TrimPrefix(result.Message, "invalid YAML: ") + ")"}
		}
	}
	return result
}
