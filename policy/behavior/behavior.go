// Package behavior names the fields by which a rule follows a node's life. Each has a package of its own below this
// one, with its reader, its schema, its terms and its step.
package behavior

import (
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior/absent"
	"github.com/taintkeeper/taintkeeper/policy/behavior/delay"
	"github.com/taintkeeper/taintkeeper/policy/behavior/drain"
	"github.com/taintkeeper/taintkeeper/policy/behavior/limit"
	"github.com/taintkeeper/taintkeeper/policy/behavior/roll"
	"github.com/taintkeeper/taintkeeper/policy/behavior/until"
)

// Language reads every policy. The behaviors are read from first to last, and asked about a node from last to first.
// So a delay runs before a node queues for a place, and a place comes before a drain.
var Language = policy.Language{
	absent.Behavior{}, until.Behavior{}, drain.Behavior{}, roll.Behavior{}, limit.Behavior{}, delay.Behavior{},
}
