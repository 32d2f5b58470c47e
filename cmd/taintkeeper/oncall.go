package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/cli/edit"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/state"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func addTimedFlags(cmd *cobra.Command) *planner.TimedRequest {
	r := &planner.TimedRequest{}
	cmd.Flags().StringVar(&r.For, "for", "", "How long it lasts, such as 30m, 2h or 7d")
	cmd.Flags().StringVar(&r.Reason, "reason", "", "Why, for whoever looks next")
	cobra.CheckErr(cmd.MarkFlagRequired("for"))
	return r
}

func newTaintCommand(flags *clusterFlags) *cobra.Command {
	var request *planner.TimedRequest
	cmd := &cobra.Command{
		Use:   "taint NODE KEY[=VALUE]:EFFECT --for DURATION",
		Short: "Taint a node for a while",
		Long: `Adds a taint, which backfill takes off when the time is up. "kubectl taint" ends it early.
If the policy would protect the taint, you must be allowed to remove it.`,
		Example:           `  taintkeeper taint web-3 example.com/repair:NoSchedule --for 2h --reason "bad DIMM, INC-1234"`,
		Args:              needs(`a node's name and a taint, with no word "node" before them`, cobra.ExactArgs(2)),
		ValidArgsFunction: flags.completeNodeThenTaint(false),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := taint.Parse(args[1])
			if err != nil {
				return err
			}
			return flags.writeTimed(cmd, args[0], "has", func(cluster kube.Cluster, node string) (edit.TimedResult, error) {
				return edit.Taint(cmd.Context(), cluster, node, t, *request)
			})
		},
	}
	request = addTimedFlags(cmd)
	return cmd
}

func newReleaseCommand(flags *clusterFlags) *cobra.Command {
	var request *planner.TimedRequest
	cmd := &cobra.Command{
		Use:   "release NODE KEY[:EFFECT] --for DURATION",
		Short: "Take a rule's taint off a node for a while",
		Long: `Removes the taint, if you are allowed to. Backfill puts it back when the time is up, or
sooner if the rule's releaseFor is shorter.`,
		Example:           `  taintkeeper release gpu-1 nvidia.com/gpu --for 30m --reason "INC-1234"`,
		Args:              needs("a node and a taint's key", cobra.ExactArgs(2)),
		ValidArgsFunction: flags.completeNodeThenTaint(true),
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.writeTimed(cmd, args[0], "is free of", func(cluster kube.Cluster, node string) (edit.TimedResult, error) {
				result, err := edit.Release(cmd.Context(), cluster, node, args[1], *request)
				if err == nil && result.Taint.Effect == corev1.TaintEffectNoExecute && isPaused(cmd.Context(), cluster) {
					newPrinter(cmd.ErrOrStderr()).warnings([]string{"the policy is paused, so the NoExecute does not come back until it is resumed"})
				}
				return result, err
			})
		},
	}
	request = addTimedFlags(cmd)
	return cmd
}

// isPaused is false for a caller who may not read the policy.
func isPaused(ctx context.Context, cluster kube.Cluster) bool {
	s, err := state.Open(ctx, cluster)
	return err == nil && s.Policy().Paused
}

func (f *clusterFlags) writeTimed(cmd *cobra.Command, node, verb string, write func(kube.Cluster, string) (edit.TimedResult, error)) error {
	cluster, err := f.connect()
	if err != nil {
		return err
	}
	cluster, err = cluster.WithWarnings(func(text string) { newPrinter(cmd.ErrOrStderr()).warnings([]string{text}) })
	if err != nil {
		return err
	}
	node = strings.TrimPrefix(node, "node/")
	result, err := write(cluster, node)
	if err != nil {
		return err
	}
	newPrinter(cmd.OutOrStdout()).linef("Node %s %s %s until %s.", node, verb, taint.Text(result.Taint), result.Until.UTC().Format(time.RFC3339))
	return nil
}

// completeNodeThenTaint offers the taints that the node has, or else those of other nodes.
func (f *clusterFlags) completeNodeThenTaint(own bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return f.completeNodes(cmd, args, prefix)
		}
		cluster, err := f.connect()
		if err != nil || len(args) > 1 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		found, selection := sets.New[string](), metav1.ListOptions{}
		if own {
			selection.FieldSelector = fields.OneTermEqualSelector("metadata.name", args[0]).String()
		}
		// What has been listed before a failure is still worth offering.
		_ = kube.Each(ctx, cluster.CoreV1().Nodes(), selection, func(node *corev1.Node) error {
			for _, t := range node.Spec.Taints {
				if text := map[bool]string{true: taint.IDOf(t).String(), false: taint.Text(t)}[own]; strings.HasPrefix(text, prefix) && !taint.Reserved(t.Key) {
					found.Insert(text)
				}
			}
			return nil
		})
		return sets.List(found), cobra.ShellCompDirectiveNoFileComp
	}
}
