package replicas

import "slices"

// Results of a Probe.
const (
	Reached = "reached"
	Failed  = "failed"
	Skipped = "skipped"
)

// Probe is the outcome of a dry run that only a live webhook answers as expected.
// A webhook that fails open fails silently, so nothing less proves that it works.
type Probe struct {
	Webhook string `json:"webhook"`
	Result  string `json:"result"`
	Detail  string `json:"detail,omitempty"`
	// NoNode is whether it was skipped for want of a node.
	NoNode bool `json:"noNode,omitempty"`
}

// WithNoNode returns the Probe of a webhook that takes a node, in a cluster that has none.
func WithNoNode(webhook string) Probe {
	return Probe{Webhook: webhook, Result: Skipped, Detail: "there is no node to try it on", NoNode: true}
}

func anyFailed(probes []Probe) bool {
	return slices.ContainsFunc(probes, func(p Probe) bool { return p.Result == Failed })
}
