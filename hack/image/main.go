// Command image pushes an image for each of some Linux binaries, under one tag, and prints REPOSITORY@DIGEST.
// It needs no container engine, and makes the same image as the Dockerfile does.
// The same binaries give the same digest.
package main

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	tag := flag.String("tag", "", "REGISTRY/REPOSITORY:VERSION")
	source := flag.String("source", "", "the URL of the source repository")
	flag.Parse()
	if err := push(*tag, *source, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func push(reference, source string, binaries []string) error {
	// A name with no registry is an error, and does not mean Docker Hub.
	tag, err := name.NewTag(reference, name.StrictValidation)
	if err != nil {
		return err
	}
	if len(binaries) == 0 {
		return errors.New("name the binaries")
	}
	labels := map[string]string{"org.opencontainers.image.version": tag.TagStr()}
	if source != "" {
		labels["org.opencontainers.image.source"] = source
	}
	var index v1.ImageIndex = empty.Index
	for _, binary := range binaries {
		image, platform, err := imageOf(binary, labels)
		if err != nil {
			return fmt.Errorf("%s: %w", binary, err)
		}
		index = mutate.AppendManifests(index,
			mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return err
	}
	digest, err := index.Digest()
	if err == nil {
		_, err = fmt.Println(tag.Digest(digest.String()))
	}
	return err
}

func imageOf(binary string, labels map[string]string) (v1.Image, *v1.Platform, error) {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return nil, nil, err
	}
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	config := &v1.ConfigFile{
		OS: settings["GOOS"], Architecture: settings["GOARCH"], RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/taintkeeper"}, User: "65532:65532", Labels: labels},
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, config)
	if err != nil {
		return nil, nil, err
	}
	layer, err := layerOf(binary)
	if err != nil {
		return nil, nil, err
	}
	image, err := mutate.AppendLayers(base, layer)
	return image, config.Platform(), err
}

func layerOf(binary string) (v1.Layer, error) {
	program, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	headerErr := w.WriteHeader(&tar.Header{Name: "taintkeeper", Mode: 0o555, Size: int64(len(program))})
	_, bodyErr := w.Write(program)
	if err := errors.Join(headerErr, bodyErr, w.Close()); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
