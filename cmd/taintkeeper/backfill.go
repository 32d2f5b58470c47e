package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/store"
	"github.com/taintkeeper/taintkeeper/policy"
)

const exitHeld = exitCode(3)

type paceFlags struct {
	concurrency int
	qps         float64
}

func addPaceFlags(cmd *cobra.Command) *paceFlags {
	p := &paceFlags{}
	cmd.Flags().IntVar(&p.concurrency, "concurrency", backfill.DefaultConcurrency, "How many nodes backfill touches at once")
	cmd.Flags().Float64Var(&p.qps, "qps", 0, "Most touches a second; 0 leaves throttling to the API server")
	return p
}

func (p *paceFlags) check() error {
	if p.concurrency < 1 || p.qps < 0 {
		return errors.New("--concurrency must be at least 1, and --qps cannot be negative")
	}
	return nil
}

func newBackfillCommand(flags *clusterFlags) *cobra.Command {
	var dryRun bool
	var selectorText string
	var pace *paceFlags
	cmd := &cobra.Command{
		Use:   "backfill",
		Short: "Bring existing nodes in line with the policy, once",
		Long: `Touches each node that has something due, so that the webhook does it. It waits
for the turns of nodes that get NoExecute. "serve" does the same all the time.

Exit status: 0 when every node is right, 1 when some failed, 3 when the rest are
only held, or the policy is paused.`,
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
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			s, err := flags.open(ctx)
			if err != nil {
				return err
			}
			// With no policy at all there may still be gated nodes to finish.
			if err := s.noPolicy(); errors.Is(err, store.ErrMissing) {
				newPrinter(cmd.ErrOrStderr()).warnings([]string{err.Error()})
			} else if err != nil {
				return err
			}
			p := s.policies.Policy()
			world := s.readSources(ctx, p)
			if err := s.readNodes(ctx, p); err != nil {
				return err
			}
			if dryRun {
				f := forecast.New(ctx, p, world, s.nodes)
				f.Narrow(func(name string) bool {
					node := s.nodes.Get(name, p)
					return node != nil && selector.Matches(labels.Set(node.Labels))
				})
				printForecast(newPrinter(cmd.OutOrStdout()), f)
				return nil
			}
			return runBackfill(ctx, cmd, s, backfill.Options{Concurrency: pace.concurrency, QPS: pace.qps, Selector: selector})
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Say what is due, and write nothing")
	cmd.Flags().StringVarP(&selectorText, "selector", "l", "", "Touch only the nodes with these labels")
	pace = addPaceFlags(cmd)
	return cmd
}

func runBackfill(ctx context.Context, cmd *cobra.Command, s *session, o backfill.Options) error {
	o.Cluster, o.Nodes, o.Policy, o.Sources, o.Log = s.cluster, s.nodes, s.policies.Policy, s.sources, quiet
	b := backfill.New(o)
	s.policies.Subscribe(func(p *policy.Policy) {
		s.sources.Use(p)
		s.changed.Raise()
	})
	go s.policies.Follow(ctx)
	go func() {
		for s.changed.Wait(ctx, time.Hour) {
			b.Replan()
		}
	}()

	status := newPrinter(cmd.ErrOrStderr())
	redraw := func(text string) {
		if status.terminal {
			_, _ = fmt.Fprint(status.out, "\r\x1b[K"+text)
		}
	}
	summary, err := b.Once(ctx, func(now backfill.Summary) {
		redraw(fmt.Sprintf("%d changed, %d to go, %d failed", now.Changed, now.Waiting, len(now.Failed)))
	})
	redraw("")
	if summary.Survey == nil {
		return err
	}
	status.warnings(s.sources.Problems())
	return printSummary(newPrinter(cmd.OutOrStdout()), summary, err)
}

func printSummary(out printer, s backfill.Summary, err error) error {
	unreachable := errors.Is(err, backfill.ErrUnreachable)
	for _, name := range slices.Sorted(maps.Keys(s.Failed)) {
		if !unreachable || !errors.Is(s.Failed[name], backfill.ErrUnreachable) {
			out.stylef(color.FgRed, "failed: %s: %v", name, s.Failed[name])
		}
	}
	for _, r := range s.Survey.Rules() {
		if r.Held > 0 && len(s.Held) > 0 {
			out.stylef(color.FgYellow, "held: %s", r.HoldText())
		}
		if r.Frozen > 0 {
			out.stylef(color.FgYellow, "%s", r.FreezeText())
		}
	}
	if s.Waiting > 0 && s.Survey.Policy.Paused() {
		out.stylef(color.FgYellow, "paused: the policy stops backfill, with %s due", plaintext.Count(s.Waiting, "node"))
	}
	out.linef("%s: %d changed, %d held, %d failed, %d still due", plaintext.Count(s.Nodes, "node"), s.Changed, len(s.Held), len(s.Failed), s.Waiting)
	switch {
	case unreachable:
		return fmt.Errorf("%w\nBackfill works through the webhook, so it must be running; see \"taintkeeper status\"", err)
	case err != nil:
		return err
	case len(s.Failed) > 0:
		return exitCode(1)
	case len(s.Held)+s.Waiting > 0:
		return exitHeld
	default:
		return nil
	}
}
