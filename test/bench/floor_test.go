package bench

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	floorEnv     = "FLOOR_DIR"
	floorPortEnv = "FLOOR_PORT"
	// stockPath serves what most webhooks are built on, doing nothing. It is for comparison, and is not the floor.
	stockPath = "/stock"
	// cannedUID stands in the canned answers for the request's own.
	cannedUID = "canned-uid"
)

// cannedWrites says which write the floor answers at each webhook entry.
var cannedWrites = map[string]string{"create": create, "update": labelPatch, "lock": denial}

// serveFloor is the least that a webhook could do, in a process of its own and on
// the same server. It reads a review's uid, with the same JSON
// library, and sends an answer that taintkeeper gave earlier.
func serveFloor(dir string) error {
	ctrllog.SetLogger(logr.Discard())
	port, err := strconv.Atoi(os.Getenv(floorPortEnv))
	if err != nil {
		return err
	}
	server := ctrlwebhook.NewServer(ctrlwebhook.Options{Host: "127.0.0.1", Port: port, CertDir: dir, TLSOpts: http1Only})
	buffers := sync.Pool{New: func() any { return new(bytes.Buffer) }}
	for entry := range cannedWrites {
		canned, _ := os.ReadFile(filepath.Join(dir, entry))
		server.Register("/"+entry+"/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := buffers.Get().(*bytes.Buffer)
			defer buffers.Put(body)
			body.Reset()
			var review struct {
				Request struct {
					UID string `json:"uid"`
				} `json:"request"`
			}
			if _, err := body.ReadFrom(r.Body); err != nil || json.Unmarshal(body.Bytes(), &review, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil {
				http.Error(w, fmt.Sprint("bad review ", err), http.StatusBadRequest)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(bytes.Replace(canned, []byte(cannedUID), []byte(review.Request.UID), 1))
		}))
	}
	server.Register(stockPath, &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("")
	})})
	return server.Start(context.Background())
}
