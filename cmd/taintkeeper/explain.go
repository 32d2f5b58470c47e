package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/explain"
	"github.com/taintkeeper/taintkeeper/internal/forecast/offline"
	"github.com/taintkeeper/taintkeeper/policy"
)

func newExplainCommand(flags *clusterFlags) *cobra.Command {
	var o planFlags
	var output *format
	cmd := &cobra.Command{
		Use:   "explain NODE | KIND/NAMESPACE/NAME | KIND/NAME -n NAMESPACE",
		Short: "Say why a node has each taint, or which taints keep a workload off its nodes",
		Long: `For a node, it gives each taint's rule or owner, since when it has been there, whose write
or edit brought it, and who may remove it. It says what is going on with the node, and what
will change later. It then lists the rules that apply, and why the others do not.

For a pod, it lists the taints that keep it off the nodes that it could otherwise use,
and the toleration that each needs. KIND may also be deploy, sts, ds, rs, rc, job or cronjob.`,
		Example: `  taintkeeper explain gpu-1
  taintkeeper explain pod/shop/trainer
  taintkeeper explain deploy/till -n shop
  taintkeeper explain node/gpu-1 -f policy.yaml --nodes cluster.json`,
		Args: needs("one node or workload", cobra.RangeArgs(1, 2)),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return flags.completeNodes(cmd, args, prefix)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			kind, namespace, name, err := parseTarget(args)
			if err != nil {
				return err
			}
			if kind != nil {
				namespace = flags.workloadNamespace(cmd, namespace)
			}
			view, err := o.view(cmd, flags)
			if err != nil {
				return err
			}
			if kind != nil {
				x, err := view.ExplainPod(cmd.Context(), kind, namespace, name)
				return show(cmd, output, x, err, printPodExplanation)
			}
			x, err := view.Explain(cmd.Context(), name)
			return show(cmd, output, x, err, printExplanation)
		},
	}
	o.addTo(cmd)
	output = addFormatFlag(cmd)
	return cmd
}

// parseTarget returns a nil kind for a node. The namespace is empty if the target does not name one.
func parseTarget(args []string) (kind *workloads.Kind, namespace, name string, err error) {
	target := strings.Join(args, "/")
	parts := strings.Split(target, "/")
	kind, name = workloads.Named(parts[0]), parts[len(parts)-1]
	switch isNode := slices.Contains([]string{"node", "nodes", "no"}, strings.ToLower(parts[0])); {
	case len(parts) == 1, isNode && len(parts) == 2:
		return nil, "", name, nil
	case kind != nil && len(parts) == 2:
		return kind, "", name, nil
	case kind != nil && len(parts) == 3:
		return kind, parts[1], name, nil
	default:
		return nil, "", "", fmt.Errorf("%q is not NODE, node/NAME, pod/NAMESPACE/NAME, or a workload such as deploy/NAMESPACE/NAME", target)
	}
}

func (o *planFlags) view(cmd *cobra.Command, flags *clusterFlags) (*explain.View, error) {
	p, nodes, others, err := o.read(cmd, policy.None())
	if err != nil {
		return nil, err
	}
	if nodes != nil {
		saved, err := offline.Cluster(p, nil, nodes, others, flags.namespace())
		return explain.OfSaved(saved, p), err
	}
	s, err := flags.open(cmd)
	if err != nil {
		return nil, err
	}
	if p == nil && s.Subject.Problem != nil {
		warn(cmd, "the policy ConfigMap is missing or not in force; see \"taintkeeper status\"")
	}
	return explain.OfCluster(cmd.Context(), s, p), nil
}
