package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
)

// clusterFlags are kubectl's. They come from client-go, because cli-runtime's would link all of kustomize.
type clusterFlags struct {
	files      *clientcmd.ClientConfigLoadingRules
	overrides  clientcmd.ConfigOverrides
	userExtras []string
	// team and main are set only by the commands that take those flags.
	team   string
	main   []string
	opened *state.State
}

func newClusterFlags(root *cobra.Command) *clusterFlags {
	f := &clusterFlags{files: clientcmd.NewDefaultClientConfigLoadingRules()}
	f.files.DefaultClientConfig, f.overrides.ClusterDefaults = &clientcmd.DefaultClientConfig, clientcmd.ClusterDefaults
	flags := root.PersistentFlags()
	flags.StringVar(&f.files.ExplicitPath, "kubeconfig", "", "The kubeconfig file to use")
	flags.StringVarP(&f.overrides.Context.Namespace, "namespace", "n", names.Namespace,
		"The namespace that taintkeeper is installed in")
	flags.StringArrayVar(&f.userExtras, "as-user-extra", nil,
		"KEY=VALUE to add to the user who is impersonated; can be repeated")
	usual := clientcmd.RecommendedConfigOverrideFlags("")
	usual.ClusterOverrideFlags.APIServer.ShortName = "s"
	// A flag with no name is left out.
	usual.ContextOverrideFlags.Namespace.LongName = ""
	usual.AuthOverrideFlags.Username.LongName, usual.AuthOverrideFlags.Password.LongName = "", ""
	clientcmd.BindOverrideFlags(&f.overrides, flags, usual)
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

func (f *clusterFlags) restConfig() (*rest.Config, error) {
	overrides := f.overrides
	overrides.AuthInfo.ImpersonateUserExtra = map[string][]string{}
	for _, extra := range f.userExtras {
		if key, value, ok := strings.Cut(extra, "="); ok {
			overrides.AuthInfo.ImpersonateUserExtra[key] = append(overrides.AuthInfo.ImpersonateUserExtra[key], value)
		}
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(f.files, &overrides).ClientConfig()
	// With nothing configured, client-go falls back to an address that nobody means.
	fellBack := err == nil && config.Host == "http://localhost:8080" && overrides.ClusterInfo.Server == ""
	if fellBack || clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
	}
	return config, err
}

func (f *clusterFlags) connect() (kube.Cluster, error) {
	config, err := f.restConfig()
	if err != nil {
		return kube.Cluster{}, err
	}
	cluster, err := kube.Connect(config, f.namespace())
	cluster.Name = f.clusterName(config.Host)
	return cluster, err
}

// clusterName has the address too, since kubeadm gives every cluster the same name.
func (f *clusterFlags) clusterName(host string) string {
	config, err := f.files.Load()
	if err != nil || f.overrides.ClusterInfo.Server != "" {
		return host
	}
	contextName := cmp.Or(f.overrides.CurrentContext, config.CurrentContext)
	name := cmp.Or(f.overrides.Context.Cluster, ptr.Deref(config.Contexts[contextName], clientcmdapi.Context{}).Cluster)
	switch name {
	case "":
		return host
	case contextName:
		return fmt.Sprintf("%s (%s)", name, host)
	default:
		return fmt.Sprintf("%s (context %s, %s)", name, contextName, host)
	}
}

func (f *clusterFlags) namespace() string { return f.overrides.Context.Namespace }

// inCluster returns the function of a command that starts by opening the cluster.
func (f *clusterFlags) inCluster(
	run func(*cobra.Command, []string, *state.State) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := f.open(cmd)
		if err != nil {
			return err
		}
		return run(cmd, args, s)
	}
}

// open is load for a command that is about an installation. One that is given a policy can do without that.
func (f *clusterFlags) open(cmd *cobra.Command) (*state.State, error) {
	if f.opened != nil {
		return f.opened, nil
	}
	s, err := f.load(cmd)
	if s == nil {
		return nil, err
	}
	missing := requireInstalled(cmd, s.Cluster, cmd.Flags().Changed("filename") || s.Policies.Policy().Hash != "")
	if missing != nil {
		return nil, missing
	}
	if err == nil {
		f.opened = s
	}
	return s, err
}

// load connects, and reads the policy in force. What it starts ends with the command.
func (f *clusterFlags) load(cmd *cobra.Command) (*state.State, error) {
	cluster, err := f.connect()
	if err != nil {
		return nil, err
	}
	return state.Open(cmd.Context(), cluster, f.team)
}

// requireInstalled says so if the namespace has no taintkeeper.
// That is only a warning if it is optional, and no other namespace has one.
func requireInstalled(cmd *cobra.Command, cluster kube.Cluster, optional bool) error {
	switch missing := replicas.Missing(cmd.Context(), cluster); {
	case missing == nil:
	case missing.Home != "" || !optional:
		return fmt.Errorf("%w; pass the right --namespace", missing)
	default:
		warn(cmd, missing.Error())
	}
	return nil
}

// workloadNamespace returns the namespace that kubectl would look in, unless one is named. A --namespace
// that is the workload's says nothing of taintkeeper's, so that is looked for.
func (f *clusterFlags) workloadNamespace(cmd *cobra.Command, named string) string {
	given := f.namespace()
	if !cmd.Flag("namespace").Changed {
		onlyContext := &clientcmd.ConfigOverrides{CurrentContext: f.overrides.CurrentContext}
		ofContext, _, _ := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(f.files, onlyContext).Namespace()
		return cmp.Or(named, ofContext, metav1.NamespaceDefault)
	}
	if named == "" || named == given && !cmd.Flags().Changed("nodes") {
		f.overrides.Context.Namespace = f.findHome(cmd)
	}
	return cmp.Or(named, given)
}

func (f *clusterFlags) findHome(cmd *cobra.Command) string {
	cluster, err := f.connect()
	if err != nil || cmd.Flags().Changed("nodes") {
		return names.Namespace
	}
	if _, err := replicas.Deployment(cmd.Context(), cluster); err == nil {
		return cluster.Namespace
	}
	return cmp.Or(ptr.Deref(replicas.Missing(cmd.Context(), cluster), replicas.NotHere{}).Home, names.Namespace)
}
