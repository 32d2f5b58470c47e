package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/taintkeeper/taintkeeper/internal/health"
)

func newStatusCommand(flags *clusterFlags) *cobra.Command {
	var output *format
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Check the policy, the nodes, the certificate and the webhooks",
		Long: `Shows the policy in force and each rule's nodes, and proves with dry runs that the
API server reaches the webhooks. Exits with 1, and says what to do, if something is wrong.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			s, err := flags.open(ctx)
			if err != nil {
				return err
			}
			s.readSources(ctx, s.policies.Policy())
			if err := s.readNodes(ctx, s.policies.Policy()); err != nil {
				return err
			}
			status := health.Check(ctx, s.cluster, s.policies, s.nodes, s.sources)
			if output.json {
				err = printJSON(cmd, status)
			} else {
				printStatus(newPrinter(cmd.OutOrStdout()), status)
			}
			if err == nil && len(status.Problems) > 0 {
				return exitCode(1)
			}
			return err
		},
	}
	output = addFormatFlag(cmd)
	return cmd
}

func printStatus(out printer, s health.Status) {
	inForce := orNone(s.Policy)
	if s.Paused {
		inForce += ", paused: backfill stands still"
	}
	certificate := "managed by " + s.Certificate.Manager + ", expiry unknown"
	if end := s.Certificate.NotAfter; !end.IsZero() {
		certificate = fmt.Sprintf("managed by %s, expires %s (in %s)", s.Certificate.Manager,
			end.UTC().Format(time.DateOnly), duration.HumanDuration(max(time.Until(end), 0)))
	}
	lastError, _, _ := strings.Cut(s.LastError, "\n")
	rows := [][]string{{"Policy:", inForce}, {"Last error:", orNone(lastError)}, {"Certificate:", certificate}}
	for _, probe := range s.Probes {
		result := probe.Result
		if probe.Result == health.Skipped {
			result += ": " + probe.Detail
		}
		rows = append(rows, []string{"Webhook " + probe.Webhook + ":", result})
	}
	out.table(append(rows, []string{"Nodes:", fmt.Sprintf("%d, of which %d due", s.Nodes, s.Due)}))

	if len(s.Rules) > 0 {
		rows = [][]string{{"RULE", "MATCHED", "DUE", "HELD", "RELEASED", "FROZEN"}}
		for _, r := range s.Rules {
			row := []string{r.Name}
			for _, n := range []int{r.Matched, r.Due, r.Held, r.Released, r.Frozen} {
				row = append(row, strconv.Itoa(n))
			}
			rows = append(rows, row)
		}
		out.blank()
		out.table(rows)
	}
	out.blank()
	for _, problem := range s.Problems {
		for line := range strings.Lines("problem: " + problem.Problem) {
			out.stylef(color.FgRed, "%s", strings.TrimSuffix(line, "\n"))
		}
		out.linef(" remedy: %s", problem.Remedy)
	}
	if len(s.Problems) == 0 {
		out.stylef(color.FgGreen, "No problems found.")
	}
}
