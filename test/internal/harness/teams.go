package harness

import (
	"bytes"
	"context"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Only returns an actor who has no rights but those that RBAC gives that user.
func (h H) Only(user string) *Actor { return h.impersonate(user, nil) }

// WriteTeam stores a team's policy ConfigMap as this actor, confirmed with a hash if one is given, and returns the warnings.
func (a *Actor) WriteTeam(namespace, text, confirm string) (string, error) {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.PolicyConfigMap}, Data: map[string]string{"team.yaml": Header + text}}
	if confirm != "" {
		configMap.Annotations = map[string]string{names.Confirm: confirm}
	}
	configMaps := a.CoreV1().ConfigMaps(namespace)
	_, err := configMaps.Update(context.Background(), configMap, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(context.Background(), configMap, metav1.CreateOptions{})
	}
	return a.Warnings(), err
}

// TeamHash returns the hash of what WriteTeam stores.
func TeamHash(text string) string {
	return policy.Hash(map[string][]byte{"team.yaml": []byte(Header + text)})
}

// TeamPolicy stores the policy of a team that has the name of its namespace, confirmed, and waits until it is in force.
func (h H) TeamPolicy(team, text string) {
	h.T.Helper()
	_, err := h.As("admin").WriteTeam(team, text, TeamHash(text))
	h.Must(err)
	// The policy is stored as a revision first, and the replica enforces it only when its watch brings that revision.
	stored := regexp.MustCompile(`(?m)^` + team + ` +` + team + ` +` + TeamHash(text))
	h.Await(func() error {
		out, _ := h.Command(h.Binary, "status").Output() // Other problems do not matter here.
		if !stored.Match(out) || bytes.Contains(out, []byte("does not have the latest policy of every team")) {
			return fmt.Errorf("the policy of team %s is not in force:\n%s", team, out)
		}
		return nil
	})
}
