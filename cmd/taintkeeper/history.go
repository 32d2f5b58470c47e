package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

func newGetCommand(flags *clusterFlags) *cobra.Command {
	var key string
	cmd := &cobra.Command{
		Use:   "get [HASH]",
		Short: "Print the policy in force, or one from the history",
		Long:  "Prints a policy as a ConfigMap, which \"apply\" and \"plan\" take. The start of a hash is enough.",
		Example: "  taintkeeper get > policy.yaml\n  taintkeeper get --key " +
			"gpu.yaml > gpu.yaml\n  diff <(taintkeeper get 3bb4) <(taintkeeper get)",
		Args: needs("at most one hash", cobra.MaximumNArgs(1)),
		RunE: flags.inCluster(func(cmd *cobra.Command, args []string, s *state.State) error {
			files, err := edit.Files(cmd.Context(), s, strings.Join(args, ""))
			if err != nil {
				return err
			}
			text, found := files[key]
			if key == "" {
				text, err = edit.Manifest(files, s.Home())
			} else if !found {
				err = fmt.Errorf("the policy has no key %q; %s",
					key, plaintext.Hint(key, slices.Sorted(maps.Keys(files))))
			}
			if err != nil {
				return err
			}
			if newPrinter(cmd.OutOrStdout()).terminal {
				text = []byte(plaintext.Lines(string(yamldoc.Text(text))))
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		}),
	}
	cmd.Flags().StringVar(&key, "key", "", "Print only this key's file, as it is stored")
	flags.addTeamFlag(cmd)
	return cmd
}

func newHistoryCommand(flags *clusterFlags) *cobra.Command {
	var output *format
	cmd := &cobra.Command{
		Use: "history", Short: "List the last 10 good policies, newest first", Args: cobra.NoArgs,
		RunE: flags.inCluster(func(cmd *cobra.Command, _ []string, s *state.State) error {
			h, err := s.Policies.History(cmd.Context(), s.Subject.Scope)
			if err != nil {
				return err
			}
			if output.json {
				return printJSON(cmd, map[string]any{"policies": append([]revisions.Entry{}, h.Policies...)})
			}
			rows := [][]string{{"POLICY", "TIME", "USER", "KEYS"}}
			for _, e := range h.Policies {
				keys := cmp.Or(plaintext.Some(slices.Sorted(maps.Keys(h.Texts[e.Hash].Files())), 4),
					"(the text is not kept)")
				user := cmp.Or(e.User, "(unknown)")
				if e.Disputed {
					user = "(one of several; see audit)"
				}
				rows = append(rows, []string{e.Hash, times.Text(e.Time), user, keys})
			}
			newPrinter(cmd.OutOrStdout()).table(rows)
			return nil
		}),
	}
	output = addFormatFlag(cmd)
	flags.addTeamFlag(cmd)
	return cmd
}
