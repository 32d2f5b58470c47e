// Package parallel runs work side by side.
//
// A panic in the work is raised again in the caller.
// It would otherwise end a replica, whoever had meant to recover from it.
package parallel

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
)

// mostWorkers leaves the other cores of a large machine to its other pods.
const mostWorkers = 4

// All runs the functions side by side, and waits for them.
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

// Map returns what a function makes of each item, in the items' order.
func Map[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var next atomic.Int64
	worker := func() {
		for i := int(next.Add(1)) - 1; i < len(items); i = int(next.Add(1)) - 1 {
			results[i] = do(items[i])
		}
	}
	All(slices.Repeat([]func(){worker}, min(len(items), runtime.GOMAXPROCS(0), mostWorkers))...)
	return results
}
