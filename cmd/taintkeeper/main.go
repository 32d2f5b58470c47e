// Command taintkeeper keeps Kubernetes nodes tainted as a policy says.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // A when may name a time zone, and the image holds no files.
)

// exitCode ends a command that has already said all that there is to say.
type exitCode int

// exitInterrupted is what a shell reports for a command that Ctrl-C has ended.
const exitInterrupted = exitCode(130)

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	err := newRootCommand(os.Args[0]).ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, describe(err))
		os.Exit(1)
	}
}
