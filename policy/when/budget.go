package when

import (
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
)

// limits are in CEL's units, not in time, so that every replica and every command
// freezes the same rules. With cost tracking on, a million takes about a quarter of a second.
type limits struct {
	// expression bounds one evaluation, and node all evaluations on one version of a node.
	expression, node uint64
	// write bounds the work for one write, which is judged on a few versions of its node.
	write uint64
}

// AccountLimit is what the conditions of one account may cost on a node.
const AccountLimit = 5_000

func limitsOf(account string) limits {
	if account == "" {
		return limits{expression: 100_000, node: 500_000, write: 1_500_000}
	}
	return limits{expression: AccountLimit, node: AccountLimit, write: 8 * AccountLimit}
}

const (
	// startCost stands for the work of starting an evaluation, which CEL does not count.
	startCost = 5
	// costly is where comparing two nodes becomes much cheaper than evaluating again.
	costly = 500
)

// ErrBudget freezes the rules that come after a write's budget is used up.
var ErrBudget = errors.New("earlier whens have used up the CEL budget of this write")

type outcome struct {
	holds bool
	err   error
	cost  uint64
}

// costs is what has been paid, by account. The main one needs no map.
type costs struct {
	main   uint64
	others map[string]uint64
}

func (c *costs) of(account string) uint64 {
	if account == "" {
		return c.main
	}
	return c.others[account]
}

func (c *costs) add(account string, cost uint64) {
	switch {
	case account == "":
		c.main += cost
	case c.others == nil:
		c.others = map[string]uint64{account: cost}
	default:
		c.others[account] += cost
	}
}

// Budget is the CEL work that one write may cause. The zero value is a full one.
type Budget struct {
	spent      costs
	remembered map[*Condition]remembered
}

// remembered is a costly outcome, which holds for any version of the node that reads the same.
type remembered struct {
	outcome
	node *corev1.Node
}

// Evaluator evaluates conditions on one version of a node.
type Evaluator struct {
	budget *Budget
	node   *corev1.Node
	// charged includes what was remembered, so that a rule's being frozen does not
	// depend on which versions of the node were evaluated before.
	charged costs
}

// For returns an Evaluator that draws on the budget.
func (b *Budget) For(node *corev1.Node) *Evaluator { return &Evaluator{budget: b, node: node} }

// Clone returns an Evaluator that has been charged the same, and goes on apart.
func (e Evaluator) Clone() *Evaluator {
	e.charged.others = maps.Clone(e.charged.others)
	return &e
}

// Exhausted reports whether the account of a condition has paid all that it may for one node.
func (e *Evaluator) Exhausted(c *Condition) bool {
	return e.charged.of(c.account) >= limitsOf(c.account).node
}

// Holds evaluates a condition, unless its budget is used up.
func (e *Evaluator) Holds(c *Condition) (bool, error) {
	if e.Exhausted(c) {
		return false, ErrBudget
	}
	b := e.budget
	known, ok := b.remembered[c]
	if !ok || c.Reads.Differ(known.node, e.node) {
		if b.spent.of(c.account) >= limitsOf(c.account).write {
			return false, ErrBudget
		}
		known = remembered{c.run(e.node), e.node}
		b.spent.add(c.account, known.cost)
		b.remember(c, known)
	}
	e.charged.add(c.account, known.cost)
	return known.holds, known.err
}

func (b *Budget) remember(c *Condition, r remembered) {
	if r.cost < costly {
		return
	}
	if b.remembered == nil {
		b.remembered = map[*Condition]remembered{}
	}
	b.remembered[c] = r
}

// TypicalNode returns a node whose lists are as long as a kubelet makes them, for guessing at costs.
func TypicalNode() *corev1.Node {
	node := &corev1.Node{}
	node.Labels, node.Annotations = map[string]string{}, map[string]string{}
	for i := range 50 {
		name := fmt.Sprint("registry.example.com/team/app-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%064d", name, i), name + ":v1"}, SizeBytes: int64(i+1) << 24,
		})
		node.Labels[fmt.Sprint("example.com/label-", i/2)] = "value"
		node.Annotations[fmt.Sprint("example.com/note-", i/5)] = "value"
	}
	for _, kind := range []corev1.NodeConditionType{
		corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady,
	} {
		node.Status.Conditions = append(node.Status.Conditions,
			corev1.NodeCondition{Type: kind, Status: corev1.ConditionFalse})
	}
	return node
}
