package main

import (
	"errors"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/importers"
	"github.com/taintkeeper/taintkeeper/internal/importers/kubespray"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
)

func newImportCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Print a policy for the taints that you have today",
		Long: `Prints a policy whose rules adopt the taints that are already on the nodes.
If anything cannot be translated, it is reported with its file and line, no
policy is printed, and the exit status is 1. Where the policy could change a running
node, standard error says which.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("say what to import: capi, karpenter, kubespray or nodes")
		},
	}
	cmd.AddCommand(newImportCAPICommand(), newImportKubesprayCommand(), newImportNodesCommand(flags), &cobra.Command{
		Use:     "karpenter FILE...",
		Short:   "Translate Karpenter NodePools",
		Example: "  kubectl get nodepools -o yaml | taintkeeper import karpenter -",
		Args:    needs("a file", cobra.MinimumNArgs(1)),
		RunE:    importManifests(importers.Karpenter),
	})
	return cmd
}

// importManifests is for the imports whose arguments are files and folders of manifests.
func importManifests(
	translate func([]userfiles.File) (*importers.Document, error),
) func(*cobra.Command, []string) error {
	return printImport(func(cmd *cobra.Command, paths []string) (*importers.Document, error) {
		document := &importers.Document{}
		files, err := userfiles.Read(paths, cmd.InOrStdin())
		if err == nil {
			document, err = translate(files)
		}
		for _, template := range userfiles.Templates(paths) {
			document.Warnf("%s is a template, and is not imported; if it holds taints, render it first", template.Name)
		}
		return document, err
	})
}

func printImport(
	translate func(*cobra.Command, []string) (*importers.Document, error),
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		document, err := translate(cmd, args)
		if err != nil {
			if document != nil { // These may say why nothing was found.
				warn(cmd, document.Warnings...)
			}
			return err
		}
		text, err := document.YAML()
		if err == nil {
			warn(cmd, append(document.Cautions(), document.Reach()...)...)
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
}

func newImportCAPICommand() *cobra.Command {
	var cluster string
	cmd := &cobra.Command{
		Use:   "capi FILE...",
		Short: "Translate Cluster API manifests, for the workload cluster",
		Long: `Reads Machines, MachineSets, MachineDeployments, MachinePools, KubeadmControlPlanes,
ClusterClasses and Clusters. A Cluster's list of taints replaces its class's.`,
		Example: "  taintkeeper import capi clusterclass.yaml cluster.yaml",
		Args:    needs("a file", cobra.MinimumNArgs(1)),
		RunE: importManifests(func(files []userfiles.File) (*importers.Document, error) {
			return importers.ClusterAPI(files, cluster)
		}),
	}
	cmd.Flags().StringVar(&cluster, "cluster-name", "", "Only the objects of this workload cluster")
	return cmd
}

func newImportKubesprayCommand() *cobra.Command {
	var o kubespray.Options
	cmd := &cobra.Command{
		Use:   "kubespray DIR",
		Short: "Translate the node_taints of a kubespray inventory",
		Long: `Reads an inventory folder, or one inventory file and the group_vars and host_vars
beside it. It also takes the JSON that ansible-inventory --list prints, from a file
or from "-". That works for every inventory that Ansible can read.`,
		Example: `  taintkeeper import kubespray inventory/mycluster --authoritative
  ansible-inventory -i inventory/mycluster --list | taintkeeper import kubespray -`,
		Args: needs("an inventory folder or file", cobra.ExactArgs(1)),
		RunE: printImport(func(cmd *cobra.Command, args []string) (*importers.Document, error) {
			return kubespray.Import(args[0], cmd.InOrStdin(), o)
		}),
	}
	cmd.Flags().BoolVar(&o.Authoritative, "authoritative", false,
		"Also remove taints that the inventory does not list from its nodes")
	cmd.Flags().BoolVar(&o.SkipVaultFiles, "skip-vault-files", false,
		"Pass over encrypted variable files, which you know set no taints")
	return cmd
}

func newImportNodesCommand(flags *clusterFlags) *cobra.Command {
	var nodesFile string
	var poolLabels []string
	cmd := &cobra.Command{
		Use:   "nodes",
		Short: "Propose a policy from the taints that the cluster's nodes have",
		Long: `Gives a taint to a pool if nearly every node of the pool has it, leaving out those that
do not, and otherwise to nodes by name. Taints of Kubernetes and of other known systems
are left to them. A taint that looks temporary gets a warning, and a rule with mode: Warn.`,
		Args: cobra.NoArgs,
		RunE: printImport(func(cmd *cobra.Command, _ []string) (*importers.Document, error) {
			if nodesFile != "" {
				dump, err := readDump(cmd, nodesFile)
				if err != nil {
					return nil, err
				}
				nodes, err := dump.Nodes()
				return importers.Nodes(nodes, importers.SomeNodes, poolLabels), err
			}
			cluster, err := flags.connect()
			if err != nil {
				return nil, err
			}
			nodes := map[string]*corev1.Node{}
			client := cluster.CoreV1().Nodes()
			err = kube.Each(cmd.Context(), client, metav1.ListOptions{}, func(node *corev1.Node) error {
				node.ManagedFields, node.Status = nil, corev1.NodeStatus{Conditions: node.Status.Conditions}
				nodes[node.Name] = node
				return nil
			})
			return importers.Nodes(nodes, importers.AllNodes, poolLabels), err
		}),
	}
	cmd.Flags().StringVar(&nodesFile, "nodes", "",
		"Read the output of kubectl get nodes -o yaml or -o json instead of the cluster")
	cmd.Flags().StringSliceVar(&poolLabels, "pool-label", nil,
		"Labels that name your pools, to try before the usual ones")
	return cmd
}
