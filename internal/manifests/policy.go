// Package manifests reads the files that commands are given: policies, bare or
// in a ConfigMap, and the output of kubectl get.
package manifests

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// File is a file's name, as messages give it, and its content.
type File struct {
	Name string
	Data []byte
}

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

// Policy joins files as the keys of one ConfigMap would be joined. A file holds
// policy documents, or manifests with the policy ConfigMap among them. warn is
// told of whatever in a manifest the cluster would not read.
func Policy(files []File, warn func(string)) (*policy.Policy, error) {
	var errs yamldoc.Errors
	keys, places := map[string][]byte{}, map[string]place{}
	for _, file := range files {
		found := configMapKeys(file, &errs, places, warn)
		if found == nil {
			found = map[string][]byte{file.Name: file.Data}
		}
		maps.Copy(keys, found)
	}
	if err := errs.Err(); err != nil {
		return nil, err
	}
	p, err := policy.Parse(keys)
	if mistakes, ok := errors.AsType[yamldoc.Errors](err); ok {
		for i, mistake := range mistakes {
			if at, inManifest := places[mistake.File]; inManifest {
				mistakes[i] = at.locate(mistake)
			}
		}
	}
	return p, err
}

// place is where a ConfigMap's key stands in a manifest.
type place struct {
	file, key string
	line      int
	// indent is that of a | block, whose lines are the file's own. Otherwise it is -1.
	indent int
}

func (p place) locate(e yamldoc.Error) yamldoc.Error {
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

// configMapKeys returns nil for a file that has no ConfigMap in it.
func configMapKeys(file File, errs *yamldoc.Errors, places map[string]place, warn func(string)) map[string][]byte {
	var fileErrs yamldoc.Errors
	var all, named, bare []yamldoc.Value
	for _, object := range Objects(file, &fileErrs) {
		switch object.Get("kind").Text() {
		case "TaintPolicy":
			bare = append(bare, object)
		case "ConfigMap":
			all = append(all, object)
			if object.Get("metadata", "name").Text() == names.PolicyConfigMap {
				named = append(named, object)
			}
		}
	}
	if len(all) == 0 {
		return nil // Parse reads the file again, and reports what is wrong with it.
	}
	defer func() { *errs = append(*errs, fileErrs...) }()
	if len(named) == 0 && len(all) == 1 {
		named = all
		warn(fmt.Sprintf("%s: taintkeeper reads only a ConfigMap named %s", all[0].Place(), names.PolicyConfigMap))
	}
	for _, document := range bare {
		document.Errorf("a policy document cannot stand beside a ConfigMap; put it in the ConfigMap, or in a file of its own")
	}
	if len(named) != 1 {
		all[0].Errorf("expected one ConfigMap named %s, found %d", names.PolicyConfigMap, len(named))
		return map[string][]byte{}
	}

	lines := strings.Split(string(yamldoc.Text(file.Data)), "\n")
	configMap := &corev1.ConfigMap{BinaryData: map[string][]byte{}}
	for _, field := range []string{"data", "binaryData"} {
		for _, pair := range named[0].Get(field).Pairs() {
			data := []byte(pair.Value.Text())
			at := place{file: file.Name, key: pair.Name, line: pair.Value.Line(), indent: -1}
			if field == "binaryData" {
				var err error
				if data, err = base64.StdEncoding.DecodeString(string(data)); err != nil {
					pair.Value.Errorf("binaryData is not base64: %v", err)
				}
			} else if pair.Value.IsLiteralBlock() {
				at.indent = indentOf(lines[min(at.line, len(lines)):])
			}
			name := fmt.Sprintf("%s:%s", file.Name, pair.Name)
			configMap.BinaryData[name], places[name] = data, at
		}
	}
	keys := policy.Files(configMap)
	for _, name := range slices.Sorted(maps.Keys(configMap.BinaryData)) {
		if _, read := keys[name]; !read {
			warn(name + " is ignored: only keys ending in .yaml, .yml or .json are read")
		}
	}
	if len(keys) == 0 {
		named[0].Errorf("the ConfigMap has no key ending in .yaml, .yml or .json")
	}
	return keys
}

func indentOf(lines []string) int {
	for _, line := range lines {
		if strings.TrimSpace(line) != "" {
			return len(line) - len(strings.TrimLeft(line, " "))
		}
	}
	return 0
}
