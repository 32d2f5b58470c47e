package certs

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// configuration is what matters here of a mutating or a validating webhook configuration.
type configuration struct {
	version string
	entries []entry
	patch   func(context.Context, []byte) error
}

type entry struct {
	// name is the first word of fullName, such as "lock".
	name, fullName string
	bundle         []byte
	// path is nil for an entry that does not call a Service.
	path *string
}

func entryOf(name string, client admissionregistrationv1.WebhookClientConfig) entry {
	e := entry{fullName: name, bundle: client.CABundle}
	e.name, _, _ = strings.Cut(name, ".")
	if client.Service != nil {
		e.path = new(ptr.Deref(client.Service.Path, ""))
	}
	return e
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
			c.entries = append(c.entries, entryOf(hook.Name, hook.ClientConfig))
		}
		all = append(all, c)
	} else if !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading the mutating webhook configuration: %w", err)
	}
	validators := cluster.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	if found, err := validators.Get(ctx, names.App, metav1.GetOptions{}); err == nil {
		c := newConfiguration(validators, found.ResourceVersion)
		for _, hook := range found.Webhooks {
			c.entries = append(c.entries, entryOf(hook.Name, hook.ClientConfig))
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

// inject sets every path, and every caBundle unless bundle is nil. It returns when to look again at the latest.
//
// The configurations were read before the Secret, and a patch holds only if they
// are unchanged, so a slow replica cannot put an older bundle or path back.
func (k *Manager) inject(ctx context.Context, configurations []configuration, bundle []byte) (time.Duration, error) {
	keys, now := k.SealKeys(), time.Now()
	var stored []generation
	allValid := true
	for _, c := range configurations {
		for _, e := range c.entries {
			if e.path == nil {
				continue
			}
			if _, g, ok := parsePath(keys, *e.path); ok {
				stored = append(stored, g)
			}
			name, _, ok := parsePath(keys[:1], *e.path)
			allValid = allValid && ok && name == e.name
		}
	}
	next := min(checkPeriod, k.paths.saw(stored, now))
	replacing, fresh := !allValid || k.paths.areDue(now), k.paths.next(now)
	for _, c := range configurations {
		wanted := slices.Clone(c.entries)
		for i, e := range wanted {
			if bundle != nil {
				wanted[i].bundle = bundle
			}
			if e.path != nil && replacing {
				wanted[i].path = new(pathOf(keys[0], e.name, fresh))
			}
		}
		if err := c.set(ctx, wanted); err != nil {
			return 0, fmt.Errorf("setting the webhooks' caBundle and paths: %w", err)
		}
	}
	if replacing && len(configurations) > 0 {
		k.paths.exposed.Store(false)
		k.paths.saw([]generation{fresh}, time.Now())
	}
	return next, nil
}

// set patches only what differs, so that a caBundle which cert-manager keeps stays cert-manager's.
func (c configuration) set(ctx context.Context, wanted []entry) error {
	// A strategic merge also sets the list's order, so every entry is named, in its place.
	var hooks []any
	differs := false
	for i, e := range wanted {
		client := map[string]any{}
		if !bytes.Equal(e.bundle, c.entries[i].bundle) {
			client["caBundle"] = e.bundle
		}
		if !ptr.Equal(e.path, c.entries[i].path) {
			client["service"] = map[string]any{"path": e.path}
		}
		differs = differs || len(client) > 0
		hooks = append(hooks, map[string]any{"name": e.fullName, "clientConfig": client})
	}
	if !differs {
		return nil
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": c.version}, "webhooks": hooks,
	})
	if err != nil {
		return err
	}
	return c.patch(ctx, patch)
}
