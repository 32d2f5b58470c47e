package policy

import (
	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy/internal/explain"
	"github.com/taintkeeper/taintkeeper/policy/internal/language"
	"github.com/taintkeeper/taintkeeper/policy/internal/planner"
)

// Each type's fields are described where it is declared.
type (
	// Error is one mistake in a policy, with its File, Line and Column.
	Error = yamldoc.Error
	// Errors is all the mistakes in a policy, in reading order.
	Errors = yamldoc.Errors

	// Clause names a part of a policy: a rule, a guard or authoritative. It can also name the gate or a timer.
	Clause = language.Clause
	// Kind says whether a [Clause] is a rule, a guard, authoritative, the gate or a timer.
	Kind = language.Kind

	// Source is a kind of object that names nodes.
	Source = language.Source
	// Sources finds source objects, from memory.
	Sources = language.Sources
	// SourceObject is what a policy reads of one object.
	SourceObject = language.SourceObject

	// Workloads is what until and drain need to know of a cluster.
	Workloads = language.Workloads
	// Needs is what a policy asks of [Workloads].
	Needs = language.Needs
	// Daemon is the state of one DaemonSet's pod on one node.
	Daemon = language.Daemon
	// Startup is a taint that a rule keeps on a new node until its until holds.
	Startup = language.Startup
	// Closing is a rule for which the gate keeps a new node closed.
	Closing = language.Closing
	// Declaration is a taint that a rule has for a node.
	Declaration = language.Declaration
	// Lifetime is how long a rule keeps a taint on a node.
	Lifetime = language.Lifetime

	// Restriction says which namespaces may tolerate one taint of a rule.
	Restriction = language.Restriction

	// Ending is the end of a release or of a timed taint.
	Ending = planner.Ending
	// Wait is something that a rule is waiting for on a node.
	Wait = planner.Wait
	// Phase says what kind of [Wait] it is.
	Phase = planner.Phase
	// Note says that a write begins or ends a [Wait].
	Note = planner.Note

	// World is what planning needs to know besides the policy and the node.
	World = planner.World
	// NodePools finds Karpenter's NodePools, from memory.
	NodePools = planner.NodePools
	// Pool is what a NodePool declares.
	Pool = planner.Pool
	// Write is one request to store a Node.
	Write = planner.Write
	// Mutation is the result of [Policy.Mutate]: the node to store, and what was changed.
	Mutation = planner.Mutation
	// Denial is the validating webhook's refusal of a write.
	Denial = planner.Denial
	// Reason classifies a [Denial].
	Reason = planner.Reason
	// Touch is backfill's request that everything be done that is due on a node.
	Touch = planner.Touch
	// Plan is what backfill would change on a stored node.
	Plan = planner.Plan
	// Cleanup is the result of [Policy.Uninstall].
	Cleanup = planner.Cleanup
	// Problem is something that kept the planner from doing all of its work on a node.
	Problem = planner.Problem

	// Weakening is one way in which a new policy protects a node less than an old one did.
	Weakening = planner.Weakening

	// Edit is one action on one label or corev1.Taint.
	Edit = planner.Edit
	// Change is one action on one taint or label, as the text that audit records hold.
	Change = planner.Change
	// Action is what happens to a taint or label.
	Action = planner.Action

	// Tally adds up the plans of all nodes as they change, and decides which rules are held.
	Tally = planner.Tally
	// Summary is the state of a cluster under one policy.
	Summary = planner.Summary
	// RuleCounts is the state of one rule or guard across a cluster.
	RuleCounts = planner.RuleCounts
	// Counts holds how many nodes are due a change, held, frozen and so on.
	Counts = planner.Counts

	// Explanation says why a node is as it is.
	Explanation = explain.Explanation
	// TaintExplanation is the part of an [Explanation] about one taint.
	TaintExplanation = explain.TaintExplanation
	// RuleExplanation says whether a rule, a guard or authoritative applies, and if not, why.
	RuleExplanation = explain.RuleExplanation
	// Protection names a rule or guard that must allow a removal.
	Protection = explain.Protection
	// Release is an allowed removal or change that still stands.
	Release = explain.Release
)

// The kinds of [Clause].
const (
	KindRule          = language.KindRule
	KindGuard         = language.KindGuard
	KindAuthoritative = language.KindAuthoritative
	KindGate          = language.KindGate
	KindTimer         = language.KindTimer
)

// The phases of a [Wait].
const (
	// Starting is for a rule's for, Clearing for its clearAfter, Waiting for its until, and Draining for its drain.
	Starting = planner.Starting
	Clearing = planner.Clearing
	Waiting  = planner.Waiting
	Draining = planner.Draining
)

// The actions of an [Edit] or a [Change].
const (
	Add    = planner.Add
	Remove = planner.Remove
	// Update is a change of value.
	Update = planner.Update
	// Restore puts back what the same write removed or changed.
	Restore = planner.Restore
)

// The reasons for a [Denial].
const (
	// Forbidden means that the actor is not allowed to make this change to a taint.
	Forbidden = planner.Forbidden
	// Tampered means that the write changes the ledger, which only the mutating webhook may.
	Tampered = planner.Tampered
	// Unrecorded means that the change may be allowed, but the ledger does not record it.
	// The same write can succeed when it is tried again.
	Unrecorded = planner.Unrecorded
	// Invalid means that the write asks for a timed taint or release that cannot be given.
	Invalid = planner.Invalid
	// Unhandled means that the write is a touch that the mutating webhook did not see.
	Unhandled = planner.Unhandled
)

// The values of [Lifetime].
const (
	Lasting     = language.Lasting
	AtStartup   = language.AtStartup
	Conditional = language.Conditional
)
