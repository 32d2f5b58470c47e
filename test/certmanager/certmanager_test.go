// Package certmanager tries the chart against cert-manager's real controllers and CRDs.
package certmanager

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	cmapi "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	"github.com/cert-manager/cert-manager/pkg/controller"
	"github.com/cert-manager/cert-manager/pkg/controller/cainjector"
	"github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/approver"
	"github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/ca"
	"github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/selfsigned"
	"github.com/cert-manager/cert-manager/pkg/controller/certificates/issuing"
	"github.com/cert-manager/cert-manager/pkg/controller/certificates/keymanager"
	"github.com/cert-manager/cert-manager/pkg/controller/certificates/readiness"
	"github.com/cert-manager/cert-manager/pkg/controller/certificates/requestmanager"
	"github.com/cert-manager/cert-manager/pkg/controller/certificates/trigger"
	"github.com/cert-manager/cert-manager/pkg/controller/issuers"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/ca"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/selfsigned"
	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

func startCertManager(h harness.H) {
	ctx := h.T.Context()
	factory, err := controller.NewContextFactory(ctx, controller.ContextOptions{
		Kubeconfig: h.Kubeconfig,
		CertificateOptions: controller.CertificateOptions{
			CertificateRequestMinimumBackoffDuration: time.Second, CertificateRequestMaximumBackoffDuration: time.Second,
		},
	})
	h.Must(err)
	for _, name := range []string{
		issuers.ControllerName, trigger.ControllerName, keymanager.ControllerName, requestmanager.ControllerName, issuing.ControllerName,
		readiness.ControllerName, approver.ControllerName, ca.CRControllerName, selfsigned.CRControllerName,
	} {
		one, err := controller.Known()[name](factory)
		h.Must(err)
		go func() { _ = one.Run(1, ctx) }()
	}
	shared, err := factory.Build()
	h.Must(err)
	shared.SharedInformerFactory.Start(ctx.Done())
	shared.KubeSharedInformerFactory.Start(ctx.Done())

	types := runtime.NewScheme()
	h.Must(scheme.AddToScheme(types))
	h.Must(cmapi.AddToScheme(types))
	config := rest.CopyConfig(h.Config)
	config.UserAgent = "cert-manager-cainjector" // It becomes the field manager.
	manager, err := ctrl.NewManager(config, ctrl.Options{Scheme: types, Metrics: metricsserver.Options{BindAddress: "0"}})
	h.Must(err)
	h.Must(cainjector.RegisterAllInjectors(ctx, manager, cainjector.SetupOptions{
		EnableCertificatesDataSource: true,
		EnabledReconcilersFor:        map[string]bool{cainjector.MutatingWebhookConfigurationName: true, cainjector.ValidatingWebhookConfigurationName: true},
	}))
	go func() { _ = manager.Start(ctx) }()
}

func TestCertManager(t *testing.T) {
	klog.SetLogger(logr.Discard())
	ctrl.SetLogger(logr.Discard())
	binary, err := cluster.Build(t.TempDir())
	require.NoError(t, err)
	h := harness.Own(t, binary)
	module, err := exec.Command("go", "list", "-m", "-f={{.Dir}}", "github.com/cert-manager/cert-manager").Output()
	require.NoError(t, err)
	// The selectable fields in these CRDs are unknown to Kubernetes 1.30.
	h.Kubectl("create", "--validate=false", "-f", filepath.Join(string(module[:len(module)-1]), "deploy", "crds"))
	h.Kubectl("wait", "--for=condition=Established", "crd", "--all")
	h.Must(h.Helm("certManager.enabled=true"))

	out, _ := h.Run(1, "status")
	require.Contains(t, out, "cert-manager has not looked at the Certificate")
	startCertManager(h)
	h.Serve("--cert-manager")
	h.Policy("rules: [{name: gpu, nodeSelector: pool=gpu, taints: 'gpu:NoSchedule', protected: true, allow: {groups: ops}}]")
	h.Register("old", "pool=gpu")
	require.Len(t, h.WebhookPaths(), 6, "the replicas write the secret paths, and cert-manager the caBundle")
	harness.Eventually(h, 1, func() float64 { return h.Metric("taintkeeper_certificate_ready") })
	require.EqualValues(t, h.Served(h.Replica.Webhook).NotAfter.Unix(), h.Metric(`taintkeeper_certificate_expiry_timestamp_seconds\{certificate="serving`))
	require.EqualValues(t, h.Served(h.Replica.Webhook).NotAfter.Add(-240*time.Hour).Unix(), h.Metric("taintkeeper_certificate_renewal_timestamp_seconds"))
	out, _ = h.Run(0, "status")
	require.Contains(t, out, "managed by cert-manager, expires")

	h.UnderLoad(func() {
		for _, cause := range [][]string{
			// This is what "cmctl renew" does.
			{"patch", "certificate", names.App, "--subresource=status", "--type=json", "-p",
				`[{"op":"add","path":"/status/conditions/-","value":{"type":"Issuing","status":"True","reason":"ManuallyTriggered"}}]`},
			{"delete", "secret", names.CertManagerSecret, names.Secret},
			{"patch", "secret", names.CertManagerSecret, "-p", `{"stringData":{"tls.crt":"corrupt"}}`},
		} {
			served := h.Served(h.Replica.Webhook)
			h.Kubectl(cause...)
			h.AwaitNewCertificate(served)
			harness.Eventually(h, "Ready", func() string {
				return h.Kubectl("get", "certificate", names.App, "-ojsonpath={.status.conditions[*].type}")
			})
		}
	})
	h.Denied(h.As("dev").SetTaints("old"))

	// An admin's own issuer takes the place of the chart's.
	h.Apply(`
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: own, namespace: taintkeeper-system}
spec: {ca: {secretName: taintkeeper-ca}}`)
	served := h.Served(h.Replica.Webhook)
	h.Must(h.Helm("certManager.enabled=true", "certManager.issuerRef.name=own"))
	h.AwaitNewCertificate(served)
	require.Equal(t, "issuer.cert-manager.io/own", h.Kubectl("get", "issuers", "-oname"))
	h.Has(h.OK(h.As("ops", "ops").SetTaints("old")))
}
