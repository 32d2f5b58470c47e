package edit

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/archive"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/state"
	"github.com/taintkeeper/taintkeeper/policy"
)

// historyLag is how long the replicas may take to add an edit to the history.
const historyLag = 5 * time.Second

// History returns the last good policies, once they include the one in force or it is clear that they will not.
func History(ctx context.Context, s *state.State) (*archive.History, error) {
	for deadline := time.Now().Add(historyLag); ; {
		h, err := s.History(ctx, s.Policy().Team)
		if err != nil || s.Policy().Hash == "" || IsCurrent(h, s) {
			return h, err
		}
		if time.Now().After(deadline) || !kube.Sleep(ctx, 200*time.Millisecond) {
			return h, ctx.Err()
		}
	}
}

// IsCurrent reports whether the history starts with the policy in force, and with the one before it
// if that is known. A history that lags can start with an earlier time that the same policy was in force.
func IsCurrent(h *archive.History, s *state.State) bool {
	if len(h.Policies) == 0 || h.Policies[0].Hash != s.Policy().Hash {
		return false
	}
	previous := s.Policy().Previous
	return previous == "" || len(h.Policies) < 2 || h.Policies[1].Hash == previous
}

// Files returns the text of the policy whose hash starts with a prefix. An empty one means the policy in force.
func Files(ctx context.Context, s *state.State, prefix string) (map[string][]byte, error) {
	if prefix == "" || prefix == s.Policy().Hash {
		return s.Subject().InForce().Files, s.RequirePolicy()
	}
	h, err := History(ctx, s)
	if err != nil {
		return nil, err
	}
	_, files, err := h.Find(prefix)
	return files, err
}

// Previous returns the hash that a rollback goes to. If the ConfigMap is missing or
// not in force, that is the last good policy, which is still in force.
func Previous(ctx context.Context, s *state.State) (string, error) {
	if s.Subject().Problem() != nil && s.Policy().Hash != "" {
		return s.Policy().Hash, nil
	}
	h, err := History(ctx, s)
	if err != nil {
		return "", err
	}
	for _, e := range h.Policies {
		if e.Hash != s.Policy().Hash {
			return e.Hash, nil
		}
	}
	return "", errors.New("the history has no earlier policy")
}

// Manifest writes a policy as a ConfigMap, which keeps its keys and so its hash.
func Manifest(files map[string][]byte, namespace string) ([]byte, error) {
	return yaml.Marshal(struct {
		metav1.TypeMeta
		Metadata map[string]string `json:"metadata"`
		policy.Text
	}{
		metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		map[string]string{"name": names.PolicyConfigMap, "namespace": namespace}, policy.TextOf(files),
	})
}
