package impact

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/parallel"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// Report is what "taintkeeper plan -o json" prints.
type Report struct {
	// Hash is the planned policy's, and Current that of the policy that it was compared with, if any.
	Hash      string     `json:"policy"`
	Current   string     `json:"current,omitempty"`
	Weakened  []Weakened `json:"weakened"`
	Judgement `json:",embed"`
	// Nodes holds those whose taints or labels would change, or are held.
	Nodes []Node `json:"nodes"`
	// Waits holds what rules would be waiting for, by node.
	Waits map[string][]planner.Status `json:"waits,omitempty"`
	// Rolls has one for each rule with maxUnavailable. Nodes has only those nodes of a roll that get a place.
	Rolls []forecast.Roll `json:"rolls,omitempty"`
	// LedgerOnly names the nodes on which only ownership or protection would change.
	LedgerOnly []string `json:"ledgerOnly"`
	// With [Edit.Alone], DueAnyway names the nodes that the current policy changes or holds, which is left out.
	DueAnyway []string `json:"dueAnyway,omitempty"`
	Warnings  []string `json:"warnings"`
	// PodImpact is nil if the pods are not known.
	*PodImpact

	// Edited is the forecast of the planned policy, and before that of the current one.
	Edited Outlook `json:"-"`
	before Outlook
	alone  bool
}

// Node is what will happen to one node. A change of value is a removal and an addition.
type Node struct {
	Name         string   `json:"name"`
	Add          []string `json:"add"`
	Remove       []string `json:"remove"`
	Held         []string `json:"held"`
	AddLabels    []string `json:"addLabels"`
	RemoveLabels []string `json:"removeLabels"`
	// These say the same, with the rule behind each change.
	Changes     []planner.Change `json:"changes"`
	HeldChanges []planner.Change `json:"heldChanges"`
	// Later holds the changes that come only after a wait, and that the current policy would not make.
	Later []Later `json:"later,omitempty"`
	// Paced is whether the node waits for its turn to get NoExecute.
	Paced bool `json:"paced"`
}

// Later is a change, and about how long it takes to come.
type Later struct {
	Change       planner.Change `json:"change"`
	AfterSeconds int64          `json:"afterSeconds"`
}

// Edit is a policy that is to replace another.
type Edit struct {
	// Current is nil if it is not known.
	Policy, Current *policy.Policy
	// ConfigMap is what would be stored, with any confirmation. It may be nil.
	ConfigMap *corev1.ConfigMap
	// Alone plans from the nodes as the current policy would leave them, and leaves out what that holds back.
	Alone bool
}

// Plan is all that there is to say of an edit. unread says which objects could not be read.
func Plan(ctx context.Context, e Edit, c Cluster) (r *Report, unread []error) {
	var drift []string
	if e.Alone {
		c.Nodes, drift = catchUp(ctx, e.Current.Alone(), c)
	}
	r = compare(ctx, e, c)
	r.DueAnyway = drift
	r.conclude(e.Current, e)
	r.Advise(ctx, e.Policy.Warnings())
	return r, r.assessPods(ctx)
}

func catchUp(ctx context.Context, current *policy.Policy, c Cluster) (nodes forecast.Nodes, drift []string) {
	nodes, f := forecast.CatchUp(ctx, current, c.World, c.Nodes)
	isShown := func(c planner.Change) bool { return current.Shows(c.By.Name) }
	for _, o := range f.Outcomes {
		if slices.ContainsFunc(slices.Concat(o.Changes, planner.Changes(o.Held)), isShown) {
			drift = append(drift, o.Name)
		}
	}
	return nodes, drift
}

// Compare forecasts both policies, and says what the edit changes and why it is risky.
// If current is nil, it says only what is due. If ctx ends first, it has only what it had found by then.
func Compare(ctx context.Context, edited, current *policy.Policy, c Cluster) *Report {
	return compare(ctx, Edit{Policy: edited, Current: current}, c)
}

func compare(ctx context.Context, e Edit, c Cluster) *Report {
	edited, current := e.Policy.Alone(), e.Current
	isEdit := current != nil && current.Hash != edited.Hash
	r := &Report{
		Hash: edited.Hash, Weakened: []Weakened{}, Nodes: []Node{}, LedgerOnly: []string{},
		Waits: map[string][]planner.Status{}, Warnings: []string{}, alone: e.Alone,
	}
	r.before = Outlook{Forecast: &forecast.Forecast{}, Policy: cmp.Or(current, policy.None()).Alone()}
	in, old := scopeOf(edited, c.Nodes), r.before.Policy
	var terms []planner.Weakening
	parallel.All(func() { r.Edited = c.outlook(ctx, edited, in) }, func() {
		if isEdit {
			terms, r.before = planner.WeakenedTerms(old, edited), c.outlook(ctx, old, in)
		}
	})
	if current != nil && !isEdit {
		r.before = r.Edited
	}

	r.Current = old.Hash
	r.Rolls = slices.DeleteFunc(slices.Clone(r.Edited.Rolls), func(roll forecast.Roll) bool {
		isSame := func(other forecast.Roll) bool { return reflect.DeepEqual(roll, other) }
		return !edited.Shows(roll.Rule) || e.Alone && slices.ContainsFunc(r.before.Rolls, isSame)
	})
	for _, o := range r.Edited.Outcomes {
		r.addNode(o)
	}
	if isEdit {
		r.Weakened = r.weakened(terms, r.before.whole && r.Edited.whole)
	}
	if isEdit && !old.Undoes(r.Hash, c.World.Now) {
		r.ToConfirm = r.risks(ctx)
	}
	return r
}

// Changes reports whether any taint or label would change or be held, or protection be weakened.
func (r *Report) Changes() bool { return len(r.Nodes)+len(r.Weakened) > 0 }

func (r *Report) concernsNodes() bool { return len(r.Nodes)+len(r.Rolls) > 0 }

func (r *Report) queued() (nodes int) {
	for _, roll := range r.Rolls {
		nodes += len(roll.Queued)
	}
	return nodes
}

// dueAnyway reports whether the current policy would make the same change to the node, or hold it back.
func dueAnyway(before []planner.Change, c planner.Change) bool {
	return slices.ContainsFunc(before, func(due planner.Change) bool {
		return due.Action == c.Action && due.Taint == c.Taint
	})
}

// leavesOut reports whether the report is not about a change.
// What a team has due anyway is no drift of the main policy.
func (r *Report) leavesOut(before []planner.Change, c planner.Change) bool {
	onlyIfNew := r.alone || r.Edited.Policy.TeamOf(c.By.Name) != r.Edited.Policy.Team
	return r.Edited.hides(c) || onlyIfNew && dueAnyway(before, c)
}

func (r *Report) addNode(o *forecast.Outcome) {
	before := r.before.Of(o.Name)
	n := Node{
		Name: o.Name, Add: []string{}, Remove: []string{}, Held: []string{},
		AddLabels: []string{}, RemoveLabels: []string{},
		Changes: []planner.Change{}, HeldChanges: []planner.Change{},
	}
	for _, c := range o.Changes {
		switch after, later := o.Later[c]; {
		case r.leavesOut(before.Changes, c):
		case !later:
			n.add(c)
			n.Paced = n.Paced || evicts(c) && !o.New
		case !dueAnyway(before.Changes, c):
			n.Later = append(n.Later, Later{c, int64(after.Seconds())})
		}
	}
	for _, c := range planner.Changes(o.Held) {
		if !r.leavesOut(planner.Changes(before.Held), c) && !slices.Contains(n.Held, c.Text()) {
			n.Held, n.HeldChanges = append(n.Held, c.Text()), append(n.HeldChanges, c)
		}
	}
	for _, s := range o.Statuses {
		isWait := s.Rule.Name != "" && s.Taint == "" && !s.Since.IsZero()
		if isWait && r.Edited.Policy.Shows(s.Rule.Name) {
			r.Waits[o.Name] = append(r.Waits[o.Name], s)
		}
	}
	switch writtenAnyway := r.alone && before.Write; {
	case len(n.Changes)+len(n.Held)+len(n.Later) > 0:
		r.Nodes = append(r.Nodes, n)
	case o.Write && len(o.Changes) == 0 && !writtenAnyway:
		r.LedgerOnly = append(r.LedgerOnly, o.Name)
	}
}

func (n *Node) add(c planner.Change) {
	n.Changes = append(n.Changes, c)
	add, remove := &n.Add, &n.Remove
	if c.IsLabel() {
		add, remove = &n.AddLabels, &n.RemoveLabels
	}
	if c.Action == planner.Remove {
		*remove = append(*remove, c.Text())
		return
	}
	*add = append(*add, c.Text())
	if c.Replaces {
		*remove = append(*remove, c.PreviousText())
	}
}

// Narrow leaves out the nodes that the selector does not match.
func (r *Report) Narrow(selector labels.Selector) {
	unwanted := func(name string) bool {
		node := r.Edited.Nodes.Get(name, policy.None())
		return node == nil || !selector.Matches(labels.Set(node.Labels))
	}
	r.Nodes = slices.DeleteFunc(r.Nodes, func(n Node) bool { return unwanted(n.Name) })
	r.LedgerOnly = slices.DeleteFunc(r.LedgerOnly, unwanted)
}
