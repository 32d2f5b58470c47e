package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/health/checkup"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

const exitHeld = exitCode(3)

type paceFlags struct {
	concurrency int
	qps         float64
}

func addPaceFlags(cmd *cobra.Command) *paceFlags {
	p := &paceFlags{}
	cmd.Flags().IntVar(&p.concurrency, "concurrency", backfill.DefaultConcurrency,
		"How many nodes backfill works on at once")
	cmd.Flags().Float64Var(&p.qps, "qps", 0,
		"The most nodes that backfill changes in a second; 0 leaves the limit to the API server")
	return p
}

func (p *paceFlags) check() error {
	if p.concurrency < 1 || p.qps < 0 {
		return errors.New("--concurrency must be at least 1, and --qps cannot be negative")
	}
	return nil
}

func newBackfillCommand(flags *clusterFlags) *cobra.Command {
	var dryRun, allowHeld bool
	var selectorText string
	var pace *paceFlags
	cmd := &cobra.Command{
		Use:   "backfill",
		Short: "Bring existing nodes in line with the policy, once",
		Long: `Sends each node that needs a change through the webhook, which makes the change. Nodes
get NoExecute one at a time, and this waits for them. You seldom need it, because the
leader does the same all the time.

Exit status:
  0  every node is right, or is only waiting; a frozen rule is reported, but is no failure
  1  some nodes failed, a drain passed its timeout, or the webhook cannot be reached
  3  a rule is held, or the policy is paused`,
		Example: "  taintkeeper backfill --dry-run\n  taintkeeper backfill --selector pool=gpu",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			selector, err := labels.Parse(selectorText)
			if err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			if err := pace.check(); err != nil {
				return err
			}
			s, err := flags.open(cmd)
			if err != nil {
				return err
			}
			if problem := s.Subject.Problem; errors.Is(problem, revisions.ErrUnjudged) {
				return fmt.Errorf("%w; see \"taintkeeper status\"", problem)
			}
			// With no policy at all there may still be gated nodes to finish.
			if err := s.RequirePolicy(); errors.Is(err, revisions.ErrMissing) {
				warn(cmd, err.Error())
			} else if err != nil {
				return err
			}
			world, _ := checkup.ReplicasWorld(cmd.Context(), s)
			if err := s.ReadNodes(cmd.Context(), s.Policy()); err != nil {
				return err
			}
			if dryRun {
				cluster := impact.ClusterOf(cmd.Context(), s, nil)
				cluster.World = world()
				report := impact.Compare(cmd.Context(), s.Policy(), nil, cluster)
				report.Narrow(selector)
				printImpact(newPrinter(cmd.OutOrStdout()), report)
				return nil
			}
			err = runBackfill(cmd, s, backfill.Options{
				World: world, Concurrency: pace.concurrency, QPS: pace.qps, Selector: selector,
			})
			if allowHeld && errors.Is(err, exitHeld) {
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Say what would change, and write nothing")
	cmd.Flags().BoolVar(&allowHeld, "allow-held", false,
		"Exit with 0, not 3, when a rule is held or the policy is paused")
	cmd.Flags().StringVarP(&selectorText, "selector", "l", "", "Change only the nodes with these labels")
	pace = addPaceFlags(cmd)
	return cmd
}

func runBackfill(cmd *cobra.Command, s *state.State, o backfill.Options) error {
	status := newStatusLine(cmd)
	outcome, err := backfill.Once(cmd.Context(), s, o, func(now backfill.Outcome) {
		status.show(fmt.Sprintf("%d changed, %d to go, %d failed", now.Changed, now.Waiting, len(now.Failed)))
	})
	status.show("")
	if outcome == nil {
		return err
	}
	status.warnings(s.Sources.Problems()...)
	return printOutcome(newPrinter(cmd.OutOrStdout()), outcome, err)
}

func printOutcome(out printer, s *backfill.Outcome, err error) error {
	unreachable := errors.Is(err, backfill.ErrUnreachable)
	for _, name := range slices.Sorted(maps.Keys(s.Failed)) {
		if !unreachable || !errors.Is(s.Failed[name], backfill.ErrUnreachable) {
			out.stylef(color.FgRed, "failed: %s: %v", name, s.Failed[name])
		}
	}
	printStandstills(out, s)
	out.linef("%s: %d changed, %d held, %d failed, %d still due",
		plaintext.Count(s.Selected, "node"), s.Changed, s.Held, len(s.Failed), s.Waiting)
	switch {
	case unreachable:
		return fmt.Errorf("%w\nBackfill works through the webhook, so it must be running; see \"taintkeeper status\"",
			err)
	case err != nil:
		return err
	case len(s.Failed) > 0:
		return exitCode(1)
	case s.Held+s.Waiting > 0:
		return exitHeld
	default:
		return nil
	}
}

// printStandstills says what keeps backfill from finishing, short of a failure.
func printStandstills(out printer, s *backfill.Outcome) {
	for _, r := range s.Rules {
		if r.Counts[planner.Held] > 0 && s.Held > 0 {
			out.stylef(color.FgYellow, "%s", r.Causes[planner.Held])
		}
		if remainder := r.Remainder(); remainder != "" {
			out.linef("%s", remainder)
		}
	}
	for _, cause := range s.Causes(planner.Frozen, planner.Blocked) {
		out.stylef(color.FgYellow, "%s", cause)
	}
	if s.Paused > 0 {
		out.stylef(color.FgYellow, "paused: the policy stops backfill, with %s due", plaintext.Count(s.Paused, "node"))
	}
}
