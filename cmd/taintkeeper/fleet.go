package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// This file runs a command that only reads, on one cluster or on several side by side.

const (
	// defaultClusterTimeout is for each of several clusters.
	defaultClusterTimeout = time.Minute
	// lastWords is how long a cluster's work gets, after its timeout, to say what it was waiting for.
	lastWords = 2 * time.Second
)

type fleetFlags struct {
	contexts []string
	timeout  time.Duration
}

func (o *fleetFlags) addTo(cmd *cobra.Command, timeoutUsage string) {
	cmd.Flags().StringSliceVar(&o.contexts, "contexts", nil,
		"Read the clusters of these kubeconfig contexts side by side, and exit with the worst status")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 0, timeoutUsage)
}

// limit returns the --timeout, or a default for it.
func (o *fleetFlags) limit(cmd *cobra.Command, byDefault time.Duration) time.Duration {
	switch {
	case cmd.Flags().Changed("timeout"):
		return o.timeout
	case len(o.contexts) > 0:
		return cmp.Or(byDefault, defaultClusterTimeout)
	default:
		return byDefault
	}
}

func (o *fleetFlags) check(cmd *cobra.Command) error {
	if !cmd.Flags().Changed("contexts") {
		return nil
	}
	for i, name := range o.contexts {
		o.contexts[i] = strings.TrimSpace(name)
		if slices.Contains(o.contexts[:i], o.contexts[i]) {
			return fmt.Errorf("--contexts has %s twice", plaintext.Quote(o.contexts[i]))
		}
	}
	// An unset variable in a script must not reach the current context.
	if len(o.contexts) == 0 || slices.Contains(o.contexts, "") {
		return errors.New("--contexts has an empty name")
	}
	for _, flag := range []string{"context", "cluster", "server", "nodes"} {
		if cmd.Flags().Changed(flag) {
			return fmt.Errorf("--contexts does not go with --%s", flag)
		}
	}
	return nil
}

// answer is what came of a command on one cluster.
type answer[T any] struct {
	Context  string `json:"context"`
	Error    string `json:"error"`
	ExitCode int    `json:"exitCode"`
	// Result is nil if the cluster could not be read.
	Result *T `json:",embed"`

	err error
	// said is what the command wrote to standard error.
	said []byte
}

func answerOf[T any](context string, result *T, err error) answer[T] {
	a := answer[T]{Context: context, Result: result, err: err}
	if code, ok := errors.AsType[exitCode](err); ok {
		a.ExitCode = int(code)
	} else if err != nil {
		a.Error, a.ExitCode = err.Error(), 1
	}
	return a
}

// reading is a command that reads a cluster.
type reading[T any] struct {
	// read may return an error beside a result, for the command's exit status.
	read  func(*cobra.Command, *clusterFlags) (*T, error)
	limit time.Duration
	text  func(printer, *T)
	// markdown is nil unless the command has that format.
	markdown func([]answer[T]) string
}

func (r reading[T]) run(cmd *cobra.Command, flags *clusterFlags, contexts []string, output *format) error {
	if len(contexts) > 0 {
		return r.runAll(cmd, flags, contexts, output)
	}
	ctx, cancel := withTimeout(cmd.Context(), r.limit)
	defer cancel()
	cmd.SetContext(ctx)
	a := r.ask(cmd, flags)
	var err error
	if output.name == "markdown" {
		_, err = fmt.Fprint(cmd.OutOrStdout(), r.markdown([]answer[T]{a}))
	} else if a.Result != nil {
		err = show(cmd, output, a.Result, nil, r.text)
	}
	return cmp.Or(err, a.err)
}

func (r reading[T]) ask(cmd *cobra.Command, flags *clusterFlags) answer[T] {
	result, err := r.read(cmd, flags)
	cause := context.Cause(cmd.Context())
	if cutShort := errors.Is(err, context.DeadlineExceeded) && cause != nil; cutShort && !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", cause, err)
	}
	return answerOf("", result, err)
}

// runAll prints each cluster's text as soon as it has it. The other formats keep the order of the contexts.
func (r reading[T]) runAll(cmd *cobra.Command, flags *clusterFlags, contexts []string, output *format) error {
	arrivals, all := make(chan answer[T], len(contexts)), make([]answer[T], len(contexts))
	for _, name := range contexts {
		go func() { arrivals <- r.askApart(*cmd, *flags, name) }()
	}
	out, isText := newPrinter(cmd.OutOrStdout()), !output.json && output.name != "markdown"
	for range contexts {
		a := <-arrivals
		all[slices.Index(contexts, a.Context)] = a
		for line := range strings.Lines(string(a.said)) {
			newPrinter(cmd.ErrOrStderr()).linef("%s: %s", a.Context, strings.TrimSuffix(line, "\n"))
		}
		if isText {
			r.printOne(out, a)
		}
	}
	var err error
	switch {
	case isText:
		rows := [][]string{{"CONTEXT", "EXIT STATUS", "ERROR"}}
		for _, a := range all {
			rows = append(rows, []string{a.Context, fmt.Sprint(a.ExitCode), orNone(plaintext.Clip(a.Error, 80))})
		}
		out.table(rows)
	case output.json:
		err = printJSON(cmd, map[string]any{"clusters": all})
	default:
		_, err = fmt.Fprint(cmd.OutOrStdout(), r.markdown(all))
	}
	for _, worst := range []exitCode{1, exitHeld, exitChanges} {
		if err == nil && slices.ContainsFunc(all, func(a answer[T]) bool { return a.ExitCode == int(worst) }) {
			return worst
		}
	}
	return err
}

func (r reading[T]) printOne(out printer, a answer[T]) {
	out.stylef(color.Bold, "== %s", a.Context)
	if a.Result != nil {
		r.text(out, a.Result)
	}
	if a.Error != "" {
		_, _ = fmt.Fprintln(out.out, describe(a.err))
	}
	out.blank()
}

// askApart works on copies of the command and its flags. It returns soon after the timeout even if the work
// does not, as when a credential plugin hangs.
func (r reading[T]) askApart(cmd cobra.Command, flags clusterFlags, name string) answer[T] {
	ctx, cancel := withTimeout(cmd.Context(), r.limit)
	defer cancel()
	var said bytes.Buffer
	cmd.SetContext(ctx)
	cmd.SetErr(&said)
	flags.overrides.CurrentContext = name
	done := make(chan answer[T], 1)
	go func() {
		a := r.ask(&cmd, &flags)
		a.Context, a.said = name, said.Bytes()
		done <- a
	}()
	givenUp := make(chan answer[T], 1)
	stop := context.AfterFunc(ctx, func() {
		time.Sleep(lastWords)
		givenUp <- answerOf[T](name, nil, context.Cause(ctx))
	})
	defer stop()
	select {
	case a := <-done:
		return a
	case a := <-givenUp:
		return a
	}
}
