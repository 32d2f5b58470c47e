package revisions

import (
	"context"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
)

// Keys of the status ConfigMap.
const (
	keyHash    = "policyHash"
	keyError   = "lastError"
	keyReport  = "report.json"
	keyRefusal = "unconfirmed.json"
	keyHashes  = "policies.json"
)

// A report changes with every node that is touched, and each write is of the whole ConfigMap.
// So a long backfill writes once a second.
const (
	writeGap   = 200 * time.Millisecond
	lastingGap = time.Second
	writeBurst = 10
)

// Publish offers the leader's report for the status ConfigMap. An empty one leaves the report to whoever leads now.
func (k *Keeper) Publish(report string) {
	if *k.report.Swap(&report) != report {
		k.unsaid.Raise()
	}
}

func (k *Keeper) keepStatus(ctx context.Context) {
	failed := kube.LogFailures(k.store.Log, "cannot write the status ConfigMap")
	pace := rate.NewLimiter(rate.Every(lastingGap), writeBurst)
	var said map[string]string
	for limit, backoff := time.Duration(0), kube.Backoff(); k.unsaid.Wait(ctx, limit); {
		say := k.statusOf(k.store.current.Load())
		written, err := k.writeStatus(ctx, say, said)
		if err == nil {
			said, limit, backoff = say, time.Hour, kube.Backoff()
		} else {
			limit = backoff.Step()
		}
		if !apierrors.IsConflict(err) && ctx.Err() == nil { // A conflict means that another replica got there first.
			failed(err)
		}
		if written {
			kube.Sleep(ctx, max(writeGap, pace.Reserve().Delay()))
		}
	}
}

// statusOf returns what this replica has to say, by key.
func (k *Keeper) statusOf(now *snapshot) map[string]string {
	hashes, _ := json.Marshal(now.hashes()) // Strings and numbers cannot fail to encode.
	say := map[string]string{keyHashes: string(hashes), keyRefusal: ""}
	if refusal := now.held[Main].Refusal; refusal != nil {
		text, _ := json.Marshal(refusal)
		say[keyRefusal] = string(text)
	}
	if now.isStored(Main) {
		say[keyHash] = now.whole.Hash
	}
	k.with(Main, func(p *scopeCheck) {
		if p.checked {
			say[keyError] = errorText(p.problem)
		}
	})
	if report := *k.report.Load(); report != "" {
		say[keyReport] = report
	}
	return say
}

// writeStatus says a thing again only if its key is lost.
// So replicas that disagree for a while do not take turns at overwriting each other.
func (k *Keeper) writeStatus(ctx context.Context, say, said map[string]string) (written bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	cluster, status := k.store.Cluster, k.store.status.Any()
	configMaps := cluster.ConfigMaps()
	if status == nil {
		status, err = kube.Ensure(ctx, configMaps, applycorev1.ConfigMap(names.StatusConfigMap, cluster.Namespace))
		if err != nil {
			return true, err
		}
	}
	news := maps.Clone(say)
	maps.DeleteFunc(news, func(key, text string) bool {
		earlier, spoken := said[key]
		stored, present := status.Data[key]
		saidAlready := spoken && earlier == text
		return present && (stored == text || saidAlready)
	})
	if len(news) == 0 {
		return false, nil
	}
	patch := map[string]any{"metadata": map[string]string{"resourceVersion": status.ResourceVersion}, "data": news}
	// What an earlier release stored goes at the first edit. It would otherwise come back if the record were lost.
	if news[keyHash] != "" {
		patch["binaryData"] = nil
		if k.store.oldHistory.Any() != nil {
			err = configMaps.Delete(ctx, names.HistoryConfigMap, metav1.DeleteOptions{})
		}
	}
	if err == nil || apierrors.IsNotFound(err) {
		body, _ := json.Marshal(patch) // Strings cannot fail to encode.
		_, err = configMaps.Patch(ctx, names.StatusConfigMap, types.MergePatchType, body, metav1.PatchOptions{})
	}
	return true, err
}

// errorText fits an error in the status.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return strings.ToValidUTF8(err.Error()[:min(len(err.Error()), 16<<10)], "")
}
