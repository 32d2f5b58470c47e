// Package workloads reads pods, and the objects that make pods, in one shape.
package workloads

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
)

// Workload has the fields that matter of any [Kind].
type Workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		// A pod has these itself, a CronJob has a JobTemplate, and the others have a Template.
		corev1.PodSpec
		Template    *corev1.PodTemplateSpec  `json:"template"`
		JobTemplate *batchv1.JobTemplateSpec `json:"jobTemplate"`
	} `json:"spec"`
	Status struct {
		Conditions []batchv1.JobCondition `json:"conditions"`
	} `json:"status"`
}

// PodSpec returns the pod's own spec, or the template's.
func (w *Workload) PodSpec() *corev1.PodSpec {
	switch {
	case w.Spec.Template != nil:
		return &w.Spec.Template.Spec
	case w.Spec.JobTemplate != nil:
		return &w.Spec.JobTemplate.Spec.Template.Spec
	default:
		return &w.Spec.PodSpec
	}
}

// MakesPods is false for a Job that has ended, and for what a Deployment or a CronJob stands for.
func (w *Workload) MakesPods() bool {
	ended := slices.ContainsFunc(w.Status.Conditions, func(c batchv1.JobCondition) bool {
		isLast := c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed
		return isLast && c.Status == corev1.ConditionTrue
	})
	owner := ptr.Deref(metav1.GetControllerOfNoCopy(w), metav1.OwnerReference{}).Kind
	return !ended && owner != "Deployment" && owner != "CronJob"
}

// Kind is a kind of Workload.
type Kind struct {
	// Name is as in a manifest, and short is kubectl's short name.
	Name, short, group string
}

var (
	// Pod is the one kind that has no template.
	Pod = &Kind{"Pod", "po", ""}
	// Controllers holds all the others.
	Controllers = []*Kind{
		{"Deployment", "deploy", "apps"}, {"StatefulSet", "sts", "apps"},
		{"DaemonSet", "ds", "apps"}, {"ReplicaSet", "rs", "apps"},
		{"Job", "job", "batch"}, {"CronJob", "cj", "batch"}, {"ReplicationController", "rc", ""},
	}
)

// Named returns the kind that kubectl would take a word for, or nil.
func Named(word string) *Kind {
	word = strings.ToLower(word)
	for _, k := range append([]*Kind{Pod}, Controllers...) {
		name := strings.TrimSuffix(word, "."+k.group)
		if name == k.short || strings.TrimSuffix(name, "s") == strings.ToLower(k.Name) {
			return k
		}
	}
	return nil
}

// Each shows the kind's objects in a namespace, or in all, to use.
func (k *Kind) Each(
	ctx context.Context, cluster kube.Cluster, namespace string, o metav1.ListOptions, use func(*Workload) error,
) error {
	client, err := dynamic.NewForConfig(cluster.Config)
	if err != nil {
		return err
	}
	resource := schema.GroupVersionResource{Group: k.group, Version: "v1", Resource: strings.ToLower(k.Name) + "s"}
	objects := client.Resource(resource).Namespace(namespace)
	return kube.Each(ctx, objects, o, func(object *unstructured.Unstructured) error {
		var w Workload
		text, err := object.MarshalJSON()
		if err == nil {
			err = json.Unmarshal(text, &w)
		}
		if err != nil {
			return fmt.Errorf("%s %s/%s: %w", k.Name, object.GetNamespace(), object.GetName(), err)
		}
		return use(&w)
	})
}
