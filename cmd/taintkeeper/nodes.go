package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/internal/cli/explain"
)

func newNodesCommand(flags *clusterFlags) *cobra.Command {
	var selectorText string
	var o explain.ListOptions
	var output *format
	cmd := &cobra.Command{
		Use:   "nodes",
		Short: "List the nodes with their taints, and what is going on with each",
		Long: `The states are ` + strings.Join(explain.States, ", ") + `.
It also names the pods on a node that do not tolerate its protected taints.
-o name prints node/NAME, as kubectl does.`,
		Example: "  taintkeeper nodes --state released,timed\n  taintkeeper nodes -l pool=gpu -o json\n  taintkeeper nodes --taint example.com/repair -o name",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o.Selector, err = labels.Parse(selectorText)
			if err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			for _, s := range o.States {
				if !slices.Contains(explain.States, s) {
					return fmt.Errorf("--state %q: %s", s, plaintext.Hint(s, explain.States))
				}
			}
			if err := checkTaintNames("--taint", o.Taints); err != nil {
				return err
			}
			o.Pods = o.Pods && output.name != "name"
			s, err := flags.open(cmd)
			if err != nil {
				return err
			}
			list, err := explain.OfCluster(cmd.Context(), s, nil).List(cmd.Context(), o)
			if err != nil {
				return err
			}
			newPrinter(cmd.ErrOrStderr()).warnings(list.Warnings)
			switch output.name {
			case "json":
				return printJSON(cmd, list)
			case "name":
				for _, n := range list.Nodes {
					newPrinter(cmd.OutOrStdout()).linef("node/%s", n.Name)
				}
			default:
				printNodes(cmd, list.Nodes)
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&selectorText, "selector", "l", "", "Only the nodes with these labels")
	cmd.Flags().StringSliceVar(&o.States, "state", nil, "Only the nodes in one of these states")
	cmd.Flags().StringSliceVar(&o.Taints, "taint", nil, "Only the nodes that have one of these taints: KEY, KEY:EFFECT or KEY=VALUE:EFFECT")
	cmd.Flags().BoolVar(&o.Pods, "pods", true, "Look for pods that do not tolerate protected taints")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(explain.States, cobra.ShellCompDirectiveNoFileComp)))
	output = addFormatFlag(cmd, "name")
	return cmd
}

func printNodes(cmd *cobra.Command, nodes []explain.Row) {
	if len(nodes) == 0 {
		newPrinter(cmd.ErrOrStderr()).linef("No node matches.")
		return
	}
	rows := [][]string{{"NODE", "TAINTS", "STATES", "DETAILS"}}
	for _, n := range nodes {
		var details []string
		for _, d := range n.Details {
			details = append(details, d.String())
		}
		if len(n.Intolerant) > 0 {
			details = append(details, "pods that do not tolerate its protected taints: "+plaintext.Some(n.Intolerant, 3))
		}
		rows = append(rows, []string{n.Name, cmp.Or(strings.Join(n.Taints, ","), "-"), cmp.Or(strings.Join(n.States, ","), "-"), strings.Join(details, "; ")})
	}
	newPrinter(cmd.OutOrStdout()).table(rows)
}

// checkTaintNames refuses a value of --taint that could match no taint.
func checkTaintNames(place string, all []string) error {
	for _, text := range all {
		pair, effect, hasEffect := strings.Cut(text, ":")
		key, _, _ := strings.Cut(pair, "=")
		err := taint.CheckKey(key)
		if err == nil && hasEffect {
			_, err = taint.ParseEffect(effect)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", place, err)
		}
	}
	return nil
}
