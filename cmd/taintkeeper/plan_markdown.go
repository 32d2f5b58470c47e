package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fatih/color"

	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// This file writes a plan as a comment for a pull request. Outside code there are only our own words,
// numbers and hashes, so that no name can become a link, a mention or a verdict.

const (
	// maxComment is in bytes. It leaves room for a workflow to add a heading, within GitHub's 65,536 characters.
	maxComment = 64_000
	// A list of more than unfolded lines is folded, and no line has more than maxLine characters.
	unfolded = 12
	maxLine  = 500
)

func planComment(all []answer[impact.Report]) string {
	var b strings.Builder
	if len(all) > 1 {
		b.WriteString("## " + overallVerdict(all) + "\n\n")
		// Each cluster has its verdict before any has details.
		verdicts := section{title: "Clusters"}
		for _, a := range all {
			verdicts.addf(color.Reset, "%s: %s", a.Context, verdictOf(a))
		}
		b.WriteString(verdicts.markdown(maxComment / 4))
	}
	for i, a := range all {
		// What one part leaves of its share goes to those after it.
		b.WriteString(clusterComment(a, (maxComment-b.Len())/(len(all)-i)))
	}
	return b.String()
}

func overallVerdict(all []answer[impact.Report]) string {
	admitting := slices.DeleteFunc(slices.Clone(all), func(a answer[impact.Report]) bool {
		return a.Result == nil || a.Result.Verdict != impact.Admitted
	})
	if len(admitting) == len(all) {
		return "Every cluster would admit this edit"
	}
	return fmt.Sprintf("%d of %d clusters would deny this edit, or could not be checked",
		len(all)-len(admitting), len(all))
}

func verdictOf(a answer[impact.Report]) string {
	switch {
	case a.Result == nil:
		return "This edit could not be planned"
	case a.Result.Verdict == impact.Denied:
		return "The cluster would deny this edit"
	case a.Result.Verdict == "":
		return "This edit was not compared with the policy in force"
	case a.Result.Confirmed:
		return "The cluster would admit this risky edit, which is confirmed"
	default:
		return "The cluster would admit this edit"
	}
}

// clusterComment has no more than room bytes.
func clusterComment(a answer[impact.Report], room int) string {
	text, sections := "### "+verdictOf(a), []section{}
	if a.Context != "" {
		name := plaintext.Clip(plaintext.Line(a.Context), maxLine)
		text += fmt.Sprintf(": %[1]s %[2]s %[1]s", ticksFor(name), name)
	}
	text += "\n\n"
	if a.Error != "" {
		sections = append(sections, listOf("Errors", color.Reset, strings.Split(a.Error, "\n")))
	}
	if r := a.Result; r != nil {
		text += fmt.Sprintf("**%s.** %s.\n\n", r.Summary(), hashesOf(r))
		if len(r.ToConfirm) > 0 && !r.Confirmed {
			text += fmt.Sprintf("To confirm it, give the ConfigMap the annotation `%s: %q`.\n\n",
				names.Confirm, r.Confirmation)
		}
		sections = slices.Concat(sections, groundsOf(r), sectionsOf(r), []section{
			listOf("Warnings", color.Reset, slices.Concat(r.Evictions(), r.Warnings)),
			listOf("Left out", color.Reset, r.Apart()), byNode(r),
		})
	}
	if len(text) > room {
		return ""
	}
	sections = slices.DeleteFunc(sections, func(s section) bool { return len(s.lines) == 0 })
	for i, s := range sections {
		text += s.markdown((room - len(text)) / (len(sections) - i))
	}
	return text
}

// byNode is empty if the changes by rule have named every node.
func byNode(r *impact.Report) section {
	s := section{title: "Changes, by node"}
	if len(r.Nodes) <= namesShown {
		return s
	}
	for _, n := range r.Nodes {
		var changes []string
		for _, line := range diffOf(n) {
			_, text := line.describe()
			changes = append(changes, text+aside(line.after))
		}
		s.addf(color.Reset, "%s  %s", n.Name, strings.Join(changes, ", "))
	}
	return s
}

// markdown returns as many of the lines as fit in room bytes, as code, and counts the rest.
func (s section) markdown(room int) string {
	const frame = 200 // The tags, and the line that counts the rest.
	var code strings.Builder
	fence, shown := "```", 0
	for _, line := range s.lines {
		text := plaintext.Clip(plaintext.Line(line.text), maxLine) + "\n"
		longer := max(fence, ticksFor(text))
		if frame+len(s.title)+2*len(longer)+code.Len()+len(text) > room {
			break
		}
		code.WriteString(text)
		fence, shown = longer, shown+1
	}
	if rest := len(s.lines) - shown; rest > 0 {
		fmt.Fprintf(&code, "(%s left out; -o json has them all)\n", plaintext.Count(rest, "line"))
	}
	block := fence + "text\n" + code.String() + fence + "\n\n"
	switch {
	case frame+len(s.title) > room:
		return ""
	case len(s.lines) > unfolded:
		return fmt.Sprintf("<details><summary>%s (%d lines)</summary>\n\n%s</details>\n\n",
			s.title, len(s.lines), block)
	default:
		return s.title + ":\n\n" + block
	}
}

var backticks = regexp.MustCompile("`+")

// ticksFor returns more backticks than the text has in a row.
func ticksFor(text string) string {
	return slices.Max(append(backticks.FindAllString(text, -1), "")) + "`"
}
