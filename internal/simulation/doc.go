// Package simulation tests the planner, the scheduler and the limits together, on a fake clock and with no API server.
//
// A story is a policy and some events, drawn from a seed. The cluster plays it with the real code.
// The model says, from the documented behaviour alone, whether each stored version of a node is right.
// It uses nothing of the real code and never reads a ledger. Where it cannot tell, it allows either outcome.
package simulation
