package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fatih/color"

	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// This file is the wait for backfill that apply, rollback and status --wait share.

// defaultWait is long enough for a few drains.
const defaultWait = 10 * time.Minute

// withTimeout takes 0 for no limit.
func withTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, cmp.Or(limit, math.MaxInt64), fmt.Errorf("--timeout of %s has passed", limit))
}

func awaitBackfill(ctx context.Context, status *statusLine, s *state.State) (edit.Outcome, error) {
	defer status.show("")
	return edit.AwaitBackfill(ctx, s, func(due int) {
		status.show("waiting for backfill: " + plaintext.Count(due, "node") + " to go")
	})
}

func printWaited(out printer, s *state.State, outcome edit.Outcome) {
	printStandstills(out, &outcome.Outcome)
	nodes := plaintext.Count(outcome.Nodes, "node")
	if s.Policy().Team != "" {
		nodes = "The team's nodes"
	}
	out.linef("Policy %s is in force. %s: %d held, %d still due", s.Policy().Hash, nodes, outcome.Held, outcome.Waiting)
	if outcome.Waiting > 0 && outcome.Leader.BackfillOff {
		out.stylef(color.FgYellow, "Continuous backfill is off; \"taintkeeper backfill\" does the rest.")
	}
}

func exitOf(outcome edit.Outcome) error {
	switch {
	case outcome.OnlyFailures() && outcome.Paused == 0:
		causes := slices.Concat(outcome.Leader.Problems, outcome.Leader.Failures, outcome.Causes(planner.Overdue))
		return errors.New("backfill keeps failing:\n" + strings.Join(causes, "\n"))
	case outcome.Total[planner.Frozen] > 0:
		return fmt.Errorf("a rule is frozen on %s, so the policy is not wholly carried out",
			plaintext.Count(outcome.Total[planner.Frozen], "node"))
	case outcome.Held+outcome.Waiting > 0:
		return exitHeld
	default:
		return nil
	}
}
