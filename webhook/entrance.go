package webhook

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/health/metrics"
)

// These bound the memory that reviews take, whoever sends them.
const (
	// smallReview is many times the review of an ordinary Node. Larger ones are read one at a time.
	smallReview = 256 << 10
	nodeReviews = 32
	// Reading a policy takes some 30 times its size.
	policyReviews = 4
	// Anybody who has a namespace can cause these, and they must leave CPU for the reviews of Nodes.
	teamReviews = 2
	// maxPolicyReview is like maxReview, for two ConfigMaps of 1 MiB and their metadata.
	maxPolicyReview = 16 << 20
	// patience is the entries' timeout, after which the API server no longer waits for an answer.
	patience = 2 * time.Second
)

// The paths that the handlers have inside the process, and in the metrics.
const (
	mutatePath   = "/mutate-node"
	validatePath = "/validate-node"
	policyPath   = "/validate-policy"
	teamPath     = "/validate-team"
)

// lane is the way in for one webhook entry. A call holds a slot in one of its channels while it is read and judged.
type lane struct {
	path         string
	maxBody      int64
	small, large chan struct{}
}

// Entrance passes each webhook entry's calls to its handler, bounded in size, in time and in number.
// Every entry has slots of its own, so that a flood of one keeps no other from ordinary calls.
type Entrance struct {
	handlers http.Handler
	lanes    map[string]lane
}

// NewEntrance returns the way in to the [Handlers].
func NewEntrance(handlers http.Handler) *Entrance {
	largeNode := make(chan struct{}, 1)
	forNodes := func(path string) lane { return lane{path, maxReview, make(chan struct{}, nodeReviews), largeNode} }
	return &Entrance{handlers, map[string]lane{
		"create": forNodes(mutatePath), "update": forNodes(mutatePath),
		"lock": forNodes(validatePath), "validate": forNodes(validatePath),
		"policy": {policyPath, maxPolicyReview, make(chan struct{}, policyReviews), make(chan struct{}, 1)},
		"team":   {teamPath, maxPolicyReview, make(chan struct{}, teamReviews), make(chan struct{}, 1)},
	}}
}

// Serve answers a call that has shown the entry's secret.
func (e *Entrance) Serve(entry string, w http.ResponseWriter, r *http.Request) {
	l, known := e.lanes[entry]
	if !known {
		Refuse(w, http.StatusNotFound)
		return
	}
	if r.ContentLength > l.maxBody {
		Refuse(w, http.StatusRequestEntityTooLarge)
		return
	}
	slots := l.small
	unknownSize := r.ContentLength < 0
	if unknownSize || r.ContentLength > smallReview {
		slots = l.large
	}
	deadline := time.Now().Add(patience)
	if !takeSlot(slots) {
		Refuse(w, http.StatusServiceUnavailable)
		return
	}
	if l.path == policyPath || l.path == teamPath {
		work := new(sync.WaitGroup)
		r = r.WithContext(context.WithValue(r.Context(), workKey{}, work))
		defer func() { go func() { work.Wait(); <-slots }() }()
	} else {
		defer func() { <-slots }()
	}

	// Only a connection that has been closed has no deadlines, and reading from it fails anyway.
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(deadline)
	_ = connection.SetWriteDeadline(deadline.Add(2 * patience))
	r.URL.Path, r.Body = l.path, http.MaxBytesReader(w, r.Body, l.maxBody)
	e.handlers.ServeHTTP(w, r)
}

type workKey struct{}

// startWork runs what may go on after a call has been answered. The call keeps its slot until that has ended.
func startWork(ctx context.Context, run func()) {
	work, _ := ctx.Value(workKey{}).(*sync.WaitGroup)
	cmp.Or(work, new(sync.WaitGroup)).Go(run)
}

func takeSlot(slots chan<- struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	default: // Nearly every call is spared the timer.
	}
	select {
	case slots <- struct{}{}:
		return true
	case <-time.After(patience):
		return false
	}
}

// Refuse ends a call and its connection, and reads none of its body.
func Refuse(w http.ResponseWriter, status int) {
	metrics.RefusedCalls.WithLabelValues(strconv.Itoa(status)).Inc()
	_ = http.NewResponseController(w).SetReadDeadline(time.Now())
	w.Header().Set("Connection", "close")
	http.Error(w, http.StatusText(status), status)
}
