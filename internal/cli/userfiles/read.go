// Package userfiles reads the files that commands are given: policies, bare or
// in a ConfigMap, and the output of kubectl get.
package userfiles

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/base/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Stdin is the name that messages give standard input.
const Stdin = "<stdin>"

// File is a file's name, as messages give it, and its content.
type File struct {
	Name string
	Data []byte
	// Found is whether it was found in a folder, and not named by the user.
	Found bool
}

// Read reads the named files, and stdin for "-". For a folder it reads the YAML and JSON
// files that are directly in it, but for hidden ones and kustomize's own.
func Read(paths []string, stdin io.Reader) (files []File, err error) {
	for _, path := range paths {
		var found []File
		if info, statErr := os.Stat(path); path != "-" && statErr == nil && info.IsDir() {
			found, err = readFolder(path)
		} else {
			found, err = readFile(path, stdin)
		}
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	return files, nil
}

func readFile(path string, stdin io.Reader) ([]File, error) {
	if path == "-" {
		data, err := io.ReadAll(stdin)
		return []File{{Name: Stdin, Data: data}}, err
	}
	data, err := os.ReadFile(path)
	return []File{{Name: path, Data: data}}, err
}

func readFolder(folder string) (files []File, err error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(folder, entry.Name())
		if entry.IsDir() || !policy.IsKey(name) || strings.HasPrefix(name, ".") || strings.HasPrefix(name, "kustomization.") {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		files = append(files, File{Name: path, Data: data, Found: true})
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("folder %s has no file ending in .yaml, .yml or .json", folder)
	}
	return files, nil
}

// Kind returns the kind of the file's first document, or "". A file that is too large for a policy is not parsed.
func (f File) Kind() string {
	if len(f.Data) > policy.MaxSize {
		return ""
	}
	var ignored yamldoc.Errors // Whoever reads the file for what it is reports them.
	for _, document := range yamldoc.Read(f.Name, f.Data, &ignored) {
		return document.Get("kind").Text()
	}
	return ""
}
