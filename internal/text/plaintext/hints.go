package plaintext

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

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
