package metrics

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
)

func TestTheMetricsFollowPrometheusConventionsAndAreDocumented(t *testing.T) {
	families, err := ctrlmetrics.Registry.Gather()
	require.NoError(t, err)
	require.NotEmpty(t, families)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)

	var docs []byte
	pages, _ := filepath.Glob("../../../docs/*.md")
	for _, page := range pages {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		docs = append(docs, text...)
	}
	for _, family := range families {
		assert.True(t, bytes.Contains(docs, []byte(strings.TrimPrefix(family.GetName(), "taintkeeper_"))), family.GetName())
	}
}
