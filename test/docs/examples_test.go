// Package docs runs the examples in the README and the docs, so that none goes stale.
//
// A page's blocks run in order, on a cluster of its own. A yaml block that starts with
// "# NAME.yaml" is saved under that name, for the console blocks after it.
package docs

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

var update = flag.Bool("update", false, "write what the commands print into the docs")

var (
	block    = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	fileName = regexp.MustCompile(`^# (\S+\.yaml)\n`)
	// A command goes on in the next line if it ends in a pipe or a backslash.
	command = regexp.MustCompile(`(?m)^\$ ((?:.*[|\\]\n)*.*)\n`)
)

func pages(t *testing.T) []string {
	all, err := filepath.Glob(filepath.Join(cluster.Root(), "docs", "*.md"))
	require.NoError(t, err)
	return append(all, filepath.Join(cluster.Root(), "README.md"), filepath.Join(cluster.Root(), "CONTRIBUTING.md"),
		filepath.Join(cluster.Root(), "CHANGELOG.md"), filepath.Join(cluster.Root(), "SECURITY.md"))
}

// reader is somebody who follows one page, in a folder that has the examples.
type reader struct {
	harness.H
	dir string
	// outdated is whether some output differs from the page's. All are then written anew, so that their times fit together.
	outdated bool
}

func TestExamples(t *testing.T) {
	binary, err := cluster.Build(t.TempDir())
	require.NoError(t, err)
	for _, path := range pages(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			r := &reader{H: harness.H{T: t, Installation: &harness.Installation{Binary: binary}}, dir: t.TempDir()}
			r.Must(os.Symlink(filepath.Join(cluster.Root(), "examples"), filepath.Join(r.dir, "examples")))
			page := r.Read(path)
			if strings.Contains(page, "```console") {
				r.H = harness.Own(t, binary)
				r.Must(r.Install())
				r.Serve()
				r.Must(r.KeepOpening(t.Context()))
			}
			page = block.ReplaceAllStringFunc(page, func(whole string) string {
				parts := block.FindStringSubmatch(whole)
				return "```" + parts[1] + "\n" + r.follow(parts[1], parts[2]) + "```"
			})
			if *update && r.outdated {
				r.Must(os.WriteFile(path, []byte(page), 0o600))
			}
		})
	}
}

// follow checks a block, and returns what it should be.
func (r *reader) follow(language, text string) string {
	switch language {
	case "console":
		return r.session(text)
	case "yaml":
		r.file(text)
	case "json":
		r.ledger(text)
	case "sh":
		for _, target := range regexp.MustCompile(`(?m)^make (\S+)`).FindAllStringSubmatch(text, -1) {
			assert.Contains(r.T, r.Read(filepath.Join(cluster.Root(), "Makefile")), "\n"+target[1]+":")
		}
	case "text", "mermaid":
	default:
		r.T.Errorf("nothing checks a block of %q:\n%s", language, text)
	}
	return text
}

func (r *reader) succeeds(stdin, program string, args ...string) string {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdin = r.dir, strings.NewReader(stdin)
	out, err := cluster.Output(cmd)
	require.NoError(r.T, err, stdin)
	return out
}

func (r *reader) file(text string) {
	name := ""
	if match := fileName.FindStringSubmatch(text); match != nil {
		name = match[1]
		r.Must(os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600))
	}
	switch {
	case strings.Contains(text, "kind: TaintPolicy\n"):
		r.succeeds(text, r.Binary, "validate", "--strict", "-")
	case name == "values.yaml":
		helm, err := cluster.Tool("helm")
		r.Must(err)
		render := func(args ...string) string {
			return r.succeeds("", helm, append([]string{"template", filepath.Join(cluster.Root(), "deploy", "chart")}, args...)...)
		}
		assert.NotEqual(r.T, render(), render("--values", name), "these values have no effect:\n%s", text)
	default:
		require.NotEmpty(r.T, name, "give this block a name, and use it in a console block:\n%s", text)
	}
}

// ledger requires that the planner can use a ledger.
func (r *reader) ledger(text string) {
	var head struct{ Node string }
	r.Must(yaml.Unmarshal([]byte(text), &head))
	node := harness.Node("gpu-1", "pool=gpu")
	node.UID, node.Annotations = types.UID(head.Node), map[string]string{names.Ledger: text}
	assert.Empty(r.T, ledger.Read(node).Problem, text)
}

var (
	// Reading and a dry run may be repeated until the cluster has caught up. Writing may not.
	onlyReads = regexp.MustCompile(`^taintkeeper (status|explain|nodes|audit|history)\b|--dry-run=server`)
	// varying is what differs from run to run: ports, times, ages, and the name of a replica.
	varying = regexp.MustCompile(`127\.0\.0\.1:\d+|\d{4}-\d\d-\d\d(T[\d:]+Z)?|\b(\d+[dhms])+\b|(?m)^\S+ +\S+ +[0-9a-f]{16} +\S+ ago$`)
	spaces  = regexp.MustCompile(` +`)
)

func steady(output string) string {
	output = strings.ReplaceAll(spaces.ReplaceAllString(output, " "), "Birth policy: working\n", "") // Only Kubernetes 1.36 and later have it.
	return varying.ReplaceAllString(output, "*")
}

func (r *reader) session(text string) (result string) {
	outputs := command.Split(text, -1)[1:]
	for i, match := range command.FindAllStringSubmatch(text, -1) {
		var got string
		matches := func() error {
			if got = r.run(match[1]); steady(got) != steady(outputs[i]) {
				return fmt.Errorf("%sprinted\n%s\nbut the docs have\n%s\nrun make docs", match[0], got, outputs[i])
			}
			return nil
		}
		err := matches()
		if err != nil && onlyReads.MatchString(match[1]) {
			err = cluster.AwaitUpTo(15*time.Second, matches)
		}
		if err != nil && !*update {
			r.T.Fatal(err)
		}
		r.outdated = r.outdated || err != nil
		result += match[0] + got
		// A person is slower than the node controller.
		harness.Eventually(r.H, false, func() bool {
			return slices.ContainsFunc(r.Nodes(), func(node corev1.Node) bool { return cluster.Closed(&node) })
		})
	}
	return result
}

// run returns both streams, as a terminal shows them. Some commands are meant to fail.
func (r *reader) run(line string) string {
	cmd := r.Command("bash", "-c", line)
	cmd.Dir = r.dir
	cmd.Env = append(cmd.Env, "PATH="+strings.Join([]string{filepath.Dir(r.Binary), r.Programs, os.Getenv("PATH")}, string(os.PathListSeparator)))
	out, _ := cmd.CombinedOutput()
	return string(out)
}
