package integration

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

// service stands in for kube-proxy: it deals new connections out to the replicas that are ready.
type service struct {
	mu       sync.Mutex
	replicas []*replica
	next     int
	// stuck hangs, and no probe has noticed yet.
	stuck atomic.Pointer[replica]
	// stalls counts the connections to it that the API server has given up on.
	stalls atomic.Int64
	open   sync.Map // net.Conn to *replica
	// delayed is locked to hold up what the replicas send.
	delayed sync.RWMutex
	// fromAPIServer and fromReplicas count the reads from each side.
	fromAPIServer, fromReplicas atomic.Int64
}

type countedReader struct {
	io.ReadCloser
	reads *atomic.Int64
}

func (c countedReader) Read(p []byte) (int, error) {
	defer c.reads.Add(1)
	return c.ReadCloser.Read(p)
}

func newService(t *testing.T, port int) *service {
	listener, err := net.Listen("tcp", cluster.Address(port))
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s := &service{}
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			go s.forward(connection)
		}
	}()
	return s
}

func (s *service) add(r *replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replicas = append(s.replicas, r)
}

func (s *service) dropHealthyConnections() {
	for connection, r := range s.open.Range {
		if closer, ok := connection.(io.Closer); ok && r != s.stuck.Load() {
			_ = closer.Close()
		}
	}
}

func (s *service) forward(client net.Conn) {
	defer client.Close()
	s.mu.Lock()
	var running []*replica
	for _, r := range s.replicas {
		if r.Running() {
			running = append(running, r)
		}
	}
	s.next++
	first := s.next
	s.mu.Unlock()
	for i := range running {
		r := running[(first+i)%len(running)]
		if r != s.stuck.Load() && r.Ready() != nil {
			continue
		}
		if server, err := net.Dial("tcp", r.Webhook); err == nil {
			defer server.Close()
			s.open.Store(client, r)
			defer s.open.Delete(client)
			go func() {
				if _, _ = io.Copy(server, countedReader{client, &s.fromAPIServer}); r == s.stuck.Load() {
					s.stalls.Add(1)
				}
				_ = server.Close()
			}()
			_, _ = io.Copy(client, heldBody{countedReader{server, &s.fromReplicas}, &s.delayed})
			return
		}
	}
}

// apiProxy is one replica's way to the API server, on which news of the policy can be held up.
type apiProxy struct {
	kubeconfig string
	held       sync.RWMutex
}

func newAPIProxy(h harness.H) *apiProxy {
	p, own := &apiProxy{}, rest.AnonymousClientConfig(h.Config)
	own.BearerToken = h.Token
	target, err := url.Parse(h.Config.Host)
	h.Must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(own)
	h.Must(err)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		if path := response.Request.URL.Path; strings.Contains(path, "configmaps") || strings.Contains(path, "controllerrevisions") {
			response.Body = heldBody{response.Body, &p.held}
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	h.T.Cleanup(server.Close)
	p.kubeconfig, err = h.WriteKubeconfig(fmt.Sprintf("proxy-%p", p), &rest.Config{Host: server.URL})
	h.Must(err)
	return p
}

func (p *apiProxy) holdPolicies() (resume func()) {
	p.held.Lock()
	return p.held.Unlock
}

type heldBody struct {
	io.ReadCloser
	held *sync.RWMutex
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.held.RLock()
	defer b.held.RUnlock()
	return n, err
}

// lateNews returns a flag that leads an API server to etcd through a relay, for its webhook configurations and
// admission policies. While held is locked, that server goes on with the ones that it has.
func lateNews(h harness.H, held *sync.RWMutex) string {
	listener, err := net.Listen("tcp", cluster.Address(cluster.FreePort()))
	h.Must(err)
	h.T.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		if etcd, err := net.Dial("tcp", strings.TrimPrefix(h.EtcdURL(), "http://")); err == nil {
			go func() { _, _ = io.Copy(etcd, client); _ = etcd.Close() }()
			_, _ = io.Copy(client, heldBody{etcd, held})
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	var overrides []string
	for _, resource := range []string{"mutatingwebhookconfigurations", "validatingwebhookconfigurations", "mutatingadmissionpolicies", "validatingadmissionpolicies"} {
		overrides = append(overrides, "admissionregistration.k8s.io/"+resource+"#http://"+listener.Addr().String())
	}
	return "--etcd-servers-overrides=" + strings.Join(overrides, ",")
}

// meddle installs a webhook that runs after ours. It labels every node, and takes
// the protected taint out of other controllers' writes.
func (f *fleet) meddle() (remove func()) {
	var calls atomic.Int64
	remove = f.LaterWebhook(func(user string, node *corev1.Node) string {
		patch := `[{"op":"add","path":"/metadata/labels/meddled","value":"yes"}`
		for i, t := range node.Spec.Taints {
			if t.ToString() == gpu && strings.HasPrefix(user, "controller") {
				calls.Add(1)
				patch += fmt.Sprintf(`,{"op":"remove","path":"/spec/taints/%d"}`, i)
			}
		}
		return patch + "]"
	})
	harness.Eventually(f.H, true, func() bool { return calls.Load() > 0 })
	return remove
}
