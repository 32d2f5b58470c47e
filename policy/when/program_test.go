package when

import (
	"fmt"
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/stretchr/testify/require"
)

// The oracle is a program in the whole Kubernetes environment.
func TestASmallProgramGivesTheSameResultAtTheSameCost(t *testing.T) {
	whole, err := env()
	require.NoError(t, err)
	node := TypicalNode()
	node.Name = "gpu-17"
	for _, expression := range []string{
		"node.status.conditions.exists(c, c.type == 'Ready' && c.status == 'False')",
		"[3, 1].reverse()[0] == 1 && [[1], [2]].flatten().first().value() == 1",
		"[1, 2][0] == 1 && {'a': 1}['a'] == 1 && node.metadata.labels[?'example.com/label-1'].optMap(v, v + 'x').value() == 'valuex'",
		"has(node.spec.taints) || size(node.metadata.labels) + 1 > 2.5",
		"node.metadata.labels[?'pool'].or(node.metadata.?name).orValue('') in ['a', 'gpu-17']",
		"node.metadata.labels['absent'] == 'x'",
		"node.metadata.name.matches('^gpu-[0-9]+$') && node.metadata.name.find('[0-9]+') == '17' && size(node.metadata.name.findAll('.')) == 6",
		"node.metadata.name.split('-')[1].upperAscii().replace('1', '2').indexOf('7') == 1 && '%s!'.format([node.metadata.name]) != ''",
		"sets.intersects(node.status.images.map(i, i.names[1]), ['x', 'y']) || sets.contains([1, 2], [1])",
		"node.status.images.map(i, int(i.sizeBytes)).distinct().sort().reverse().slice(0, 2).sum() > 0 && lists.range(30).isSorted()",
		"node.status.images.sortBy(i, int(i.sizeBytes))[0].names.indexOf('x') == -1",
		"node.metadata.labels.all(key, value, key != value) && node.metadata.labels.transformMap(k, v, 1).size() > 0",
		"quantity('1Gi').isGreaterThan(quantity('1G')) && semver('1.2.3').major() == 1 && url('https://a/b').getHost() == 'a'",
		"cidr('10.0.0.0/8').containsIP(ip('10.1.1.1')) && !format.dns1123Label().validate(node.metadata.name).hasValue()",
		"timestamp('2030-01-01T23:00:00-05:00').getHours() == 4 && duration('1h') > duration('1m')",
		"type(node.metadata.name) == string && type(optional.none()) == optional_type && type(ip('::1')) == net.IP",
		"node.status.images.all(a, node.status.images.all(b, node.status.images.all(c, a != b || c != null)))",
	} {
		checked, issues := whole.Compile(expression)
		require.NoError(t, issues.Err(), expression)
		program, err := whole.Program(checked, cel.CostLimit(limitsOf("").expression))
		require.NoError(t, err)
		small, err := Compile(expression)
		require.NoError(t, err, expression)
		require.Equal(t, fmt.Sprintf("%v", describe((&Condition{program: program}).run(node))), fmt.Sprintf("%v", describe(small.run(node))), expression)
	}
}

func describe(o outcome) []any { return []any{o.holds, o.cost, o.err} }
