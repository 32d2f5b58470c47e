//go:build linux

package kubelets

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/taintkeeper/taintkeeper/test/internal/cluster"
	"github.com/taintkeeper/taintkeeper/test/internal/registry"
)

const (
	pauseImage = "localhost/pause:v1"
	// newImage is built as a release is, and dockerImage from the Dockerfile.
	newImage    = "localhost/taintkeeper:v9.9.9"
	dockerImage = "localhost/taintkeeper:v9.9.9-docker"
	oldImage    = "localhost/taintkeeper:" + cluster.LastRelease
)

// prepare fills the work folder with the command, the last release's tree and the images.
func prepare(dir string) error {
	if _, err := cluster.Build(dir); err != nil {
		return err
	}
	old, err := cluster.Checkout(cluster.LastRelease, dir)
	if err != nil {
		return err
	}
	b := &builder{dir: dir}
	b.run("mkdir", filepath.Join(dir, "images"))
	b.pause()
	b.goImage()
	b.release()
	b.dockerfile(cluster.Root(), dockerImage)
	b.dockerfile(old, oldImage)
	b.run("rm", "-rf", filepath.Join(dir, "buildah"))
	return b.err
}

// builder makes images. After an error it does nothing more.
type builder struct {
	dir string
	err error
}

func (b *builder) run(program string, args ...string) (out string) {
	if b.err == nil {
		cmd := exec.Command(program, args...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		out, b.err = cluster.Output(cmd)
	}
	return out
}

func (b *builder) buildah(args ...string) string {
	storage := filepath.Join(b.dir, "buildah")
	return b.run("buildah", slices.Concat([]string{"--storage-driver=vfs", "--root=" + storage, "--runroot=" + storage + "/run"}, args)...)
}

func (b *builder) save(image string) {
	b.buildah("push", "--quiet", image, "docker-archive:"+filepath.Join(b.dir, "images", strings.ReplaceAll(filepath.Base(image), ":", "-")+".tar")+":"+image)
}

func (b *builder) release() {
	if b.err == nil {
		tag := name.MustParseReference(newImage)
		b.err = registry.ReleasedImage(tag.Identifier(), func(image v1.Image) error {
			return tarball.WriteToFile(filepath.Join(b.dir, "images", "release.tar"), tag, image)
		})
	}
}

func (b *builder) pause() {
	container := b.buildah("from", "scratch")
	b.run("go", "build", "-trimpath", "-o", filepath.Join(b.buildah("mount", container), "pause"), "./pause")
	b.buildah("config", `--entrypoint=["/pause"]`, "--user=65535", container)
	b.buildah("commit", "--quiet", container, pauseImage)
	b.save(pauseImage)
}

// goImage stands in for the Dockerfile's base image. It holds a shell, and the local Go is mounted into it.
func (b *builder) goImage() {
	container := b.buildah("from", "scratch")
	root := b.buildah("mount", container)
	libraries := slices.DeleteFunc(strings.Fields(b.run("ldd", "/bin/sh")), func(word string) bool { return !filepath.IsAbs(word) })
	b.run("cp", append([]string{"--parents", "--dereference", "--target-directory", root, "/bin/sh"}, libraries...)...)
	b.run("mkdir", filepath.Join(root, "tmp"))
	b.buildah("config", "--env=PATH=/goroot/bin", "--env=GOROOT=/goroot", "--env=GOMODCACHE=/modules", "--env=GOCACHE=/cache",
		"--env=GOPROXY=off", "--env=HOME=/tmp", container)
	b.buildah("commit", "--quiet", container, "localhost/go")
}

func (b *builder) dockerfile(tree, image string) {
	_, version, _ := strings.Cut(image, ":")
	b.run("go", "-C", tree, "mod", "download")
	b.buildah("build", "--isolation=chroot", "--pull-never", "--build-arg=GO_IMAGE=localhost/go", "--build-arg=VERSION="+version, "--tag="+image,
		"--volume="+b.run("go", "env", "GOROOT")+":/goroot", "--volume="+b.run("go", "env", "GOMODCACHE")+":/modules",
		"--volume="+b.run("go", "env", "GOCACHE")+":/cache", tree)
	b.save(image)
}
