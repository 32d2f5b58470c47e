package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/nodecache"
	"github.com/taintkeeper/taintkeeper/internal/sources"
	"github.com/taintkeeper/taintkeeper/internal/store"
	"github.com/taintkeeper/taintkeeper/policy"
)

// sourceWait is how long a command waits for a source before its rules count as frozen.
const sourceWait = 15 * time.Second

var quiet = slog.New(slog.DiscardHandler)

// clusterFlags are kubectl's.
type clusterFlags struct {
	config *genericclioptions.ConfigFlags
}

func newClusterFlags(root *cobra.Command) *clusterFlags {
	f := &clusterFlags{config: genericclioptions.NewConfigFlags(false)}
	f.config.Namespace, f.config.CacheDir = new(names.Namespace), nil
	flags := root.PersistentFlags()
	f.config.AddFlags(flags)
	flags.Lookup("namespace").Usage = "The namespace that taintkeeper is installed in"
	// Like kubectl, keep the many that few people need out of every command's help.
	flags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = flag.Name != "namespace" && flag.Name != "kubeconfig" && flag.Name != "context"
	})
	return f
}

func (f *clusterFlags) optionsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "options", Short: "List the kubectl flags that every command takes", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags := cmd.Root().PersistentFlags()
			flags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = false })
			_, err := fmt.Fprint(cmd.OutOrStdout(), flags.FlagUsages())
			return err
		},
	}
}

func (f *clusterFlags) connect() (kube.Cluster, error) {
	config, err := f.config.ToRESTConfig()
	// With nothing configured, client-go falls back to an address that nobody means.
	if clientcmd.IsEmptyConfig(err) || err == nil && config.Host == "http://localhost:8080" && *f.config.APIServer == "" {
		err = errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
	}
	if err != nil {
		return kube.Cluster{}, err
	}
	return kube.Connect(config, *f.config.Namespace)
}

// session is a command's view of a cluster: the same caches that serve plans from.
type session struct {
	cluster  kube.Cluster
	policies *store.Store
	nodes    *nodecache.Cache
	sources  *sources.Set
	// changed is raised when a source or the policy has.
	changed kube.Signal
}

// open returns a session that has the policy in force.
func (f *clusterFlags) open(ctx context.Context) (*session, error) {
	s, err := f.newSession(ctx)
	if err != nil {
		return nil, err
	}
	return s, s.policies.Load(ctx)
}

func (f *clusterFlags) newSession(ctx context.Context) (*session, error) {
	cluster, err := f.connect()
	if err != nil {
		return nil, err
	}
	s := &session{cluster: cluster, policies: store.New(cluster, quiet), nodes: nodecache.New(cluster.CoreV1().Nodes()), changed: kube.NewSignal()}
	s.sources = sources.NewSet(ctx, cluster, quiet, s.changed.Raise)
	return s, nil
}

// readSources returns the world as the policy sees it.
func (s *session) readSources(ctx context.Context, p *policy.Policy) policy.World {
	s.sources.Use(p)
	s.sources.Await(ctx, sourceWait)
	return policy.World{Now: time.Now(), Sources: s.sources}
}

// readNodes fills the cache, and keeps it up to date until ctx ends.
func (s *session) readNodes(ctx context.Context, p *policy.Policy) error {
	failed := make(chan error, 1)
	s.nodes.Use(p)
	go s.nodes.Run(ctx, func(err error) {
		select {
		case failed <- err:
		default:
		}
	})
	for !s.nodes.Serves(p) {
		select {
		case err := <-failed:
			// Somebody who may list nodes but not watch them has all that is needed.
			if !s.nodes.Serves(p) {
				return fmt.Errorf("reading nodes: %w", err)
			}
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// noPolicy explains that none is in force, or returns nil if one is.
func (s *session) noPolicy() error {
	if s.policies.Policy().Hash() != "" {
		return nil
	}
	return fmt.Errorf("no policy is in force in namespace %s: %w", s.cluster.Namespace, s.policies.Problem())
}

func (f *clusterFlags) completeNodes(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	cluster, err := f.connect()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	client, err := metadata.NewForConfig(cluster.Config)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var found []string
	// What has been listed before a failure is still worth offering.
	_ = kube.Each(ctx, client.Resource(corev1.SchemeGroupVersion.WithResource("nodes")), metav1.ListOptions{}, func(node *metav1.PartialObjectMetadata) error {
		if strings.HasPrefix(node.Name, prefix) {
			found = append(found, node.Name)
		}
		return nil
	})
	return found, cobra.ShellCompDirectiveNoFileComp
}
