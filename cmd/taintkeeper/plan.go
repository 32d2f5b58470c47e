package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/manifests"
	"github.com/taintkeeper/taintkeeper/policy"
)

const exitChanges = exitCode(2)

func newPlanCommand(flags *clusterFlags) *cobra.Command {
	var policyFiles []string
	var nodesFile, podsFile string
	var withExitCode bool
	var output *format
	cmd := &cobra.Command{
		Use:   "plan [-f POLICY]...",
		Short: "Show what a policy would do to nodes and pods",
		Long: `Shows the taints and labels that backfill would add, remove and hold, the running
pods that NoExecute would evict, and the workloads that no node would then take.
It writes nothing. The files replace the whole policy; without -f, the policy in
force is planned.`,
		Example: `  taintkeeper plan -f policy.yaml
  kubectl get nodes,pods -A -o json > cluster.json
  taintkeeper plan -f policy.yaml --nodes cluster.json -o json`,
		Args: needs("its policy after -f", cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var p *policy.Policy
			var err error
			if len(policyFiles) > 0 {
				if p, err = readPolicy(cmd, policyFiles); err != nil {
					return err
				}
			}
			var f *forecast.Forecast
			switch {
			case nodesFile == "" && podsFile != "":
				err = errors.New("--pods goes with --nodes")
			case nodesFile == "":
				f, err = planCluster(cmd.Context(), flags, p)
			case p == nil:
				err = errors.New("--nodes needs a policy; name it with -f")
			default:
				f, err = planFiles(cmd, p, nodesFile, podsFile)
			}
			if err != nil {
				return err
			}
			if output.json {
				err = printJSON(cmd, f)
			} else {
				printForecast(newPrinter(cmd.OutOrStdout()), f)
			}
			if err == nil && withExitCode && len(f.Nodes) > 0 {
				return exitChanges
			}
			return err
		},
	}
	cmd.Flags().StringArrayVarP(&policyFiles, "filename", "f", nil, "A policy or its ConfigMap; - is standard input")
	cmd.Flags().StringVar(&nodesFile, "nodes", "", "Plan with no cluster, against the output of kubectl get nodes -o yaml or -o json")
	cmd.Flags().StringVar(&podsFile, "pods", "", "With --nodes: the output of kubectl get pods -A, if it is not in that file")
	cmd.Flags().BoolVar(&withExitCode, "exit-code", false, "Exit with 2 if any taint or label would change or is held")
	output = addFormatFlag(cmd)
	return cmd
}

func planCluster(ctx context.Context, flags *clusterFlags, p *policy.Policy) (*forecast.Forecast, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := flags.newSession(ctx)
	if err != nil {
		return nil, err
	}
	if p == nil {
		if err := s.policies.Load(ctx); err != nil {
			return nil, err
		}
		if p, err = s.policies.Policy(), s.noPolicy(); err != nil {
			return nil, err
		}
	}
	world := s.readSources(ctx, p)
	if err := s.readNodes(ctx, p); err != nil {
		return nil, err
	}
	f := forecast.New(ctx, p, world, s.nodes)
	f.Warnings = append(f.Warnings, s.sources.Problems()...)

	assessor := forecast.NewAssessor(f, s.nodes)
	if len(f.Nodes) > 0 {
		err = kube.Each(ctx, s.cluster.CoreV1().Pods(""), metav1.ListOptions{}, func(pod *corev1.Pod) error { assessor.Add(pod); return nil })
	}
	if err == nil {
		f.Impact = assessor.Impact()
	} else {
		f.Warnings = append(f.Warnings, "pods cannot be read, so evictions are not shown: "+err.Error())
	}
	return f, ctx.Err()
}

func planFiles(cmd *cobra.Command, p *policy.Policy, nodesFile, podsFile string) (*forecast.Forecast, error) {
	dump, err := readDump(cmd, nodesFile)
	if err != nil {
		return nil, err
	}
	nodes, err := dump.Nodes()
	if err != nil {
		return nil, err
	}
	f := forecast.New(cmd.Context(), p, policy.World{Now: time.Now()}, forecast.Snapshot(nodes))
	if podsFile != "" {
		if dump, err = readDump(cmd, podsFile); err != nil {
			return nil, err
		}
	}
	assessor := forecast.NewAssessor(f, forecast.Snapshot(nodes))
	found, err := dump.Pods(assessor.Add)
	if found > 0 || podsFile != "" {
		f.Impact = assessor.Impact()
	} else if len(f.Evictions()) > 0 {
		f.Warnings = append(f.Warnings, "no pods were given, so evictions are not shown; add --pods")
	}
	return f, errors.Join(err, cmd.Context().Err())
}

func readDump(cmd *cobra.Command, path string) (*manifests.Dump, error) {
	files, err := readFiles(cmd, []string{path})
	if err != nil {
		return nil, err
	}
	return manifests.ReadDump(files[0])
}
