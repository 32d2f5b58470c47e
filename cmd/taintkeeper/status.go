package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/health/checkup"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

type statusFlags struct {
	fleetFlags
	wait bool
	hash string
}

// checked is a Status and, after a wait, how that ended.
type checked struct {
	checkup.Status `json:",embed"`
	printWaited    func(printer)
}

func newStatusCommand(flags *clusterFlags) *cobra.Command {
	var o statusFlags
	var output *format
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Check the policy, the nodes, the certificate and the webhooks",
		Long: `Shows which policy each replica has, and how many nodes each rule matches. It checks
that a replica is leader, and with dry runs that the API server reaches the webhooks. If
you may not make those, it goes by the ones that the replicas make every few seconds.

If something is wrong, it says what to do, and exits with 1.

With --wait it first waits until the policy in the ConfigMap is in force and backfill is
done. It then exits as "apply" does, whatever else it finds.`,
		Example: "  taintkeeper status --wait --policy 3bb4da3cbcd06218\n  taintkeeper status --contexts east,west",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(o.check(cmd), o.checkHash(cmd)); err != nil {
				return err
			}
			r := reading[checked]{read: readStatus, limit: o.limit(cmd, 0), text: printChecked}
			if o.wait {
				r.read, r.limit = o.await, o.limit(cmd, defaultWait)
			}
			return r.run(cmd, flags, o.contexts, output)
		},
	}
	cmd.Flags().BoolVar(&o.wait, "wait", false, "Wait until the policy is in force and backfill is done")
	cmd.Flags().StringVar(&o.hash, "policy", "", "With --wait: wait for the policy with this `HASH` to be stored too")
	o.addTo(cmd, "How long each cluster may take; 0 is for ever (default 10m with --wait, else 1m with --contexts)")
	output = addFormatFlag(cmd)
	return cmd
}

func (o *statusFlags) checkHash(cmd *cobra.Command) error {
	switch {
	case !cmd.Flags().Changed("policy"):
		return nil
	case !o.wait:
		return errors.New("--policy goes with --wait")
	case !slices.Equal(policy.Hashes(o.hash), []string{o.hash}):
		return fmt.Errorf("--policy %s is not a hash; \"taintkeeper validate\" prints one", plaintext.Quote(o.hash))
	default:
		return nil
	}
}

func readStatus(cmd *cobra.Command, flags *clusterFlags) (*checked, error) {
	s, err := flags.load(cmd)
	if err != nil {
		return nil, err
	}
	status, err := checkup.Check(cmd.Context(), s)
	if err != nil {
		return nil, err
	}
	if len(status.Problems) > 0 {
		err = exitCode(1)
	}
	return &checked{Status: status}, err
}

func (o *statusFlags) await(cmd *cobra.Command, flags *clusterFlags) (*checked, error) {
	cluster, err := flags.connect()
	if err != nil {
		return nil, err
	}
	if err := requireInstalled(cmd, cluster, true); err != nil { // The same sync may be about to install it.
		return nil, err
	}
	ctx, line := cmd.Context(), newStatusLine(cmd)
	s := state.New(ctx, cluster, slog.New(slog.DiscardHandler))
	outcome, err := o.awaitNodes(ctx, line, s)
	for o.hash == "" && errors.Is(err, edit.ErrReplaced) {
		outcome, err = o.awaitNodes(ctx, line, s)
	}
	if err != nil {
		return nil, err
	}
	status, err := checkup.Check(ctx, s)
	if err != nil {
		return nil, err
	}
	return &checked{status, func(out printer) { printWaited(out, s, outcome) }}, exitOf(outcome)
}

func (o *statusFlags) awaitNodes(ctx context.Context, line *statusLine, s *state.State) (edit.Outcome, error) {
	err := edit.AwaitSync(ctx, s, o.hash, func(behind error) { line.show("waiting: " + behind.Error()) })
	line.show("")
	if err == nil {
		s.ReadSources(ctx, s.Policy())
		err = s.ReadNodes(ctx, s.Policy())
	}
	if err != nil {
		return edit.Outcome{}, err
	}
	return awaitBackfill(ctx, line, s)
}

func printChecked(out printer, c *checked) {
	printStatus(out, c.Status)
	if c.printWaited != nil {
		c.printWaited(out)
	}
}

func printStatus(out printer, s checkup.Status) {
	inForce := orNone(s.Policy)
	if s.Paused {
		inForce += ", paused: no change spreads, with " + plaintext.Count(s.Counts[planner.Due], "node") + " due"
	}
	certificate := "managed by " + s.Certificate.Manager + ", expiry unknown"
	if end := s.Certificate.NotAfter; !end.IsZero() {
		certificate = fmt.Sprintf("managed by %s, expires %s (in %s)", s.Certificate.Manager,
			end.UTC().Format(time.DateOnly), duration.HumanDuration(max(time.Until(end), 0)))
	}
	lastError, _, _ := strings.Cut(s.LastError, "\n")
	rows := [][]string{{"Policy:", inForce}, {"Last error:", orNone(lastError)}, {"Certificate:", certificate}}
	for _, probe := range s.Probes {
		result := probe.Result
		if probe.Result != replicas.Failed { // A failure is told with the problems.
			result += aside(probe.Detail)
		}
		rows = append(rows, []string{"Webhook " + probe.Webhook + ":", result})
	}
	if s.Gate != "" {
		rows = append(rows, []string{"Gate:", s.Gate})
	}
	if s.BirthPolicy != "" {
		rows = append(rows, []string{"Birth policy:", s.BirthPolicy})
	}
	if s.Tolerations != "" {
		rows = append(rows, []string{"toleratedBy:", s.Tolerations})
	}
	out.table(append(rows, []string{"Nodes:", fmt.Sprintf("%d, of which %d due", s.Nodes, s.Counts[planner.Due])}))

	if len(s.Replicas) > 0 {
		rows = [][]string{{"REPLICA", "NODE", "POLICY", "CONFIRMED"}}
		for _, r := range s.Replicas {
			rows = append(rows, []string{
				r.Name, orNone(r.Node), orNone(r.Policy), duration.HumanDuration(r.Staleness()) + " ago",
			})
		}
		out.blank()
		out.table(rows)
	}

	if len(s.Teams) > 0 {
		rows = [][]string{{"TEAM", "NAMESPACE", "POLICY", "NODES", "RULES", "LAST ERROR"}}
		for _, t := range s.Teams {
			problem, _, _ := strings.Cut(t.LastError, "\n")
			rows = append(rows, []string{
				t.Name, t.Namespace, orNone(t.Policy), strconv.Itoa(t.Nodes),
				strconv.Itoa(t.Rules), orNone(plaintext.Clip(problem, 60)),
			})
		}
		out.blank()
		out.table(rows)
	}

	printRules(out, s)
	out.blank()
	for _, line := range s.Lines {
		out.linef("%s", line)
	}
	out.warnings(s.Warnings...)
	for _, problem := range s.Problems {
		out.stylef(color.FgRed, "problem: %s", problem.Summary)
		for _, detail := range problem.Details {
			out.stylef(color.FgRed, "         %s", detail)
		}
		out.linef(" remedy: %s", problem.Remedy)
	}
	if len(s.Problems) == 0 {
		out.stylef(color.FgGreen, "No problems found.")
	}
	if len(s.Next) > 0 {
		out.blank()
		out.linef("taintkeeper changes nothing until it has a policy. Next:")
		for _, command := range s.Next {
			out.linef("  %s", command)
		}
	}
}

// printRules has a column for each state that some rule has a node in.
func printRules(out printer, s checkup.Status) {
	if len(s.Rules) == 0 {
		return
	}
	rows := [][]string{{"RULE"}}
	for _, r := range s.Rules {
		rows = append(rows, []string{r.Name})
	}
	for _, state := range slices.Concat([]planner.State{planner.Matched},
		planner.States, []planner.State{planner.Warned}) {
		used := slices.ContainsFunc(s.Rules, func(r schedule.RuleCounts) bool { return r.Counts[state] > 0 })
		if !used && state != planner.Matched && state != planner.Due {
			continue
		}
		rows[0] = append(rows[0], strings.ToUpper(string(state)))
		for i, r := range s.Rules {
			rows[i+1] = append(rows[i+1], strconv.Itoa(r.Counts[state]))
		}
	}
	out.blank()
	out.table(rows)
}
