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
		Short: "Remove taintkeeper's annotations from nodes, after an uninstall",
		Long: `Removes taintkeeper's annotations and the gate's taint from every node. The
policy's taints stay unless --taints is given. Decide that first: only those
annotations say which taints are the policy's, so after a run without --taints,
--taints can do nothing. The webhooks must be gone:

  ` + cleanup.Escape,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := flags.connect()
			if err != nil {
				return err
			}
			out, cleaned, failed := newPrinter(cmd.OutOrStdout()), 0, 0
			err = cleanup.Run(cmd.Context(), cluster, o, func(r cleanup.Result) {
				if r.Err != nil {
					failed++
					out.stylef(color.FgRed, "failed: %s: %v", r.Node, r.Err)
					return
				}
				cleaned++
				for _, c := range r.Changes {
					out.linef("%s: %s", r.Node, c)
				}
			})
			interrupted := cmd.Context().Err() != nil
			if err != nil && !interrupted {
				return err
			}
			verb := "cleaned"
			if o.DryRun {
				verb = "would be cleaned"
			}
			out.linef("%s %s, %d failed", plaintext.Count(cleaned, "node"), verb, failed)
			newPrinter(cmd.ErrOrStderr()).warnings(cleanupNotes(o, cleaned, interrupted))
			if failed > 0 || interrupted {
				return exitCode(1)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&o.Taints, "taints", false, "Also remove the taints and labels that rules added, and give back the values that they overwrote")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "Say what would be done, and write nothing")
	return cmd
}

func cleanupNotes(o cleanup.Options, cleaned int, interrupted bool) []string {
	switch {
	case interrupted:
		return []string{"interrupted; run the same command again to finish"}
	case !o.Taints && cleaned > 0:
		return []string{"the policy's taints stay; once a node's ledger is gone, cleanup --taints can do nothing there"}
	case o.Taints && cleaned == 0:
		return []string{"--taints needs the nodes' ledgers; after a cleanup without it, remove the taints with kubectl taint"}
	default:
		return nil
	}
}
