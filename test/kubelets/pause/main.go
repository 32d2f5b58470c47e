// Command pause waits to be stopped. It is the sandbox of every pod in the
// kubelet tests, and their workload too.
package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	if len(os.Args) > 1 {
		return // It is being run as a probe.
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	<-stop
}
