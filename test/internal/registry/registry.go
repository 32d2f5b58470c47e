// Package registry runs an OCI registry for the tests of a release.
package registry

import (
	"io"
	"log"
	"net/http/httptest"
	"os/exec"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
)

// Start serves an empty OCI registry from memory, on loopback.
func Start() (address string, stop func()) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithReferrersSupport(true)))
	return server.Listener.Addr().String(), server.Close
}

// Pull returns the Linux image of a name, for an architecture.
func Pull(image, architecture string) (v1.Image, error) {
	reference, err := name.ParseReference(image, name.StrictValidation)
	if err != nil {
		return nil, err
	}
	return remote.Image(reference, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: architecture}))
}

// ReleasedImage builds the image for this machine as a release does, and passes it on while its registry runs.
func ReleasedImage(version string, use func(v1.Image) error) error {
	address, stop := Start()
	defer stop()
	pushed, err := cluster.Output(exec.Command("make", "--silent", "--no-print-directory", "-C", cluster.Root(), "push", "REGISTRY="+address, "VERSION="+version, "PLATFORMS=linux/"+runtime.GOARCH))
	if err != nil {
		return err
	}
	image, err := Pull(pushed, runtime.GOARCH)
	if err != nil {
		return err
	}
	return use(image)
}
