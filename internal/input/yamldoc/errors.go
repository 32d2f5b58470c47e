package yamldoc

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/taintkeeper/taintkeeper/internal/plaintext"
)

// Error is a mistake at a place in a file. Line and Column count from 1, and
// are 0 where they are not known.
type Error struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
}

func (e Error) Error() string {
	place := e.File
	for _, n := range []int{e.Line, e.Column} {
		if n > 0 {
			place += ":" + strconv.Itoa(n)
		}
	}
	if place == "" {
		return e.Message
	}
	return place + ": " + e.Message
}

// Errors collects mistakes, so that one run reports all of them.
type Errors []Error

func (e Errors) Error() string {
	lines := make([]string, len(e))
	for i, one := range e {
		lines[i] = plaintext.Line(one.Error())
	}
	return strings.Join(lines, "\n")
}

// Unwrap lets errors.As find the first [Error].
func (e Errors) Unwrap() []error {
	all := make([]error, len(e))
	for i, one := range e {
		all[i] = one
	}
	return all
}

// Add records a mistake.
func (e *Errors) Add(file string, line, column int, format string, args ...any) {
	*e = append(*e, Error{File: file, Line: line, Column: column, Message: fmt.Sprintf(format, args...)})
}

// Err returns the mistakes in reading order, or nil if there are none. A
// mistake reached through several aliases is given once.
func (e Errors) Err() error {
	if len(e) == 0 {
		return nil
	}
	slices.SortFunc(e, func(a, b Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line),
			cmp.Compare(a.Column, b.Column), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(e)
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
	case len(choices) > 20:
		return "expected one of " + strings.Join(choices[:20], ", ") + ", ..."
	default:
		return "expected one of " + strings.Join(choices, ", ")
	}
}
