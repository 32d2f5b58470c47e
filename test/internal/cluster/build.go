package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// LastRelease is the commit that upgrades are tested from.
const LastRelease = "bf1c19f"

// Build compiles cmd/taintkeeper into a folder, and returns the binary's path.
func Build(dir string, flags ...string) (string, error) { return BuildFrom(Root(), dir, flags...) }

// BuildFrom is Build for another source tree.
func BuildFrom(tree, dir string, flags ...string) (string, error) {
	binary := filepath.Join(dir, "taintkeeper")
	cmd := exec.Command("go", append(append([]string{"build", "-o", binary}, flags...), "./cmd/taintkeeper")...)
	cmd.Dir = tree
	_, err := Output(cmd)
	return binary, err
}

// Checkout unpacks a commit of this repository into a new folder under dir, and returns that.
func Checkout(commit, dir string) (string, error) {
	tree, archive := filepath.Join(dir, commit), filepath.Join(dir, commit+".tar")
	if _, err := Output(exec.Command("git", "-C", Root(), "archive", "--output", archive, commit)); err != nil {
		return "", fmt.Errorf("this needs a clone with its whole history (git fetch --unshallow): %w", err)
	}
	if err := os.Mkdir(tree, 0o755); err != nil {
		return "", err
	}
	_, err := Output(exec.Command("tar", "-x", "-f", archive, "-C", tree))
	return tree, err
}
