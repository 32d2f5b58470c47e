package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/audit/query"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
)

type auditCommand struct {
	cluster *clusterFlags
	query   query.Query
	follow  bool
	gaps    bool
	output  *format
}

func newAuditCommand(flags *clusterFlags) *cobra.Command {
	a := &auditCommand{cluster: flags}
	cmd := &cobra.Command{
		Use:   "audit [FILE]...",
		Short: "Show who was denied, and what was changed",
		Long: `Reads audit records from the journal and the logs of all replicas, or from files:
taintkeeper's own log, or the API server's audit log, also as EKS, AKS and GKE export
it. "-" is standard input. Other lines are passed over and counted, and a file in which
nothing is recognised is an error. With -o json it prints one record a line.

It says on standard error if records of the period may be missing. --gaps lists only those
gaps, and exits with 1 if there is one. Its JSON has "gaps", each with "from", "to" and "reason".`,
		Example: `  taintkeeper audit --node gpu-1 --decision denied --since 7d
  taintkeeper audit --gaps --since 30d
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
	f.StringVar(&filter.Team, "team", "", "Only this team's edits, and what its rules and guards did")
	f.StringSliceVar(&filter.Decisions, "decision", nil, "Only these decisions: "+strings.Join(decisions, ", "))
	f.Func("since", "Only from this `time` on: an age such as 2h or 7d, a date, or RFC 3339", timeFlag(&filter.Since))
	f.Func("until", "Only up to this `time`; a date means its first moment, in UTC", timeFlag(&filter.Until))
	f.BoolVarP(&a.follow, "follow", "f", false, "Go on printing records as they come")
	f.BoolVar(&a.gaps, "gaps", false, "List the periods of which the journal may lack records")
	a.output = addFormatFlag(cmd, "csv")
	completeFlag(cmd, "node", flags.completeNodes)
	completeFlag(cmd, "taint", flags.completeTaints)
	completeFlag(cmd, "decision", oneOf(decisions))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !filter.Until.IsZero() && filter.Until.Before(filter.Since) {
			return errors.New("--until is earlier than --since")
		}
		if err := checkTaintNames("--taint", filter.Taints); err != nil {
			return err
		}
		for _, d := range filter.Decisions {
			if !slices.Contains(decisions, d) {
				return fmt.Errorf("--decision %q: %s", d, plaintext.Hint(d, decisions))
			}
		}
		return nil
	}
	return cmd
}

func timeFlag(to *time.Time) func(string) error {
	return func(text string) (err error) {
		if age, err := times.ParseDuration(text); err == nil && age >= 0 {
			*to = time.Now().Add(-age)
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			*to, err = time.Parse(layout, text)
			if err == nil {
				return nil
			}
		}
		return fmt.Errorf(
			"expected an age such as 90m or 7d, a date in UTC such as %s, or a time such as 2006-01-02T15:04:05Z",
			time.DateOnly)
	}
}

func (a *auditCommand) run(cmd *cobra.Command, paths []string) (err error) {
	if a.gaps {
		return a.listGaps(cmd, paths)
	}
	notices, done := newPrinter(cmd.ErrOrStderr()), make(chan error, 1)
	show, shown := a.printer(cmd), 0
	go func() { done <- a.read(cmd, paths, notices) }()
	var ticks <-chan time.Time
	if a.follow {
		ticks = time.Tick(200 * time.Millisecond)
	}
	for reading := true; reading; {
		patience := time.Second
		select {
		case err = <-done:
			reading, patience = false, 0
		case <-cmd.Context().Done(): // A file or a node may be slow to answer, and is not waited for.
			reading, patience = false, 0
		case <-ticks:
		}
		if cmd.Context().Err() != nil && !a.follow {
			return exitInterrupted // What has been read would pass for all that there is.
		}
		records := a.query.Take(patience)
		shown += len(records)
		if err := show(records); err != nil {
			return err
		}
	}
	if shown == 0 && !a.follow && err == nil {
		notices.linef("No record matches.")
	}
	if skipped := a.query.Skipped(); skipped > 0 {
		notices.linef("Passed over %s with no audit record.", plaintext.Count(skipped, "line"))
	}
	return err
}

var auditHeader = []string{"TIME", "DECISION", "NODE", "USER", "CHANGES"}

// printer returns a function that prints records, and prints any header that must come before the first.
func (a *auditCommand) printer(cmd *cobra.Command) func([]audit.Record) error {
	out := newPrinter(cmd.OutOrStdout())
	each := func(show func(audit.Record) error) func([]audit.Record) error {
		return func(records []audit.Record) (err error) {
			for _, r := range records {
				err = cmp.Or(err, show(r))
			}
			return err
		}
	}
	switch {
	case a.output.json:
		return each(func(r audit.Record) error { return json.NewEncoder(out.out).Encode(r) })
	case a.output.name == "csv":
		writer := csv.NewWriter(out.out)
		_ = writer.WriteAll([][]string{query.CSVHeader}) // The next write fails too.
		return each(func(r audit.Record) error { return writer.WriteAll([][]string{query.CSVRow(r)}) })
	case a.follow: // A stream cannot be measured first, so its columns are fixed.
		show := func(row []string) {
			out.linef("%-20s  %-14s  %-24s  %-24s  %s", row[0], row[1], row[2], row[3], row[4])
		}
		show(auditHeader)
		return each(func(r audit.Record) error { show(auditRow(r)); return nil })
	default:
		return func(records []audit.Record) error {
			rows := [][]string{auditHeader}
			for _, r := range records {
				rows = append(rows, auditRow(r))
			}
			if len(records) > 0 {
				out.table(rows)
			}
			return nil
		}
	}
}

func (a *auditCommand) read(cmd *cobra.Command, paths []string, notices printer) error {
	if len(paths) == 0 {
		return a.readCluster(cmd, notices)
	}
	group, ctx := errgroup.WithContext(cmd.Context())
	for _, path := range paths {
		group.Go(func() (err error) {
			var file io.ReadCloser
			switch {
			case path == "-":
				file = io.NopCloser(interruptible(ctx, cmd.InOrStdin()))
			case a.follow:
				file, err = query.OpenTail(ctx, path)
			default:
				file, err = os.Open(path)
			}
			if err != nil {
				return err
			}
			defer file.Close()
			if err := a.query.Read(file); err != nil {
				return fmt.Errorf("%s: %w", cmp.Or(strings.TrimPrefix(path, "-"), userfiles.Stdin), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil || a.follow {
		return err
	}
	a.noteLateLogs(notices, "the files begin at %s, and say nothing of the time before")
	return nil
}

// connect does without an installation, since the journal outlasts it.
func (a *auditCommand) connect(cmd *cobra.Command) (kube.Cluster, error) {
	cluster, err := a.cluster.connect()
	if err != nil {
		return cluster, err
	}
	return cluster, requireInstalled(cmd, cluster, true)
}

func (a *auditCommand) readCluster(cmd *cobra.Command, notices printer) error {
	cluster, err := a.connect(cmd)
	if err != nil {
		return err
	}
	// The two readings overlap, since the nodes' clocks may differ from ours.
	since := time.Now().Add(-30 * time.Second)
	failed := func(err error) { notices.warnings(err.Error()) }
	err = a.query.ReadCluster(cmd.Context(), cluster, failed)
	a.noteGaps(cmd.Context(), cluster, notices)
	if !a.follow {
		return err
	}
	if err != nil {
		failed(err)
	}
	a.query.FollowPods(cmd.Context(), cluster, since, failed)
	return nil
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
	what := r.Summary()
	if r.Count > 1 {
		what += fmt.Sprintf(" [%d times since %s]", r.Count, times.Text(r.First))
	}
	if r.Stale {
		what += " [stale]"
	}
	if r.DryRun {
		what += " [dry run]"
	}
	return []string{times.Text(r.Time), string(r.Decision), cmp.Or(r.Node, "-"), cmp.Or(r.User, "(unknown)"), what}
}
