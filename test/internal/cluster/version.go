package cluster

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
)

// minor returns the minor version of the Kubernetes that is tested.
var minor = sync.OnceValues(func() (minor int, err error) {
	programs, err := Tool("kubernetes")
	if err != nil {
		return 0, err
	}
	version, err := Output(exec.Command(filepath.Join(programs, "kube-apiserver"), "--version"))
	if _, scanErr := fmt.Sscanf(version, "Kubernetes v1.%d", &minor); errors.Join(err, scanErr) != nil {
		return 0, fmt.Errorf("kube-apiserver --version gave %q: %w", version, errors.Join(err, scanErr))
	}
	return minor, nil
})

// HasBirthPolicy reports whether the version of Kubernetes that is tested can have one.
func HasBirthPolicy() bool {
	version, _ := minor() // Starting a cluster reports a failure.
	return version >= 36
}
