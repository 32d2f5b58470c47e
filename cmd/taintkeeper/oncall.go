package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/backfill"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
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
				return fmt.Errorf("%w; use \"kubectl taint\" for that, or \"taintkeeper release\" for a rule's taint",
					taint.ErrRemoval)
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
				return o.tense("is", "would be") + " released from " + taint.IDOf(result.Taint).String() +
					lasting(result.Exception, " until somebody puts it back"), err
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

// callFlags are those that taint and release share.
type callFlags struct {
	edit.Call
	cluster  *clusterFlags
	selector string
}

func addCallFlags(cmd *cobra.Command, cluster *clusterFlags, what string) *callFlags {
	o := &callFlags{cluster: cluster}
	cmd.Flags().StringVar(&o.Request.For, "for", "", "How long it lasts, such as 30m, 2h or 7d")
	cmd.Flags().StringVar(&o.Request.Reason, "reason", "", "Why, for whoever looks next")
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "The nodes with these labels, in place of NODE")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "Have the write judged, and store nothing")
	cmd.Args = needs(`a node's name or -l, and then `+what, func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("selector") {
			return cobra.ExactArgs(1)(cmd, args)
		}
		return cobra.ExactArgs(2)(cmd, args)
	})
	return o
}

func (o *callFlags) tense(done, dryRun string) string {
	if o.DryRun {
		return dryRun
	}
	return done
}

func lasting(g ledger.Exception, forEver string) string {
	if g.Ends() {
		return " until " + times.Text(g.Until)
	}
	return forEver
}

// open checks the flags, connects, and returns the nodes that the command names.
func (o *callFlags) open(cmd *cobra.Command, args []string) (forecast.Snapshot, error) {
	if cmd.Flags().Changed("for") && o.Request.For == "" {
		return nil, errors.New("--for is empty; leave it out if there is to be no end")
	}
	if _, err := o.Request.Duration(); err != nil {
		return nil, err
	}
	if len(args) == 2 && strings.ContainsAny(strings.TrimPrefix(args[0], "node/"), "/:=") {
		return nil, fmt.Errorf("%q is no node's name; the node comes first, and then the taint", args[0])
	}
	cluster, err := o.cluster.connect()
	if err != nil {
		return nil, err
	}
	o.Cluster, err = cluster.WithWarnings(func(text string) { warn(cmd, text) })
	if err != nil {
		return nil, err
	}
	if len(args) == 2 {
		node, err := cluster.CoreV1().Nodes().Get(cmd.Context(),
			strings.TrimPrefix(args[0], "node/"), metav1.GetOptions{})
		return forecast.Snapshot{node.Name: node}, err
	}
	return selectNodes(cmd.Context(), cluster, o.selector)
}

func selectNodes(ctx context.Context, cluster kube.Cluster, text string) (forecast.Snapshot, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	if selector.Empty() {
		return nil, errors.New("--selector is empty, which never means all nodes")
	}
	nodes := forecast.Snapshot{}
	selection := metav1.ListOptions{LabelSelector: text}
	err = kube.Each(ctx, cluster.CoreV1().Nodes(), selection, func(node *corev1.Node) error {
		node.ManagedFields, node.Status = nil, corev1.NodeStatus{}
		nodes[node.Name] = node
		return nil
	})
	if err == nil && len(nodes) == 0 {
		err = fmt.Errorf("no node has the labels %q", text)
	}
	return nodes, err
}

// each writes the nodes one by one, and prints what write says of each. A failure on one does not stop the rest.
func (o *callFlags) each(cmd *cobra.Command, nodes forecast.Snapshot, write func(node string) (string, error)) error {
	var done, failed int
	for _, name := range nodes.Names() {
		switch text, err := write(name); {
		case err == nil:
			done++
			newPrinter(cmd.OutOrStdout()).linef("Node %s %s.", name, text)
		case len(nodes) == 1:
			return err
		case errors.Is(err, backfill.ErrUnreachable) || cmd.Context().Err() != nil:
			return fmt.Errorf("stopped at node %s, after %d of %d: %w", name, done, len(nodes), err)
		case !errors.Is(err, edit.ErrNotTainted):
			failed++
			newPrinter(cmd.ErrOrStderr()).stylef(color.FgRed, "failed: %s: %v", name, err)
		}
	}
	switch {
	case failed > 0:
		return fmt.Errorf("it failed on %d of %s", failed, plaintext.Count(len(nodes), "node"))
	case done == 0:
		return fmt.Errorf("none of the %d nodes has that taint", len(nodes))
	default:
		return nil
	}
}
