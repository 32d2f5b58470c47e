package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

func newTaintCommand(flags *clusterFlags) *cobra.Command {
	var o *callFlags
	var force bool
	cmd := &cobra.Command{
		Use:   "taint (NODE | -l SELECTOR) KEY[=VALUE]:EFFECT",
		Short: "Taint nodes, with a reason and an end",
		Long: `Adds a taint, which backfill takes off when the time is up. Without --for it has no end.
Run it again to set a new end. "kubectl taint" ends it early.

If the policy would protect the taint, you must be allowed to remove it. A NoExecute evicts
pods at once, so one that would break a disruption budget needs --force.`,
		Example: `  taintkeeper taint web-3 example.com/repair:NoSchedule --for 2h --reason "bad DIMM, INC-1234"
  taintkeeper taint -l rack=r12 example.com/repair:NoSchedule --for 1d --dry-run`,
		ValidArgsFunction: flags.completeNodeThenTaint(false),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := taint.Parse(args[len(args)-1])
			if errors.Is(err, taint.ErrRemoval) {
				return fmt.Errorf("%w; use \"kubectl taint\" for that, or \"taintkeeper release\" for a rule's taint", taint.ErrRemoval)
			} else if err != nil {
				return err
			}
			nodes, err := o.open(cmd, args)
			if err == nil && t.Effect == corev1.TaintEffectNoExecute && !force {
				err = checkBudgets(cmd.Context(), o.Cluster, t, nodes)
			}
			if err != nil {
				return err
			}
			return o.each(cmd, nodes, func(node string) (string, error) {
				result, err := o.Taint(cmd.Context(), node, t)
				return o.tense("has ", "would have ") + taint.Text(t) + lasting(result.Exception, ", with no end"), err
			})
		},
	}
	o = addCallFlags(cmd, flags, "a taint")
	cmd.Flags().BoolVar(&force, "force", false, "Give a NoExecute whatever the disruption budgets say")
	return cmd
}

func checkBudgets(ctx context.Context, cluster kube.Cluster, t corev1.Taint, nodes forecast.Snapshot) error {
	const remedy = "drain with kubectl first, or pass --force"
	broken, err := impact.BrokenBy(ctx, cluster, t, nodes)
	if err != nil {
		return fmt.Errorf("nothing was changed, because the disruption budgets cannot be checked: %w\n%s", err, remedy)
	}
	if len(broken) == 0 {
		return nil
	}
	lines := []string{"nothing was changed, because NoExecute would break a disruption budget:"}
	for _, b := range broken {
		lines = append(lines, b.String())
	}
	return errors.New(strings.Join(append(lines, remedy), "\n"))
}

func newReleaseCommand(flags *clusterFlags) *cobra.Command {
	var o *callFlags
	cmd := &cobra.Command{
		Use:   "release (NODE | -l SELECTOR) KEY[:EFFECT]",
		Short: "Take a rule's taint off nodes, with a reason and an end",
		Long: `Removes the taint, if you are allowed to. Backfill puts it back when the time is up, or
sooner if the rule's releaseFor is shorter. With neither, it stays off until somebody puts
it back. Run it again to set a new end. With -l, nodes that lack the taint are left alone.

A node that holds up a roll, because it is not available, is skipped by that roll once it is released.`,
		Example:           `  taintkeeper release gpu-1 nvidia.com/gpu --for 30m --reason "INC-1234"`,
		ValidArgsFunction: flags.completeNodeThenTaint(true),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkTaintNames("the last argument", args[len(args)-1:]); err != nil {
				return err
			}
			nodes, err := o.open(cmd, args)
			if err != nil {
				return err
			}
			var evicts bool
			err = o.each(cmd, nodes, func(node string) (string, error) {
				result, err := o.Release(cmd.Context(), node, args[len(args)-1])
				if result.Exception.Ends() && result.Taint.Effect == corev1.TaintEffectNoExecute {
					evicts = true
				}
				return o.tense("is", "would be") + " released from " + taint.IDOf(result.Taint).String() + lasting(result.Exception, " until somebody puts it back"), err
			})
			if evicts && isPaused(cmd.Context(), o.Cluster) {
				warn(cmd, "the policy is paused, so the NoExecute does not come back until it is resumed")
			}
			return err
		},
	}
	o = addCallFlags(cmd, flags, "a taint's key")
	return cmd
}

// isPaused is false for a caller who may not read the policy.
func isPaused(ctx context.Context, cluster kube.Cluster) bool {
	s, err := state.Open(ctx, cluster, revisions.Main)
	return err == nil && s.Policy().Paused
}
