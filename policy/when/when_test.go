package when

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mustCompile(t testing.TB, expression string) *Condition {
	c, err := Compile(expression)
	require.NoError(t, err)
	return c
}

func TestTypeMistakes(t *testing.T) {
	for expression, want := range map[string]string{
		"node.status.conditions.exists(c, c.status == true)":  "cannot use '==' on '(string, bool)' (at 1:43 of the expression)",
		"node.status.conditions.exists(c, c.tpye == 'Ready')": "reads the unknown field 'tpye' (at 1:35 of the expression)",
		"node.metadata.lables.a == 'b'":                       "reads the unknown field 'lables' (at 1:14 of the expression)",
		"node.status.capacity.cpu > 4":                        "cannot use '>' on '(string, int)' (at 1:26 of the expression)",
		"node.metadata.name":                                  "gives string, not true or false",
	} {
		assert.Equal(t, []string{want}, mustCompile(t, expression).TypeMistakes(), expression)
	}
}

func TestWhatFitsANodeHasNoMistakeAndRuns(t *testing.T) {
	for _, expression := range []string{
		"node.status.conditions.exists(c, c.type == 'Ready' && c.status == 'False' && c.lastTransitionTime == null)",
		"quantity(node.status.capacity[?'memory'].orValue('1')).isLessThan(quantity('32Gi'))",
		"!('x' in node.metadata.labels) && !has(node.metadata.annotations.x) && !node.spec.unschedulable",
		"node.status.images.exists(i, i.sizeBytes > 0 && i.names.join(',').contains(':v1'))",
		"node.status.images.map(i, i.sizeBytes).sum() > 0 && node.status.images[0].names + ['x'] != ['x']",
		"node.spec.taints == [] && node.metadata.namespace == '' && node.status.nodeInfo.osImage == ''",
		"node.status.images[0].names[1] in node.status.images[0].names && node.status.images[0].names.isSorted() != dyn(1)",
	} {
		c := mustCompile(t, expression)
		assert.Empty(t, c.TypeMistakes(), expression)
		holds, err := new(Budget).For(TypicalNode()).Holds(c)
		assert.NoError(t, err, expression)
		assert.True(t, holds, expression)
	}
}

func costlyConditions(t testing.TB) (all []*Condition) {
	for i := range 100 {
		all = append(all, mustCompile(t, fmt.Sprintf("node.status.images.exists(a, node.status.images.exists(b, a.sizeBytes + b.sizeBytes == -%d))", i)))
	}
	return all
}

func evaluated(e *Evaluator, conditions []*Condition) (n int) {
	for _, c := range conditions {
		if _, err := e.Holds(c); err == nil {
			n++
		}
	}
	return n
}

func TestABudgetFreezesTheSameConditionsOnEachVersionOfANode(t *testing.T) {
	conditions, budget := costlyConditions(t), new(Budget)
	first := evaluated(budget.For(TypicalNode()), conditions)
	require.Greater(t, first, 5)
	require.Less(t, first, 50)

	spent, relabelled := budget.spent, TypicalNode()
	relabelled.Labels = nil
	for range 10 {
		require.Equal(t, first, evaluated(budget.For(relabelled), conditions))
	}
	require.Equal(t, spent, budget.spent, "what they read has not changed")

	for i := range 10 {
		changed := TypicalNode()
		changed.Status.Images[0].SizeBytes = int64(i)
		evaluated(budget.For(changed), conditions)
	}
	require.LessOrEqual(t, budget.spent.main, limitsOf("").write+limitsOf("").expression+startCost)
}

func BenchmarkAWholeBudget(b *testing.B) {
	conditions := costlyConditions(b)
	for b.Loop() {
		evaluated(new(Budget).For(TypicalNode()), conditions)
	}
}
