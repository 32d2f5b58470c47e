// Package userfiles reads the files that commands are given: policies, bare or
// in a ConfigMap, and the output of kubectl get.
package userfiles

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Stdin is the name that messages give standard input.
const Stdin = "<stdin>"

// File is a file's name, as messages give it, and its content.
type File struct {
	Name string
	Data []byte
	// Found is whether it was found in a folder, and not named by the user. Nested is whether that was in a subfolder.
	Found, Nested bool
}

// Limits on what one command reads, in bytes.
const (
	// MaxFiles is for policies, cases and what is imported, all together.
	// It leaves room for a policy among a whole cluster's manifests.
	MaxFiles = 64 << 20
	// maxDump is for one file with the output of kubectl get.
	maxDump = 2 << 30
)

// Read reads the named files, and stdin for "-". For a folder it reads the YAML and JSON
// files in it and in its subfolders, but for hidden ones and kustomize's own.
func Read(paths []string, stdin io.Reader) (files []File, err error) {
	room := int64(MaxFiles)
	for _, path := range paths {
		found, err := list(path)
		if err != nil {
			return nil, err
		}
		for _, f := range found {
			one, err := ReadOne(f.Name, stdin, MaxFiles)
			room -= int64(len(one.Data))
			if err == nil && room < 0 {
				err = fmt.Errorf("with %s the files are larger than the limit of %d MiB in all", one.Name, MaxFiles>>20)
			}
			if err != nil {
				return nil, err
			}
			f.Name, f.Data = one.Name, one.Data
			files = append(files, f)
		}
	}
	return files, nil
}

// ReadOne reads one file, or stdin for "-".
// It refuses one that is larger than the limit before reading it, if its size is known.
func ReadOne(path string, stdin io.Reader, limit int64) (File, error) {
	return readWith(path, stdin, limit, func(from io.Reader, _ int64) ([]byte, error) { return io.ReadAll(from) })
}

func readWith(
	path string, stdin io.Reader, limit int64, read func(from io.Reader, size int64) ([]byte, error),
) (_ File, err error) {
	f, from, size := File{Name: Stdin}, stdin, int64(0)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return f, err
		}
		defer file.Close()
		f.Name, from = path, file
	}
	if file, isFile := from.(*os.File); isFile {
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return f, fmt.Errorf("%s is a folder; name one file", f.Name)
		} else if err == nil {
			size = info.Size()
		}
	}
	limited := &io.LimitedReader{R: from, N: limit + 1}
	if size <= limit {
		f.Data, err = read(limited, size)
	}
	if size > limit || limited.N == 0 {
		return f, fmt.Errorf("%s is larger than the limit of %d MiB", f.Name, limit>>20)
	}
	return f, err
}

// list returns the files that a path stands for, unread.
func list(path string) (files []File, err error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []File{{Name: path}}, nil
	}
	files, err = listFolder(path, nil, policy.IsKey)
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("folder %s has no file ending in .yaml, .yml or .json", path)
	}
	return files, err
}

// IsTemplate reports whether a file's name says that it must be rendered before it can be read.
func IsTemplate(name string) bool {
	return slices.Contains([]string{".j2", ".tpl", ".tmpl", ".tftpl", ".gotmpl"}, filepath.Ext(name))
}

// Templates returns the templates that Read passes over in those of the paths that are folders.
func Templates(paths []string) (all []File) {
	for _, path := range paths {
		found, _ := listFolder(path, nil, IsTemplate) // Read reports a folder that cannot be listed.
		all = append(all, found...)
	}
	return all
}

// listFolder follows links, but not one that leads back to a folder above it. wanted is given names in lower case.
func listFolder(folder string, above []os.FileInfo, wanted func(name string) bool) (files []File, err error) {
	self, err := os.Stat(folder)
	if err != nil || slices.ContainsFunc(above, func(other os.FileInfo) bool { return os.SameFile(self, other) }) {
		return nil, err
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(folder, entry.Name())
		switch info, statErr := os.Stat(path); {
		case strings.HasPrefix(name, ".") || strings.HasPrefix(name, "kustomization."):
		case statErr == nil && info.IsDir():
			nested, err := listFolder(path, append(above, self), wanted)
			if err != nil {
				return nil, err
			}
			files = append(files, nested...)
		case wanted(strings.ToLower(name)):
			files = append(files, File{Name: path, Found: true, Nested: len(above) > 0})
		}
	}
	return files, err
}

// Policies returns those of the files that are meant for the policy. One in a subfolder may be a part of
// it, or a draft or another cluster's. Either guess could do harm, so it must have been named too.
func Policies(files []File) (own []File, err error) {
	own = slices.DeleteFunc(slices.Clone(files), func(f File) bool { return f.Nested })
	for _, f := range files {
		isNamed := func(other File) bool { return filepath.Clean(other.Name) == f.Name }
		if f.Nested && holdsPolicy.Match(yamldoc.Text(f.Data)) && !slices.ContainsFunc(own, isNamed) {
			return nil,
				fmt.Errorf("%s is a policy in a subfolder; "+
					"to have it read, name %s too, and to leave it out, name the files and not their folder",
					f.Name, filepath.Dir(f.Name))
		}
	}
	return own, nil
}

// holdsPolicy also matches a kind that is mistyped, and test cases.
var holdsPolicy = regexp.MustCompile(`(?i)\bkind\W+taint\W?polic|apiVersion\W+taintkeeper\.io/`)

// Kind returns the kind that the file's documents share.
// It is "" if they differ, and for a file that is too large for a policy.
func (f File) Kind() string {
	if len(f.Data) > policy.MaxSize {
		return ""
	}
	var ignored yamldoc.Errors // Whoever reads the file for what it is reports them.
	kinds := sets.New[string]()
	for _, document := range yamldoc.Read(f.Name, f.Data, &ignored) {
		kinds.Insert(document.Get("kind").Text())
	}
	if kinds.Len() != 1 {
		return ""
	}
	return kinds.UnsortedList()[0]
}
