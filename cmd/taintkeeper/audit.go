package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/auditquery"
	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

type auditCommand struct {
	cluster *clusterFlags
	query   auditquery.Query
	follow  bool
	output  *format
}

func newAuditCommand(flags *clusterFlags) *cobra.Command {
	a := &auditCommand{cluster: flags}
	cmd := &cobra.Command{
		Use:   "audit [FILE]...",
		Short: "Show who was denied, and what was changed",
		Long: `Reads audit records from the logs of all replicas, or from files: taintkeeper's
own log, or the API server's audit log. "-" is standard input. Other lines are
passed over and counted. With -o json it prints one record a line.`,
		Example: `  taintkeeper audit --node gpu-1 --decision denied --since 24h
  taintkeeper audit --follow
  zcat kube-apiserver-audit.log.gz | taintkeeper audit -`,
		RunE: a.run,
	}
	var decisions []string
	for _, d := range audit.Decisions {
		decisions = append(decisions, string(d))
	}
	f, filter := cmd.Flags(), &a.query.Filter
	f.StringSliceVar(&filter.Nodes, "node", nil, "Only these nodes")
	f.StringArrayVar(&filter.Users, "user", nil, "Only writes by this user")
	f.StringSliceVar(&filter.Taints, "taint", nil, "Only these taints: KEY, KEY:EFFECT or KEY=VALUE:EFFECT")
	f.StringSliceVar(&filter.Decisions, "decision", nil, "Only these decisions: "+strings.Join(decisions, ", "))
	f.Func("since", "Only from this `time` on: an age such as 2h, a date, or RFC 3339", timeFlag(&filter.Since))
	f.Func("until", "Only up to this `time`; a date means its first moment, in UTC", timeFlag(&filter.Until))
	f.BoolVarP(&a.follow, "follow", "f", false, "Go on printing records as they come")
	a.output = addFormatFlag(cmd)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", flags.completeNodes))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("decision", cobra.FixedCompletions(decisions, cobra.ShellCompDirectiveNoFileComp)))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for i, text := range filter.Taints {
			if pair, effectText, found := strings.Cut(text, ":"); found {
				effect, err := taint.ParseEffect(effectText)
				if err != nil {
					return fmt.Errorf("--taint: %w", err)
				}
				filter.Taints[i] = strings.TrimSuffix(pair, "=") + ":" + string(effect)
			}
		}
		for _, d := range filter.Decisions {
			if !slices.Contains(decisions, d) {
				return fmt.Errorf("--decision %q: %s", d, yamldoc.Hint(d, decisions))
			}
		}
		return nil
	}
	return cmd
}

func timeFlag(to *time.Time) func(string) error {
	return func(text string) (err error) {
		if age, err := time.ParseDuration(text); err == nil {
			*to = time.Now().Add(-age)
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if *to, err = time.Parse(layout, text); err == nil {
				return nil
			}
		}
		return fmt.Errorf("expected an age such as 90m or 48h, a date in UTC such as %s, or a time such as 2006-01-02T15:04:05Z", time.DateOnly)
	}
}

var auditHeader = []string{"TIME", "DECISION", "NODE", "USER", "CHANGES"}

func (a *auditCommand) run(cmd *cobra.Command, paths []string) error {
	out, notices := newPrinter(cmd.OutOrStdout()), newPrinter(cmd.ErrOrStderr())
	encoder := json.NewEncoder(out.out)
	// A stream cannot be measured first, so its columns are fixed.
	streamRow := func(row []string) {
		out.linef("%-20s  %-10s  %-24s  %-24s  %s", row[0], row[1], row[2], row[3], row[4])
	}
	var records []audit.Record
	switch {
	case !a.follow:
		a.query.Found = func(r audit.Record) { records = append(records, r) }
	case a.output.json:
		a.query.Found = func(r audit.Record) { _ = encoder.Encode(r) }
	default:
		streamRow(auditHeader)
		a.query.Found = func(r audit.Record) { streamRow(auditRow(r)) }
	}
	err := a.read(cmd, paths, notices)

	slices.SortStableFunc(records, func(a, b audit.Record) int { return a.Time.Compare(b.Time) })
	rows := [][]string{auditHeader}
	for _, r := range records {
		if !a.output.json {
			rows = append(rows, auditRow(r))
		} else if err := encoder.Encode(r); err != nil {
			return err
		}
	}
	if len(rows) > 1 {
		out.table(rows)
	} else if len(records) == 0 && !a.follow && err == nil {
		notices.linef("No record matches.")
	}
	if skipped := a.query.Skipped(); skipped > 0 {
		notices.linef("Passed over %s with no audit record. A record is one line of JSON.", plaintext.Count(skipped, "line"))
	}
	return err
}

func (a *auditCommand) read(cmd *cobra.Command, paths []string, notices printer) error {
	if len(paths) == 0 {
		cluster, err := a.cluster.connect()
		if err != nil {
			return err
		}
		if a.follow {
			return a.query.FollowPods(cmd.Context(), cluster, func(err error) { notices.warnings([]string{err.Error()}) })
		}
		return a.query.ReadPods(cmd.Context(), cluster)
	}
	group, ctx := errgroup.WithContext(cmd.Context())
	for _, path := range paths {
		group.Go(func() error {
			if path == "-" {
				return a.query.Read(interruptible(ctx, cmd.InOrStdin()))
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			if a.follow {
				return a.query.Read(auditquery.Tail(ctx, file))
			}
			return a.query.Read(file)
		})
	}
	return group.Wait()
}

// interruptible ends when ctx does, which a read of standard input would not.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { _ = writer.Close() })
	go func() {
		_, err := io.Copy(writer, from)
		writer.CloseWithError(err)
	}()
	return reader
}

func auditRow(r audit.Record) []string {
	var changes []string
	for _, c := range slices.Concat(r.Changes, r.LabelChanges) {
		changes = append(changes, fmt.Sprintf("%s (%s)", c, c.Rule))
	}
	what := strings.Join(changes, ", ")
	if what == "" {
		what = plaintext.Clip(r.Message, 120)
	}
	if what == "" {
		what = "the ledger only"
	}
	if r.DryRun {
		what += " [dry run]"
	}
	return []string{r.Time.UTC().Format(time.RFC3339), string(r.Decision), r.Node, r.User, what}
}
