package userfiles

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/jsonspan"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// Dump is the output of kubectl get, as YAML or JSON.
type Dump struct {
	// File is its name, as messages give it.
	File string
	// Size is that of its text, which it holds once.
	Size  int
	items []item
}

type item struct {
	kind string
	text jsontext.Value
}

// ReadDump splits a file, or stdin for "-", into its objects. They are decoded when they are asked for.
func ReadDump(path string, stdin io.Reader) (*Dump, error) {
	file, err := readWith(path, stdin, maxDump, yamldoc.ReadText)
	if err != nil {
		return nil, err
	}
	text := file.Data
	d := &Dump{File: file.Name, Size: len(text)}
	if at := findNoBreakIndent(text); at != nil {
		// It would parse, as a field that no Node has.
		return nil, yamldoc.Errors{{File: file.Name, Line: 1 + bytes.Count(text[:at[0]], []byte("\n")),
			Message: "a no-break space (U+00A0) stands where YAML needs a plain space"}}
	}
	if bytes.Contains(text, []byte("\n==== START logs for ")) {
		return nil,
			fmt.Errorf("%s is the output of kubectl cluster-info dump, "+
				"which has logs in it and leaves most namespaces out; use: %s", file.Name, SaveCommand)
	}
	if tableStart.Match(text) {
		return nil, fmt.Errorf("%s is a table, which does not hold the objects themselves; use: %s",
			file.Name, SaveCommand)
	}
	next := yamlDocuments(text)
	if jsonStart.Match(text) {
		decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
		next = func() ([]byte, error) {
			var document jsonspan.Span
			err := document.UnmarshalJSONFrom(decoder)
			return document.In(text), err
		}
	}
	for {
		document, err := next()
		if errors.Is(err, io.EOF) {
			return d, nil
		}
		if err == nil {
			err = d.add(document, "")
		}
		if err != nil {
			if _, isKind := errors.AsType[kindError](err); isKind {
				return nil, fmt.Errorf("%s: object %d: %w", file.Name, len(d.items)+1, err)
			}
			// The strict reader is slower, but knows the line and the usual causes.
			var errs yamldoc.Errors
			for _, document := range yamldoc.Read(file.Name, file.Data, &errs) {
				document.Pairs()
			}
			return nil, cmp.Or(errs.Err(),
				fmt.Errorf("%s is not the output of kubectl get -o yaml or -o json: %w", file.Name, err))
		}
	}
}

// SaveCommand makes a Dump.
const SaveCommand = "kubectl get nodes,pods,pdb,daemonsets -A -o json"

// jsonStart tells JSON from YAML that is written with braces.
var jsonStart = regexp.MustCompile(`^[\s\[]*\{\s*"`)

// tableStart matches what kubectl get prints with no -o.
var tableStart = regexp.MustCompile(`^\s*NAME(SPACE)? {2,}[A-Z]`)

var noBreakIndent = regexp.MustCompile(`(?m)^[ -]*\x{00A0}`)

func findNoBreakIndent(text []byte) []int {
	if !bytes.ContainsRune(text, '\u00a0') { // This is far quicker, and dumps are large.
		return nil
	}
	return noBreakIndent.FindIndex(text)
}

func yamlDocuments(text []byte) func() ([]byte, error) {
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	return func() ([]byte, error) {
		document, err := reader.Read()
		if err != nil {
			return nil, err
		}
		return yaml.YAMLToJSONStrict(document)
	}
}

// add takes an object or a list. The items of a typed list, such as a NodeList,
// may leave their kind to it.
func (d *Dump) add(text jsontext.Value, listed string) error {
	var h *header
	if text.Kind() == '[' {
		h = &header{Kind: listed + "List"}
		if err := json.Unmarshal(text, &h.Items); err != nil {
			return err
		}
	} else if err := json.Unmarshal(text, &h); err != nil || h == nil {
		return err
	}
	kind, err := h.kind(listed)
	kind, isList := strings.CutSuffix(kind, "List")
	if err != nil {
		return err
	} else if !isList {
		d.items = append(d.items, item{kind, text})
		return nil
	}
	for _, inner := range h.Items {
		if err := d.add(inner.In(text), kind); err != nil {
			return err
		}
	}
	return nil
}

// Each shows every object of a kind to use.
func Each[T any](d *Dump, kind string, use func(*T) error) error {
	for i, one := range d.items {
		if one.kind != kind {
			continue
		}
		var object T
		err := json.Unmarshal(one.text, &object)
		if err == nil {
			err = use(&object)
		}
		if err != nil {
			return fmt.Errorf("%s: object %d, a %s: %w", d.File, i+1, kind, err)
		}
	}
	return nil
}

// Has reports whether it holds an object of a kind.
func (d *Dump) Has(kind string) bool {
	return slices.ContainsFunc(d.items, func(one item) bool { return one.kind == kind })
}

// Nodes returns the Nodes by name. There must be at least one.
func (d *Dump) Nodes() (map[string]*corev1.Node, error) {
	return d.NodesWith(func(string) bool { return true })
}

// NodesWith is Nodes in less memory. It keeps "status" and "status.images" only if they are wanted.
func (d *Dump) NodesWith(wanted func(path string) bool) (map[string]*corev1.Node, error) {
	nodes := map[string]*corev1.Node{}
	err := Each(d, "Node", func(node *corev1.Node) error {
		if node.Name == "" || nodes[node.Name] != nil {
			return fmt.Errorf("its name %q is empty or repeated", node.Name)
		}
		node.ManagedFields = taint.Writers(node.ManagedFields)
		if !wanted("status") {
			node.Status = corev1.NodeStatus{}
		} else if !wanted("status.images") {
			node.Status.Images = nil
		}
		nodes[node.Name] = node
		return nil
	})
	if err == nil && len(nodes) == 0 {
		err = fmt.Errorf("%s holds no Node; make it with: kubectl get nodes -o yaml", d.File)
	}
	return nodes, err
}
