package main

import (
	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/cleanup"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
)

func newCleanupCommand(flags *clusterFlags) *cobra.Command {
	var o cleanup.Options
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove the ledgers from nodes, after an uninstall",
		Long: `Removes taintkeeper's annotations and the gate's taint from every node. The
policy's taints stay unless --taints is given. The webhooks must be gone first:

  ` + cleanup.Escape,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := flags.connect()
			if err != nil {
				return err
			}
			out, cleaned, failed := newPrinter(cmd.OutOrStdout()), 0, 0
			if err := cleanup.Run(cmd.Context(), cluster, o, func(r cleanup.Result) {
				if r.Err != nil {
					failed++
					out.stylef(color.FgRed, "failed: %s: %v", r.Node, r.Err)
					return
				}
				cleaned++
				for _, c := range r.Changes {
					out.linef("%s: %s", r.Node, c)
				}
			}); err != nil {
				return err
			}
			verb := "cleaned"
			if o.DryRun {
				verb = "would be cleaned"
			}
			out.linef("%s %s, %d failed", plaintext.Count(cleaned, "node"), verb, failed)
			if failed > 0 {
				return exitCode(1)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&o.Taints, "taints", false, "Also remove the taints and labels that rules added, and give back the values that they overwrote")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "Say what would be done, and write nothing")
	return cmd
}
