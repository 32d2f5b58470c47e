// Package celvariables lets a ValidatingAdmissionPolicy use variables without crashing the API server.
//
// Before Kubernetes 1.36, all such policies share one map of their variables' types, and it has no lock
// (kubernetes#135757). Compiling a policy writes the map. On 1.33 and earlier, each evaluation of variables.NAME
// reads the map, so an edit of any policy can end the process. Evaluating dyn(variables).NAME looks up no type.
package celvariables

import "strings"

// Untyped rewrites each use of a variable. Call it on a template, before users' text is put in.
func Untyped(template string) string {
	return strings.ReplaceAll(template, "variables.", "dyn(variables).")
}
