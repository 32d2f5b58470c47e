package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/taintkeeper/taintkeeper/internal/manifests"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
)

// printer writes for people. Every line is escaped, since names, messages and
// annotations come from anyone who can write to the cluster.
type printer struct {
	out      io.Writer
	terminal bool
}

func newPrinter(out io.Writer) printer {
	file, ok := out.(*os.File)
	return printer{out: out, terminal: ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (p printer) linef(format string, args ...any) {
	_, _ = fmt.Fprintln(p.out, plaintext.Line(fmt.Sprintf(format, args...)))
}

func (p printer) blank() { p.linef("") }

func (p printer) stylef(style color.Attribute, format string, args ...any) {
	pen := color.New(style)
	if pen.DisableColor(); p.terminal && os.Getenv("NO_COLOR") == "" {
		pen.EnableColor()
	}
	_, _ = fmt.Fprintln(p.out, pen.Sprint(plaintext.Line(fmt.Sprintf(format, args...))))
}

func (p printer) warnings(all []string) {
	for _, warning := range all {
		p.stylef(color.FgYellow, "warning: %s", warning)
	}
}

func (p printer) table(rows [][]string) {
	w := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = plaintext.Line(cell)
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
}

func printJSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// format is the value of -o.
type format struct{ json bool }

func addFormatFlag(cmd *cobra.Command) *format {
	f := &format{}
	cmd.Flags().VarP(f, "output", "o", "Output format: text or json")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)))
	return f
}

func (f *format) Type() string   { return "format" }
func (f *format) String() string { return "" }

func (f *format) Set(value string) error {
	if f.json = value == "json"; !f.json && value != "text" && value != "table" {
		return errors.New("expected text or json")
	}
	return nil
}

// readFiles reads the named files, and standard input for "-".
func readFiles(cmd *cobra.Command, paths []string) ([]manifests.File, error) {
	files := make([]manifests.File, len(paths))
	for i, path := range paths {
		var err error
		if files[i].Name = path; path == "-" {
			files[i].Name = "<stdin>"
			files[i].Data, err = io.ReadAll(cmd.InOrStdin())
		} else {
			files[i].Data, err = os.ReadFile(path)
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
