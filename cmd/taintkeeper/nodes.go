package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/explain"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func newNodesCommand(flags *clusterFlags) *cobra.Command {
	var selectorText string
	var o explain.ListOptions
	var output *format
	var states []string
	for _, s := range planner.States {
		states = append(states, string(s))
	}
	cmd := &cobra.Command{
		Use:   "nodes [NODE]...",
		Short: "List the nodes with their taints, and what is going on with each",
		Long: `The states are ` + strings.Join(states, ", ") + `.
It also names the pods on a node that do not tolerate its protected taints.
Rows are cut to fit 120 columns, and -o wide has the rest. -o name prints node/NAME, as kubectl does.`,
		Example:           "  taintkeeper nodes --state released,timed\n  taintkeeper nodes -l pool=gpu -o json\n  taintkeeper nodes --taint example.com/repair -o name",
		ValidArgsFunction: flags.completeNodes,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			for _, name := range args {
				o.Names = append(o.Names, strings.TrimPrefix(name, "node/"))
			}
			o.Selector, err = labels.Parse(selectorText)
			if err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			for _, s := range o.States {
				if !slices.Contains(states, s) {
					return fmt.Errorf("--state %q: %s", s, plaintext.Hint(s, states))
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
			warn(cmd, list.Warnings...)
			switch output.name {
			case "json":
				return printJSON(cmd, list)
			case "name":
				for _, n := range list.Nodes {
					newPrinter(cmd.OutOrStdout()).linef("node/%s", n.Name)
				}
			default:
				printNodes(cmd, list.Nodes, output.name == "wide")
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&selectorText, "selector", "l", "", "Only the nodes with these labels")
	cmd.Flags().StringSliceVar(&o.States, "state", nil, "Only the nodes in one of these states")
	cmd.Flags().StringSliceVar(&o.Taints, "taint", nil, "Only the nodes that have one of these taints: KEY, KEY:EFFECT or KEY=VALUE:EFFECT")
	cmd.Flags().BoolVar(&o.Pods, "pods", true, "Look for pods that do not tolerate protected taints")
	completeFlag(cmd, "state", oneOf(states))
	output = addFormatFlag(cmd, "wide", "name")
	return cmd
}

// checkTaintNames refuses a value of --taint that could match no taint.
func checkTaintNames(what string, all []string) error {
	for _, text := range all {
		pair, effect, hasEffect := strings.Cut(text, ":")
		key, _, _ := strings.Cut(pair, "=")
		err := taint.CheckKey(key)
		if err == nil && hasEffect {
			_, err = taint.ParseEffect(effect)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
	return nil
}
