package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write docs/commands.md")

const referenceIntro = `<!-- "make docs" generates this page from the commands' help. -->
# Command reference

- Commands find the cluster as kubectl does, and take its flags. §--namespace§ is the one that taintkeeper is installed in,
  and defaults to §taintkeeper-system§. Only for §explain KIND/NAME§ is it the workload's.
- Any error exits with 1.
- §-f§ takes files and folders. Each file is one key of the ConfigMap, so files are joined in the order of their base names.
  In a folder, hidden files, §kustomization.yaml§ and test cases are passed over.
- §plan§, §explain§, §status§ and §backfill§ read a policy's sources with your credentials. A rule shows as frozen if its source
  cannot be read: by you in §plan§, by the replicas in §status§, and by either in the other two.
- §taintkeeper completion bash§ (or §zsh§, §fish§, §powershell§) sets up completion, also of node names and taints.
- A link named §kubectl-taintkeeper§ on your §PATH§ lets you write §kubectl taintkeeper§.
- Colour is used only on a terminal, and §NO_COLOR§ turns it off.

| Command | What it does |
|---|---|
`

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	var index, sections strings.Builder
	var describe func(parent *cobra.Command)
	describe = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			name := strings.TrimPrefix(cmd.CommandPath(), "taintkeeper ")
			fmt.Fprintf(&index, "| [%s](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)
			fmt.Fprintf(&sections, "\n## %s\n\n```text\n%s\n\n%s\n", name, cmd.UseLine(), cmp.Or(cmd.Long, cmd.Short+"."))
			for _, part := range [][2]string{{"Examples", cmd.Example}, {"Flags", cmd.LocalFlags().FlagUsages()}} {
				if part[1] != "" {
					fmt.Fprintf(&sections, "\n%s:\n%s\n", part[0], strings.TrimRight(part[1], "\n"))
				}
			}
			sections.WriteString("```\n")
			describe(cmd)
		}
	}
	describe(newRootCommand("taintkeeper"))

	const path = "../../docs/commands.md"
	want := strings.ReplaceAll(referenceIntro, "§", "`") + index.String() + sections.String()
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o600))
	}
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(got), "run make docs")
}

// commandLine finds a command at the start of a line, after a prompt or a pipe, or in backquotes.
var commandLine = regexp.MustCompile("(?m)(?:^ *\\$ |^  +|\\| |<\\(|`|^)taintkeeper ([^`|)>#\n]*)")

func TestEveryCommandInTheDocsExists(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	found := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		// Of prose, only what is in backquotes is a command.
		var code []string
		for i, part := range strings.Split(string(text), "```") {
			if i%2 == 0 {
				code = append(code, regexp.MustCompile("`[^`]*`").FindAllString(part, -1)...)
			} else if !strings.HasPrefix(part, "mermaid") {
				code = append(code, part)
			}
		}
		for _, match := range commandLine.FindAllStringSubmatch(strings.Join(code, "\n"), -1) {
			root, words := newRootCommand("taintkeeper"), strings.Fields(match[1])
			root.InitDefaultCompletionCmd()
			cmd, rest, err := root.Find(words)
			if found++; !assert.NoError(t, err, "%s: %s", page, match[0]) {
				continue
			}
			// Only the names are checked, since a value may be a placeholder.
			assert.NoError(t, cmd.ParseFlags(nil))
			assert.NoError(t, cmd.Flags().ParseAll(rest, func(*pflag.Flag, string) error { return nil }), "%s: %s", page, match[0])
		}
	}
	require.Greater(t, found, 50)
}
