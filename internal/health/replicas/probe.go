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
}

// NoNode is the Detail of a Probe that takes a node, in a cluster that has none.
const NoNode = "there is no node to try it on"

func anyFailed(probes []Probe) bool {
	return slices.ContainsFunc(probes, func(p Probe) bool { return p.Result == Failed })
}
