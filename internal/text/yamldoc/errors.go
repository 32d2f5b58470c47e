package yamldoc

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// Error is a mistake at a position in a file. Line and Column count from 1, and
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
