package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/renderer/html"

	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
)

// untainted returns a file of nodes, each in a pool of its own.
func untainted(t *testing.T, count int) string {
	nodes := "kind: List\nitems:\n"
	for i := range count {
		nodes += fmt.Sprintf("- {kind: Node, metadata: {name: n%d, labels: {pool: p%[1]d}}}\n", i)
	}
	return file(t, nodes)
}

func ruleFor(pool int, more string) string {
	return fmt.Sprintf("- {name: r%d, nodeSelector: pool=p%[1]d, taints: 'k:NoSchedule', %s}\n", pool, more)
}

func TestAnOldSnapshotsDriftIsCountedApart(t *testing.T) {
	nodes, main := untainted(t, 3), header+"rules:\n"+ruleFor(0, "")
	for edited, want := range map[string]string{
		main:                                   "<nil> [] [n0]",
		main + "# a comment":                   "<nil> [] [n0]",
		main + ruleFor(1, ""):                  "exit status 2 [{n1 [k:NoSchedule] []}] [n0]",
		header + "rules: []":                   "exit status 2 [{n0 [] [k:NoSchedule]}] [n0]",
		strings.Replace(main, "k:", "k=v:", 1): "exit status 2 [{n0 [k=v:NoSchedule] [k:NoSchedule]}] [n0]",
	} {
		out, err := run("", "plan", "--exit-code", "-ojson", "-f", file(t, edited), "--against", file(t, main), "--nodes", nodes)
		var r struct {
			Nodes []struct {
				Name        string
				Add, Remove []string
			}
			DueAnyway []string
		}
		require.NoError(t, json.Unmarshal([]byte(out), &r), out)
		assert.Equal(t, want, fmt.Sprint(err, r.Nodes, r.DueAnyway), edited)
		assert.NotContains(t, out, "null")
	}
}

func TestWhatIsHeldOrQueuedAnywayIsNotBlamedOnAComment(t *testing.T) {
	for _, fields := range []string{"taints: 'k:NoExecute'", "taints: 'k:NoExecute', maxUnavailable: 1", "taints: 'k:NoSchedule', when: 'true', for: 1h"} {
		main := header + "rules: [{name: r, allNodes: true, " + fields + "}]\n"
		out, err := run("", "plan", "--exit-code", "-f", file(t, main+"# a comment"), "--against", file(t, main), "--nodes", untainted(t, 3))
		require.NoError(t, err, out)
		assert.Contains(t, out, "Not counted: ")
		assert.True(t, strings.HasSuffix(out, "\n0 of 3 nodes will change\n"), out)
		assert.NotContains(t, out, "rolls through")
	}
}

func TestCheckOfflineGoesByTheRenderedConfirmation(t *testing.T) {
	rendered := func(more, confirm string) string {
		return file(t, fmt.Sprintf("kind: ConfigMap\nmetadata: {name: taintkeeper-policy, annotations: {taintkeeper.io/confirm: %s}}\ndata: {p.yaml: %q}",
			confirm, header+"rules:\n"+ruleFor(0, more)))
	}
	nodes := untainted(t, 1)
	out, err := run("", "validate", rendered("", "''"))
	require.NoError(t, err)
	hash := strings.TrimSpace(out[strings.LastIndex(out, " "):])
	for _, c := range []struct{ before, after, want, says string }{
		{"", "", "exit status 1", `annotation taintkeeper.io/confirm: "` + hash + `"`},
		{"", "0123456789abcdef", "exit status 1", "would deny"},
		{"", "0123456789abcdef," + hash, "<nil>", "The ConfigMap confirms this edit"},
		{hash, hash, "exit status 1", hash + "," + hash},
	} {
		out, err := run("", "plan", "--check", "--nodes", nodes, "-f", rendered("", "'"+c.after+"'"), "--against", rendered("protected: true", "'"+c.before+"'"))
		assert.Equal(t, c.want, fmt.Sprint(err), c)
		assert.Contains(t, out, c.says)
	}
	_, err = run("", "plan", "--check", "--nodes", nodes, "-f", rendered("", "''"))
	assert.ErrorContains(t, err, "name it with --against")
	_, err = run("", "validate", rendered("", "1234567890123456"))
	assert.ErrorContains(t, err, "put it in quotes")
}

// prose returns a comment as HTML, without what is in code.
func prose(t *testing.T, comment string) string {
	var page strings.Builder
	require.NoError(t, goldmark.New(goldmark.WithRendererOptions(html.WithUnsafe())).Convert([]byte(comment), &page))
	return regexp.MustCompile(`(?s)<code.*?</code>`).ReplaceAllString(page.String(), "")
}

func TestUsersTextStaysTextInAComment(t *testing.T) {
	for _, name := range []string{"```", "````` @mine", "</details><h1>@mine</h1>", "![mine](http://mine)", "` @mine `"} {
		rules := fmt.Sprintf("rules: [{name: %q, nodeSelector: pool=p0, taints: 'k:NoSchedule', maxUnavailable: 1}, {name: mine, nodeNames: x, labels: {a: b}}]", name)
		out, err := run("", "plan", "-omarkdown", "-f", file(t, header+rules), "--against", file(t, header+"rules: []"), "--nodes", untainted(t, 1))
		require.NoError(t, err)
		assert.True(t, strings.HasPrefix(out, "### The cluster would admit this edit\n"), out)
		assert.Contains(t, out, "\n"+name+"\n")
		assert.NotContains(t, prose(t, out), "mine")

		failed := answer[impact.Report]{Context: name + "\n# mine", Error: "mine\n" + name + "\n# mine"}
		assert.NotContains(t, prose(t, planComment([]answer[impact.Report]{failed, failed})), "mine")
	}
}

func TestALongCommentIsFoldedAndFits(t *testing.T) {
	rules := "rules:\n"
	for i := range 2000 {
		rules += ruleFor(i, "")
	}
	out, err := run("", "plan", "--check", "-omarkdown", "-f", file(t, header+rules), "--against", file(t, header+"rules: []"), "--nodes", untainted(t, 2000))
	require.Equal(t, exitCode(1), err)
	assert.True(t, strings.HasPrefix(out, "### The cluster would deny this edit\n"))
	assert.Contains(t, out, "it closes 2000 of 2000 running nodes")
	assert.Contains(t, out, "lines left out")
	assert.Less(t, len(out), 65_000)
	assert.Equal(t, []int{2, 2}, []int{strings.Count(prose(t, out), "<details>"), strings.Count(prose(t, out), "</details>")})

	for _, clusters := range []int{2, 30, 2000} {
		all := make([]answer[impact.Report], clusters)
		for i := range all {
			all[i] = answer[impact.Report]{Context: fmt.Sprint("c", i), Error: strings.Repeat(strings.Repeat("`", 700)+"\n", 100)}
		}
		assert.Less(t, len(planComment(all)), 65_000)
	}
}

func TestFlagsThatWouldReachTheWrongCluster(t *testing.T) {
	for args, want := range map[string]string{
		"status --contexts=":                   "an empty name",
		"status --contexts=a,,b":               "an empty name",
		"status --contexts=a,a":                "twice",
		"status --contexts=a --context=b":      "does not go with --context",
		"plan --contexts=a --nodes=nodes.json": "does not go with --nodes",
		"status --wait --policy=":              "is not a hash",
		"status --policy=0123456789abcdef":     "goes with --wait",
	} {
		_, err := run("", strings.Fields(args)...)
		assert.ErrorContains(t, err, want, args)
	}
}
