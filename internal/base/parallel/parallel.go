// Package parallel runs a few pieces of work side by side.
package parallel

import (
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// All waits for the functions. It raises a panic of theirs again in the caller, since that
// would otherwise end a replica, whoever had meant to recover from it.
func All(work ...func()) {
	var group sync.WaitGroup
	var panicked atomic.Value
	for _, do := range work {
		group.Go(func() {
			defer func() {
				if cause := recover(); cause != nil {
					panicked.Store(fmt.Sprintf("%v\n%s", cause, debug.Stack()))
				}
			}()
			do()
		})
	}
	group.Wait()
	if cause := panicked.Load(); cause != nil {
		panic(cause)
	}
}
