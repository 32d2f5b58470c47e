package state

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
)

// maxChanges bounds what gathers where nothing takes it, as in a replica that does not lead.
const maxChanges = 50_000

// Changes gathers the names of nodes that are to be planned again, for one goroutine to take.
type Changes struct {
	// Signal is raised when there are any.
	Signal kube.Signal

	mu    sync.Mutex
	names sets.Set[string]
	all   bool
}

func newChanges() *Changes { return &Changes{Signal: kube.NewSignal(), names: sets.New[string]()} }

// Add notes a node, which need not exist. An empty name stands for all.
func (c *Changes) Add(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.all:
	case name == "" || c.names.Len() >= maxChanges:
		c.all, c.names = true, sets.New[string]()
	default:
		c.names.Insert(name)
	}
	c.Signal.Raise()
}

// AddAll notes every node.
func (c *Changes) AddAll() { c.Add("") }

// Take returns what has been noted since the last call.
func (c *Changes) Take() (names []string, all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	names, all = sets.List(c.names), c.all
	c.names, c.all = sets.New[string](), false
	return names, all
}
