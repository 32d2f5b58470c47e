package edit

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Files returns the text of the policy whose hash starts with a prefix. An empty one means the policy in force.
func Files(ctx context.Context, s *state.State, prefix string) (map[string][]byte, error) {
	if prefix == "" || prefix == s.Policy().Hash {
		return s.Policies.Files(s.Subject.Scope), s.RequirePolicy()
	}
	h, err := s.Policies.History(ctx, s.Subject.Scope)
	if err != nil {
		return nil, err
	}
	return h.Find(prefix)
}

// Previous returns the hash that a rollback goes to. If the ConfigMap is missing or
// not in force, that is the last good policy, which is still in force.
func Previous(ctx context.Context, s *state.State) (string, error) {
	if s.Subject.Problem != nil && s.Policy().Hash != "" {
		return s.Policy().Hash, nil
	}
	h, err := s.Policies.History(ctx, s.Subject.Scope)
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
