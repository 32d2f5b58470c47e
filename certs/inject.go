package certs

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// configuration is what matters here of a mutating or a validating webhook configuration.
type configuration struct {
	version string
	entries []entry
	patch   func(context.Context, []byte) error
}

type entry struct {
	name   string
	bundle []byte
}

type patcher[T any] interface {
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}

func newConfiguration[T any](client patcher[T], version string) configuration {
	return configuration{version: version, patch: func(ctx context.Context, patch []byte) error {
		_, err := client.Patch(ctx, names.App, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		return err
	}}
}

// readConfigurations returns those of the two that exist.
func readConfigurations(ctx context.Context, cluster kube.Cluster) ([]configuration, error) {
	var all []configuration
	mutators := cluster.AdmissionregistrationV1().MutatingWebhookConfigurations()
	if found, err := mutators.Get(ctx, names.App, metav1.GetOptions{}); err == nil {
		c := newConfiguration(mutators, found.ResourceVersion)
		for _, hook := range found.Webhooks {
			c.entries = append(c.entries, entry{hook.Name, hook.ClientConfig.CABundle})
		}
		all = append(all, c)
	} else if !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading the mutating webhook configuration: %w", err)
	}
	validators := cluster.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	if found, err := validators.Get(ctx, names.App, metav1.GetOptions{}); err == nil {
		c := newConfiguration(validators, found.ResourceVersion)
		for _, hook := range found.Webhooks {
			c.entries = append(c.entries, entry{hook.Name, hook.ClientConfig.CABundle})
		}
		all = append(all, c)
	} else if !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading the validating webhook configuration: %w", err)
	}
	return all, nil
}

func trustedBy(configurations []configuration) []*x509.Certificate {
	var trusted []*x509.Certificate
	for _, c := range configurations {
		for _, e := range c.entries {
			trusted = appendNew(trusted, parseCertificates(e.bundle))
		}
	}
	return trusted
}

// inject sets every caBundle and nothing else. The configurations were read
// before the Secret, and the patch holds only if they are unchanged, so a slow
// replica cannot put an older bundle back.
func inject(ctx context.Context, configurations []configuration, bundle []byte) error {
	for _, c := range configurations {
		if !slices.ContainsFunc(c.entries, func(e entry) bool { return !bytes.Equal(e.bundle, bundle) }) {
			continue
		}
		// A strategic merge also sets the list's order, so every entry is named, in its place.
		var hooks []any
		for _, e := range c.entries {
			hooks = append(hooks, map[string]any{"name": e.name, "clientConfig": map[string]any{"caBundle": bundle}})
		}
		patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": c.version}, "webhooks": hooks})
		if err == nil {
			err = c.patch(ctx, patch)
		}
		if err != nil {
			return fmt.Errorf("setting the caBundle: %w", err)
		}
	}
	return nil
}
