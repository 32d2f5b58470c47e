package userfiles

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// Objects returns the Kubernetes objects in a file, with lists opened up.
func Objects(file File, errs *yamldoc.Errors) []yamldoc.Value {
	var objects []yamldoc.Value
	for _, document := range yamldoc.Read(file.Name, file.Data, errs) {
		if strings.HasSuffix(document.Get("kind").Text(), "List") {
			objects = append(objects, document.Get("items").List()...)
		} else {
			objects = append(objects, document)
		}
	}
	return objects
}

// Keys is a policy's files as the keys of the ConfigMap, so that commands join and hash them as the cluster does.
type Keys struct {
	Files map[string][]byte
	// Warnings tell of whatever the cluster would not read as it is meant.
	Warnings []yamldoc.Error
	// Repeated is set if two files have the same key. They are joined, but one ConfigMap cannot hold them.
	Repeated error
	// Elsewhere is the namespace of a manifest, if that is not the one expected.
	Elsewhere string
	// Rendered is whether the keys are from a manifest, and Confirm is its confirm annotation.
	Rendered bool
	Confirm  string

	namespace string
	places    map[string]place
}

// ReadKeys takes files that hold policy documents, or manifests with the policy ConfigMap among them.
func ReadKeys(files []File, namespace string) (*Keys, error) {
	var errs yamldoc.Errors
	k := &Keys{Files: map[string][]byte{}, namespace: namespace, places: map[string]place{}}
	seen := sets.New[string]()
	for _, file := range files {
		path := filepath.Clean(file.Name)
		if seen.Has(path) {
			continue
		}
		seen.Insert(path)
		if !k.addManifest(file, &errs) {
			k.add(place{file: file.Name, key: keyOf(file.Name), whole: true}, file.Data)
		}
	}
	return k, errs.Err()
}

var notInKey = regexp.MustCompile(`[^-._a-zA-Z0-9]`)

// keyOf is the base name, changed only where a ConfigMap would not take or read it.
func keyOf(path string) string {
	if path == Stdin || path == "/dev/stdin" || strings.HasPrefix(path, "/dev/fd/") {
		return "policy.yaml"
	}
	key := notInKey.ReplaceAllString(filepath.Base(path), "-")
	if !policy.IsKey(key) {
		key += ".yaml"
	}
	return key
}

func (k *Keys) add(at place, data []byte) {
	key := at.key
	if first, taken := k.places[key]; taken {
		repeat := yamldoc.Error{
			File: at.file,
			Message: fmt.Sprintf("its key in the ConfigMap, %s, is also that of %s; rename one of them",
				key, first.file),
		}
		k.Warnings = append(k.Warnings, repeat)
		k.Repeated = repeat
		key += " " + at.file + strconv.Itoa(len(k.places))
	}
	k.Files[key], k.places[key] = data, at
}

func (k *Keys) warnf(at yamldoc.Value, format string, args ...any) {
	warning := at.Position()
	warning.Message = fmt.Sprintf(format, args...)
	k.Warnings = append(k.Warnings, warning)
}

// Parse joins the keys with others that the ConfigMap has, which may be nil, and puts them in
// place of a policy's own text. Mistakes point into the files.
func (k *Keys) Parse(in *policy.Policy, others map[string][]byte) (*policy.Policy, error) {
	p, err := behavior.Language.Edited(in, k.ConfigMap(others).BinaryData)
	if mistakes, ok := errors.AsType[yamldoc.Errors](err); ok {
		return nil, yamldoc.Errors(k.Locate(mistakes))
	}
	return p, err
}

// ConfigMap returns the keys as they would be stored beside others, with the manifest's confirmation.
func (k *Keys) ConfigMap(others map[string][]byte) *corev1.ConfigMap {
	files := map[string][]byte{}
	maps.Copy(files, others)
	maps.Copy(files, k.Files)
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{names.Confirm: k.Confirm}}, BinaryData: files,
	}
}

// Locate turns positions in keys into positions in the files that they came from.
func (k *Keys) Locate(all []yamldoc.Error) (located []yamldoc.Error) {
	for _, e := range all {
		if at, given := k.places[e.File]; given {
			e = at.locate(e)
		}
		located = append(located, e)
	}
	return located
}

// place is where a ConfigMap's key stands: it is a whole file, or a part of a manifest.
type place struct {
	file, key string
	whole     bool
	line      int
	// indent is that of a | block, whose lines are the file's own. Otherwise it is -1.
	indent int
}

func (p place) locate(e yamldoc.Error) yamldoc.Error {
	if p.whole {
		e.File = p.file
		return e
	}
	if p.indent < 0 || e.Line == 0 {
		e.File = p.key
		return yamldoc.Error{File: p.file, Line: p.line, Message: e.Error()}
	}
	e.File, e.Line, e.Message = p.file, p.line+e.Line, e.Message+" (in key "+p.key+")"
	if e.Column > 0 {
		e.Column += p.indent
	}
	return e
}

// addManifest returns false for a file that has no ConfigMap in it.
func (k *Keys) addManifest(file File, errs *yamldoc.Errors) bool {
	file, fits := onlyConfigMaps(file)
	if !fits {
		return false // Parse refuses it by its size.
	}
	var fileErrs yamldoc.Errors
	var all, bare []yamldoc.Value
	for _, object := range Objects(file, &fileErrs) {
		switch object.Get("kind").Text() {
		case "TaintPolicy":
			bare = append(bare, object)
		case "ConfigMap":
			all = append(all, object)
		}
	}
	if len(all) == 0 {
		return false // Parse reads the file again, and reports what is wrong with it.
	}
	for _, document := range bare {
		document.Errorf(
			"a policy document cannot stand beside a ConfigMap; put it in the ConfigMap, or in a file of its own")
	}
	if configMap := k.pick(all); configMap.Exists() {
		k.addData(file, configMap)
		k.addConfirmation(configMap.Get("metadata", "annotations", names.Confirm))
	}
	*errs = append(*errs, fileErrs...)
	return true
}

var documentStart = regexp.MustCompile(`(?m)^---`)

// onlyConfigMaps empties the other documents of a large file, such as all that a chart renders, and keeps
// their lines. It returns false if there is no ConfigMap, or what is left is still too large to parse.
func onlyConfigMaps(file File) (_ File, fits bool) {
	text, kind := yamldoc.Text(file.Data), []byte("ConfigMap")
	if len(text) <= policy.MaxSize || !bytes.Contains(text, kind) {
		return file, bytes.Contains(text, kind)
	}
	var kept []byte
	from, size := 0, 0
	for _, next := range append(documentStart.FindAllIndex(text, -1), []int{len(text)}) {
		document := text[from:next[0]]
		from = next[0]
		if bytes.Contains(document, kind) {
			size += len(document)
		} else {
			document = bytes.Repeat([]byte("\n"), bytes.Count(document, []byte("\n")))
		}
		kept = append(kept, document...)
	}
	file.Data = kept
	return file, size <= 2*policy.MaxSize
}

// pick returns the ConfigMap that has the policy's name or, with a warning, the only one that comes near it.
func (k *Keys) pick(all []yamldoc.Value) yamldoc.Value {
	named := func(test func(name string) bool) []yamldoc.Value {
		return slices.DeleteFunc(slices.Clone(all), func(v yamldoc.Value) bool {
			return !test(v.Get("metadata", "name").Text())
		})
	}
	found := named(func(name string) bool { return name == names.PolicyConfigMap })
	if len(found) == 0 {
		found = named(func(name string) bool { return len(all) == 1 || strings.Contains(name, names.PolicyConfigMap) })
	}
	if len(found) != 1 {
		all[0].Errorf("expected one ConfigMap named %s, found %d", names.PolicyConfigMap, len(found))
		return yamldoc.Value{}
	}
	if name := found[0].Get("metadata", "name"); name.Text() != names.PolicyConfigMap {
		k.warnf(name.Or(found[0]), "%s", strings.Join(policy.NearMiss(name.Text()), "; "))
	}
	if namespace := found[0].Get("metadata", "namespace"); cmp.Or(namespace.Text(), k.namespace) != k.namespace {
		k.Elsewhere = namespace.Text()
		k.warnf(namespace,
			"a ConfigMap in namespace %s is ignored: write \"namespace: %s\", "+
				"pass --team for a team's, or pass --namespace if taintkeeper is installed elsewhere",
			plaintext.Quote(namespace.Text()), k.namespace)
	}
	return found[0]
}

func (k *Keys) addData(file File, configMap yamldoc.Value) {
	lines, before := strings.Split(string(yamldoc.Text(file.Data)), "\n"), len(k.Files)
	for _, field := range []string{"data", "binaryData"} {
		for _, pair := range configMap.Get(field).Pairs() {
			if !policy.IsKey(pair.Name) {
				k.warnf(pair.Key, "key %s is ignored: only keys ending in .yaml, .yml or .json are read",
					plaintext.Quote(pair.Name))
				continue
			}
			data := []byte(pair.Value.Text())
			at := place{file: file.Name, key: pair.Name, line: pair.Value.Line(), indent: -1}
			if field == "binaryData" {
				var err error
				data, err = base64.StdEncoding.DecodeString(string(data))
				if err != nil {
					pair.Value.Errorf("binaryData is not base64: %v", err)
				}
			} else if pair.Value.IsLiteralBlock() {
				at.indent = indentOf(lines[min(at.line, len(lines)):])
			}
			k.add(at, data)
		}
	}
	if len(k.Files) == before {
		configMap.Errorf("the ConfigMap has no key ending in .yaml, .yml or .json")
	}
}

func (k *Keys) addConfirmation(v yamldoc.Value) {
	k.Rendered, k.Confirm = true, v.Text()
	if v.Tag() == "!!int" || v.Tag() == "!!float" {
		v.Errorf("YAML reads this hash as a number, which an annotation cannot hold; put it in quotes")
	}
}

func indentOf(lines []string) int {
	for _, line := range lines {
		if strings.TrimSpace(line) != "" {
			return len(line) - len(strings.TrimLeft(line, " "))
		}
	}
	return 0
}
