package server

import (
	"io"
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/taintkeeper/taintkeeper/internal/audit"
)

// startLogs makes every library log through a queue, so that a container log that
// nobody reads holds up nothing.
func startLogs(stderr io.Writer) (*slog.Logger, *audit.Queue) {
	// A log collector that goes away must not take admission with it.
	signal.Ignore(syscall.SIGPIPE)
	queue := audit.NewQueue(stderr, func(error) {}) // There is nowhere else to say so.
	log := slog.New(slog.NewJSONHandler(queue, nil))
	slog.SetDefault(log)
	klog.SetSlogLogger(log)
	ctrllog.SetLogger(logr.FromSlogHandler(log.Handler()))
	return log, queue
}
