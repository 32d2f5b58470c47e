// Package plaintext keeps other people's text from acting on whatever shows it.
package plaintext

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Line escapes every character that is not printable, line breaks and terminal
// escapes among them.
func Line(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Lines is Line for each line of a text.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// Clip shortens a text to at most n characters, marking the cut.
func Clip(text string, n int) string {
	if utf8.RuneCountInString(text) <= n {
		return text
	}
	return string([]rune(text)[:n-3]) + "..."
}

// Count writes a number with its noun: "1 node", "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// Have writes a number with its noun and a verb that agrees: "1 node has", "2 nodes have".
func Have(n int, noun string) string {
	if n == 1 {
		return Count(n, noun) + " has"
	}
	return Count(n, noun) + " have"
}

// Some joins the first few items, and counts the rest.
func Some(items []string, few int) string {
	if len(items) <= few {
		return strings.Join(items, ", ")
	}
	return strings.Join(items[:few], ", ") + " and " + strconv.Itoa(len(items)-few) + " more"
}

// Quote makes a user's text safe and short enough for a message.
func Quote(text string) string {
	const most = 100
	if len(text) > most {
		return strconv.Quote(strings.ToValidUTF8(text[:most], "")) + "..."
	}
	return strconv.Quote(text)
}

// Nearest returns the choice that word is a slip for, or "".
func Nearest(word string, choices []string) (best string) {
	if len(word) > 64 {
		return ""
	}
	least := 1 + max(2, len(word)/3)
	for _, choice := range choices {
		if distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); distance < least {
			best, least = choice, distance
		}
	}
	return best
}

// Hint names the choice that word is a slip for, or else lists the choices.
func Hint(word string, choices []string) string {
	switch best := Nearest(word, choices); {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(choices) == 0:
		return "there is none to choose from"
	default:
		return "expected one of " + Some(choices, 20)
	}
}

// PasteHint names damage from copying and pasting, as a clause to follow the quoted text.
func PasteHint(text string) string {
	switch {
	case strings.ContainsRune(text, '\u00a0'):
		return ", which holds a no-break space (U+00A0) where YAML needs a plain space"
	case strings.ContainsAny(text, "“”‘’"):
		return ", which holds typographic quotes where YAML needs plain ones"
	case strings.Contains(text, "{{"):
		return ", which is a Helm or Go template; render it first"
	default:
		return ""
	}
}
