package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

func TestEveryKubectlFlagOfTheFirstReleaseIsTaken(t *testing.T) {
	root := &cobra.Command{}
	newClusterFlags(root)
	var taken []string
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) { taken = append(taken, flag.Name) })
	assert.Subset(t, taken, []string{
		"as", "as-group", "as-uid", "as-user-extra", "certificate-authority", "client-certificate", "client-key", "cluster",
		"context", "disable-compression", "insecure-skip-tls-verify", "kubeconfig", "namespace", "proxy-url",
		"request-timeout", "server", "tls-server-name", "token", "user",
	})
}

func TestKubectlFlagsOverrideTheKubeconfig(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(kubeconfig, []byte(`
current-context: one
clusters: [{name: one, cluster: {server: "https://127.0.0.1:1"}}, {name: two, cluster: {server: "https://127.0.0.1:2"}}]
users: [{name: me, user: {token: mine}}]
contexts: [{name: one, context: {cluster: one, user: me, namespace: apps}}, {name: two, context: {cluster: two, user: me}}]
`), 0o600))
	parse := func(args ...string) (*rest.Config, string) {
		root := &cobra.Command{}
		flags := newClusterFlags(root)
		require.NoError(t, root.ParseFlags(args))
		config, err := flags.restConfig()
		require.NoError(t, err)
		return config, flags.namespace()
	}

	config, _ := parse("--kubeconfig", kubeconfig, "--context", "two")
	assert.Equal(t, "https://127.0.0.1:2", config.Host)

	t.Setenv("KUBECONFIG", kubeconfig)
	config, namespace := parse()
	assert.Equal(t, "https://127.0.0.1:1", config.Host)
	assert.Equal(t, "mine", config.BearerToken)
	assert.Equal(t, "taintkeeper-system", namespace, "the context's namespace is where the user works, not where taintkeeper is")

	config, namespace = parse("-s", "https://127.0.0.1:3", "-n", "other", "--token", "theirs", "--request-timeout", "3s",
		"--as", "dev", "--as-group", "a", "--as-user-extra", "scope=x=1", "--as-user-extra", "scope=y")
	assert.Equal(t, "https://127.0.0.1:3", config.Host)
	assert.Equal(t, "other", namespace)
	assert.Equal(t, "theirs", config.BearerToken)
	assert.Equal(t, 3*time.Second, config.Timeout)
	assert.Equal(t, rest.ImpersonationConfig{
		UserName: "dev", Groups: []string{"a"}, Extra: map[string][]string{"scope": {"x=1", "y"}},
	}, config.Impersonate)
}
