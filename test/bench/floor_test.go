package bench

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const (
	floorEnv     = "FLOOR_DIR"
	floorPortEnv = "FLOOR_PORT"
	// floorReadsEnv is a kubeconfig. With it the floor reads the Node once before it denies, as taintkeeper must to say whether a denial is stale.
	floorReadsEnv = "FLOOR_KUBECONFIG"
	// cannedUID stands in the canned answers for the request's own.
	cannedUID = "canned-uid"
)

// cannedWrites says which write the floor answers at each webhook entry.
var cannedWrites = map[string]string{"create": create, "update": labelPatch, "lock": denial}

// startFloor serves the certificate and the answers that are in the cluster's folder.
func startFloor(h harness.H, port int, kubeconfig string) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), floorEnv+"="+h.Dir, fmt.Sprint(floorPortEnv, "=", port), floorReadsEnv+"="+kubeconfig)
	_, err := h.Spawn(cmd)
	h.Must(err)
}

// serveFloor is the least that a webhook could do, in a process of its own and on
// the same server. It reads a review's uid, with the same JSON
// library, and sends an answer that taintkeeper gave earlier.
func serveFloor(dir string) error {
	ctrllog.SetLogger(logr.Discard())
	port, err := strconv.Atoi(os.Getenv(floorPortEnv))
	if err != nil {
		return err
	}
	read, err := nodeReader(os.Getenv(floorReadsEnv))
	if err != nil {
		return err
	}
	server := ctrlwebhook.NewServer(ctrlwebhook.Options{Host: "127.0.0.1", Port: port, CertDir: dir, TLSOpts: http1Only})
	buffers := sync.Pool{New: func() any { return new(bytes.Buffer) }}
	for entry, write := range cannedWrites {
		canned, _ := os.ReadFile(filepath.Join(dir, entry))
		server.Register("/"+entry+"/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := buffers.Get().(*bytes.Buffer)
			defer buffers.Put(body)
			body.Reset()
			var review struct {
				Request struct {
					UID  string `json:"uid"`
					Name string `json:"name"`
				} `json:"request"`
			}
			if _, err := body.ReadFrom(r.Body); err != nil || json.Unmarshal(body.Bytes(), &review, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil {
				http.Error(w, fmt.Sprint("bad review ", err), http.StatusBadRequest)
				return
			}
			if write == denial && read(r.Context(), review.Request.Name) != nil {
				http.Error(w, "cannot read the node", http.StatusInternalServerError)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(bytes.Replace(canned, []byte(cannedUID), []byte(review.Request.UID), 1))
		}))
	}
	return server.Start(context.Background())
}

// nodeReader reads nothing if there is no kubeconfig.
func nodeReader(kubeconfig string) (func(ctx context.Context, name string) error, error) {
	if kubeconfig == "" {
		return func(context.Context, string) error { return nil }, nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	nodes := metadata.NewForConfigOrDie(config).Resource(corev1.SchemeGroupVersion.WithResource("nodes"))
	return func(ctx context.Context, name string) error {
		_, err := nodes.Get(ctx, name, metav1.GetOptions{})
		return err
	}, nil
}
