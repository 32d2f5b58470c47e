package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fatih/color"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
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
	pen.DisableColor()
	if p.terminal && os.Getenv("NO_COLOR") == "" {
		pen.EnableColor()
	}
	_, _ = fmt.Fprintln(p.out, pen.Sprint(plaintext.Line(fmt.Sprintf(format, args...))))
}

func (p printer) warnings(all ...string) {
	for _, warning := range all {
		p.stylef(color.FgYellow, "warning: %s", warning)
	}
}

// warn writes to standard error.
func warn(cmd *cobra.Command, all ...string) { newPrinter(cmd.ErrOrStderr()).warnings(all...) }

func (p printer) table(rows [][]string) {
	buffered := bufio.NewWriter(p.out) // A tabwriter writes each cell and each gap by itself.
	defer buffered.Flush()
	w := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = plaintext.Line(cell)
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
}

// printJSON writes as it goes. encoding/json would hold a large plan's whole text, twice.
// An empty list is never null.
func printJSON(cmd *cobra.Command, value any) error {
	return json.MarshalEncode(jsontext.NewEncoder(cmd.OutOrStdout(),
		jsonv1.DefaultOptionsV1(), json.FormatNilSliceAsNull(false), json.FormatNilMapAsNull(false),
		jsontext.WithIndent("  "), jsontext.EscapeForHTML(false)),
		value)
}

// show prints a command's result in the format that was asked for, unless working it out has failed.
func show[T any](cmd *cobra.Command, output *format, value T, err error, asText func(printer, T)) error {
	switch {
	case err != nil:
		return err
	case output.json:
		return printJSON(cmd, value)
	default:
		asText(newPrinter(cmd.OutOrStdout()), value)
		return nil
	}
}

// format is the value of -o.
type format struct {
	name    string
	choices []string
	json    bool
}

// addFormatFlag offers text, JSON, and any others.
func addFormatFlag(cmd *cobra.Command, others ...string) *format {
	f := &format{choices: append([]string{"text", "json"}, others...)}
	cmd.Flags().VarP(f, "output", "o", "Output format: "+strings.Join(f.choices, ", "))
	completeFlag(cmd, "output", oneOf(f.choices))
	return f
}

func (f *format) Type() string   { return "format" }
func (f *format) String() string { return "" }

func (f *format) Set(value string) error {
	if !slices.Contains(f.choices, value) && value != "table" {
		return errors.New("expected one of " + strings.Join(f.choices, ", "))
	}
	f.name, f.json = value, value == "json"
	return nil
}

// statusLine shows a line that changes. Where that cannot be redrawn, it prints it now and then.
type statusLine struct {
	printer
	last time.Time
}

func newStatusLine(cmd *cobra.Command) *statusLine {
	return &statusLine{newPrinter(cmd.ErrOrStderr()), time.Now()}
}

func (p *statusLine) show(text string) {
	switch {
	case p.terminal:
		_, _ = fmt.Fprint(p.out, "\r\x1b[K"+plaintext.Line(text))
	case text != "" && time.Since(p.last) > 10*time.Second:
		p.last = time.Now()
		p.linef("%s", text)
	}
}

// ask returns nil if the user says yes. instead names the flags that say so where there is no terminal.
func ask(cmd *cobra.Command, cluster kube.Cluster, question, instead string) error {
	if file, ok := cmd.InOrStdin().(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return errors.New("nothing was written, because there is no terminal to ask on; pass " + instead)
	}
	_, _ = fmt.Fprint(cmd.ErrOrStderr(), plaintext.Line(question+" on cluster "+cluster.Name)+"? [y/N] ")
	answer, _ := bufio.NewReader(interruptible(cmd.Context(), cmd.InOrStdin())).ReadString('\n') // No answer is no.
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer != "y" && answer != "yes" {
		return errors.New("nothing was written")
	}
	return nil
}
