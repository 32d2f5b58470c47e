// Command taintkeeper keeps Kubernetes nodes tainted as a policy says.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	_ "time/tzdata" // A when may name a time zone, and the image holds no files.

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/taintkeeper/taintkeeper/internal/garbage"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
)

// exitCode ends a command that has already said all that there is to say.
type exitCode int

// exitInterrupted is what a shell reports for a command that Ctrl-C has ended.
const exitInterrupted = exitCode(130)

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

func main() {
	garbage.Command.Keep()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	err := newRootCommand(os.Args[0]).ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, describe(err))
		os.Exit(1)
	}
}

// version is set by the linker in a release build.
var version string

func newRootCommand(program string) *cobra.Command {
	root := &cobra.Command{
		Use:   "taintkeeper",
		Short: "Keep Kubernetes nodes tainted as a policy says",
		Long: `taintkeeper keeps Kubernetes nodes tainted as a policy says. It gives nodes their taints,
refuses to let protected ones be removed, and audits its denials.

Commands find the cluster as kubectl does, and take its flags: see "taintkeeper options".`,
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
		// What a user needs of client-go's log reaches them as an error.
		PersistentPreRun: func(*cobra.Command, []string) { klog.SetLogger(logr.Discard()) },
	}
	if strings.HasPrefix(filepath.Base(program), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl taintkeeper"}
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	cluster := newClusterFlags(root)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	cobra.EnableCommandSorting = false
	group("Write a policy",
		newImportCommand(cluster), newValidateCommand(cluster), newTestCommand(cluster), newPlanCommand(cluster))
	group("Change the policy in force", newApplyCommand(cluster), newGetCommand(cluster), newHistoryCommand(cluster),
		newRollbackCommand(cluster), newPauseCommand(cluster), newResumeCommand(cluster))
	group("See what is going on",
		newStatusCommand(cluster), newNodesCommand(cluster), newExplainCommand(cluster), newAuditCommand(cluster))
	group("Change nodes by hand", newTaintCommand(cluster), newReleaseCommand(cluster))
	group("Run taintkeeper", newServeCommand(cluster), newBackfillCommand(cluster), newCleanupCommand(cluster))
	root.AddCommand(
		cluster.optionsCommand(),
		&cobra.Command{
			Use: "schema", Short: "Print the policy's JSON Schema, for editors", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				schema, err := behavior.Language.Schema()
				if err == nil {
					_, err = fmt.Fprintln(cmd.OutOrStdout(), schema)
				}
				return err
			},
		},
		&cobra.Command{
			Use: "version", Short: "Print the version", Args: cobra.NoArgs,
			Run: func(cmd *cobra.Command, _ []string) {
				newPrinter(cmd.OutOrStdout()).linef("taintkeeper %s (%s, %s/%s)",
					buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			},
		},
	)
	return root
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

// describe leaves mistakes in files as FILE:LINE:COLUMN lines, which editors can jump to.
func describe(err error) string {
	if _, located := errors.AsType[yamldoc.Errors](err); located {
		return plaintext.Lines(err.Error())
	}
	// An error may quote a node's text. With the indent, no line of that can pass for one of ours.
	return "error: " +
		strings.ReplaceAll(plaintext.Lines(strings.ReplaceAll(err.Error(), "\n\t", "\n  ")), "\n", "\n       ")
}

// needs is a check of arguments whose error says what they are.
func needs(what string, check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if check(cmd, args) != nil {
			return fmt.Errorf("%s needs %s; see \"%[1]s --help\"", cmd.CommandPath(), what)
		}
		return nil
	}
}
