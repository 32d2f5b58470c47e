package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/edit"
)

func newPauseCommand(flags *clusterFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "pause",
		Short: "Stop the policy from changing running nodes",
		Long: `Stops changes from spreading. No running node gains or loses a taint because of an edit,
a when or a source, and no pod is evicted. New nodes, protection, until, and the ends of
timed taints and releases go on, but a released NoExecute stays off. Only
"taintkeeper resume" ends the pause.

This only sets an annotation on the ConfigMap, so Helm and Argo CD have nothing to undo.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return setPaused(cmd, flags, true) },
	}
}

func newResumeCommand(flags *clusterFlags) *cobra.Command {
	return &cobra.Command{
		Use: "resume", Short: "Let a paused policy change running nodes again", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return setPaused(cmd, flags, false) },
	}
}

func setPaused(cmd *cobra.Command, flags *clusterFlags, paused bool) error {
	s, err := flags.open(cmd)
	if err == nil {
		err = edit.SetPaused(cmd.Context(), s.Cluster, paused)
	}
	if err != nil {
		return err
	}
	// A pause is also for making an outage's end safe, so replicas that are down are no error.
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	err = edit.AwaitInForce(ctx, s, "")
	if err == nil && !paused {
		err = edit.ClearResumed(ctx, s)
	}
	if err != nil {
		warn(cmd, err.Error())
	}
	switch out := newPrinter(cmd.OutOrStdout()); {
	case paused:
		out.linef("Paused. \"taintkeeper status\" shows what is due, and \"taintkeeper resume\" goes on.")
	case s.Policy().Paused:
		return errors.New("that pause is over, but the policy itself has \"paused: true\"; take that out and apply it")
	default:
		out.linef("Resumed.")
	}
	return nil
}
