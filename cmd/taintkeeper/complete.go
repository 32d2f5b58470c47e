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

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete))
}

func oneOf(choices []string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func (f *clusterFlags) completeNodes(
	cmd *cobra.Command, _ []string, prefix string,
) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	cluster, err := f.connect()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var found []string
	nodes := cluster.MetadataOf(kube.Nodes)
	// What has been listed before a failure is still worth offering.
	_ = kube.Each(ctx, nodes, metav1.ListOptions{}, func(node *metav1.PartialObjectMetadata) error {
		if strings.HasPrefix(node.Name, prefix) {
			found = append(found, node.Name)
		}
		return nil
	})
	return found, cobra.ShellCompDirectiveNoFileComp
}

// completeNodeThenTaint offers the taints that the node has, or else those of all nodes.
func (f *clusterFlags) completeNodeThenTaint(own bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		switch {
		case len(args) == 0:
			return f.completeNodes(cmd, args, prefix)
		case len(args) > 1:
			return nil, cobra.ShellCompDirectiveNoFileComp
		case own:
			return f.taintsOf(cmd, args[0], prefix), cobra.ShellCompDirectiveNoFileComp
		default:
			return f.completeTaints(cmd, args, prefix)
		}
	}
}

func (f *clusterFlags) completeTaints(
	cmd *cobra.Command, _ []string, prefix string,
) ([]string, cobra.ShellCompDirective) {
	return f.taintsOf(cmd, "", prefix), cobra.ShellCompDirectiveNoFileComp
}

// taintsOf returns one node's taints without their values or, if no node is named, the taints of all.
func (f *clusterFlags) taintsOf(cmd *cobra.Command, name, prefix string) []string {
	cluster, err := f.connect()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	found, selection := sets.New[string](), metav1.ListOptions{}
	if name != "" {
		selection.FieldSelector = fields.OneTermEqualSelector("metadata.name", name).String()
	}
	// What has been listed before a failure is still worth offering.
	_ = kube.Each(ctx, cluster.CoreV1().Nodes(), selection, func(node *corev1.Node) error {
		for _, t := range node.Spec.Taints {
			if name != "" {
				t.Value = ""
			}
			if text := taint.Text(t); strings.HasPrefix(text, prefix) && !taint.Reserved(t.Key) {
				found.Insert(text)
			}
		}
		return nil
	})
	return sets.List(found)
}
