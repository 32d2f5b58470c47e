package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/audit/query"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
)

func (a *auditCommand) listGaps(cmd *cobra.Command, paths []string) error {
	if len(paths) > 0 {
		return errors.New("--gaps is about the journal in the cluster, and takes no file")
	}
	for _, name := range []string{"follow", "node", "user", "taint", "decision", "team"} {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--gaps lists periods, so it takes --since and --until, but not --%s", name)
		}
	}
	cluster, err := a.connect(cmd)
	if err != nil {
		return err
	}
	found, err := query.ReadCoverage(cmd.Context(), cluster, a.query.Filter)
	if err != nil {
		return err
	}
	out, rows := newPrinter(cmd.OutOrStdout()), [][]string{{"from", "to", "reason"}}
	for _, g := range found.Gaps {
		rows = append(rows, []string{times.Text(g.From), times.Text(g.To), g.Reason})
	}
	switch {
	case a.output.json:
		err = printJSON(cmd, found)
	case a.output.name == "csv":
		err = csv.NewWriter(out.out).WriteAll(rows)
	case len(found.Gaps) == 0:
		out.linef("The journal has no gap from %s to %s.", times.Text(found.From), times.Text(found.To))
	default:
		rows[0] = []string{"FROM", "TO", "REASON"}
		out.table(rows)
	}
	if err == nil && len(found.Gaps) > 0 {
		return exitCode(1)
	}
	return err
}

// gapsShown is how many gaps are named beside the records.
const gapsShown = 3

// noteGaps says which records of the period the cluster may not have.
func (a *auditCommand) noteGaps(ctx context.Context, cluster kube.Cluster, notices printer) {
	found, err := query.ReadCoverage(ctx, cluster, a.query.Filter)
	if err != nil {
		notices.warnings("it is not known whether the journal has a gap: " + err.Error())
		return
	}
	earlier := max(len(found.Gaps)-gapsShown, 0)
	if earlier > 0 {
		notices.warnings(fmt.Sprintf(
			"the journal has %s in this period; \"taintkeeper audit --gaps\" lists them, and the last are:",
			plaintext.Count(len(found.Gaps), "gap")))
	}
	for _, g := range found.Gaps[earlier:] {
		notices.warnings(fmt.Sprintf("records may be missing in the gap from %s to %s: %s",
			times.Text(g.From), times.Text(g.To), g.Reason))
	}
	if a.query.Filter.WantsLogs() {
		a.noteLateLogs(notices, "the pods' logs begin at %s; of the time before, only the journal's records are shown")
	}
}

// noteLateLogs says so if the period begins before the logs do.
func (a *auditCommand) noteLateLogs(notices printer, format string) {
	since, begin := a.query.Filter.Since, a.query.LogsBegin()
	if !since.IsZero() && begin.After(since) {
		notices.warnings(fmt.Sprintf(format, times.Text(begin)))
	}
}
