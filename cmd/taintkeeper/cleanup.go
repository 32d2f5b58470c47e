package main

import (
	"fmt"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

func newCleanupCommand(flags *clusterFlags) *cobra.Command {
	var o edit.CleanupOptions
	var yes bool
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove taintkeeper's annotations from nodes, after an uninstall",
		Long: `Removes taintkeeper's annotations and the pending taint from every node.

With --taints it also removes what rules added, timed taints, and those that an until
was going to take off. It shows them first, and asks. Taints that were there before
their rule stay, adopted ones too. Decide before the first run: only the annotations say
which taints are the policy's. The webhooks must be gone:

  ` + edit.Escape,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := flags.load(cmd)
			if err != nil && !apierrors.IsForbidden(err) { // The ledgers say nearly all that the policy would.
				return err
			}
			s.Pools.Refresh()
			s.AwaitSources(cmd.Context(), policy.None())
			o.Policy, o.World = s.Policy(), s.World()
			if !o.DryRun {
				if err := edit.RequireUninstalled(cmd.Context(), s.Cluster); err != nil {
					return err
				}
			}
			asks := o.Taints && !o.DryRun && !yes
			if asks {
				if err := previewCleanup(cmd, s.Cluster, o); err != nil {
					return err
				}
			}
			found, err := runCleanup(cmd, s.Cluster, o, !asks)
			return found.report(cmd, o, err)
		},
	}
	cmd.Flags().BoolVar(&o.Taints, "taints", false,
		"Also remove the taints and labels that rules added, and give back the values that they overwrote")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "Say what would be done, and write nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask. --taints needs this where there is no terminal")
	return cmd
}

// previewCleanup shows what would change, and returns nil if that is nothing or the user agrees.
func previewCleanup(cmd *cobra.Command, cluster kube.Cluster, o edit.CleanupOptions) error {
	o.DryRun = true
	found, err := runCleanup(cmd, cluster, o, true)
	if err != nil || found.edits == 0 {
		return err
	}
	return ask(cmd, cluster, "Make "+plaintext.Count(found.edits, "change"), "--yes")
}

// cleanupTotals sums up a run.
type cleanupTotals struct {
	cleaned, failed, edits int
	stranded               []string
}

func runCleanup(
	cmd *cobra.Command, cluster kube.Cluster, o edit.CleanupOptions, showEdits bool,
) (t cleanupTotals, err error) {
	out := newPrinter(cmd.OutOrStdout())
	err = edit.Cleanup(cmd.Context(), cluster, o, func(r edit.CleanupResult) {
		if r.Err != nil {
			t.failed++
			out.stylef(color.FgRed, "failed: %s: %v", r.Node, r.Err)
			return
		}
		t.cleaned++
		t.edits += len(r.Changes)
		for _, what := range r.Stranded {
			t.stranded = append(t.stranded,
				fmt.Sprintf("%s keeps %s for ever, unless you use kubectl taint", r.Node, what))
		}
		if showEdits {
			for _, e := range r.Changes {
				out.linef("%s: %s", r.Node, e)
			}
		}
	})
	return t, err
}

func (t cleanupTotals) report(cmd *cobra.Command, o edit.CleanupOptions, err error) error {
	interrupted := cmd.Context().Err() != nil
	if err != nil && !interrupted {
		return err
	}
	verb := "cleaned"
	if o.DryRun {
		verb = "would be cleaned"
	}
	newPrinter(cmd.OutOrStdout()).linef("%s %s, %d failed", plaintext.Count(t.cleaned, "node"), verb, t.failed)
	warn(cmd, append(t.stranded, cleanupNotes(o, t.cleaned, interrupted)...)...)
	if t.failed > 0 || interrupted {
		return exitCode(1)
	}
	return nil
}

func cleanupNotes(o edit.CleanupOptions, cleaned int, interrupted bool) []string {
	switch {
	case interrupted:
		return []string{"interrupted; run the same command again to finish"}
	case !o.Taints && cleaned > 0:
		return []string{"the policy's taints stay; once a node's ledger is gone, cleanup --taints can do nothing there"}
	case o.Taints && cleaned == 0:
		return []string{
			"--taints needs the nodes' ledgers; after a cleanup without it, remove the taints with kubectl taint",
		}
	default:
		return nil
	}
}
