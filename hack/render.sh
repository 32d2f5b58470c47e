#!/usr/bin/env bash
# Prints deploy/install.yaml. Arguments go to helm template.
set -euo pipefail
cd "$(dirname "$0")/.."

helm=$(hack/tool.sh helm)
cat <<'YAML'
# Generated from deploy/chart by "make manifests". Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: taintkeeper-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
YAML
"$helm" template taintkeeper deploy/chart --namespace taintkeeper-system --kube-version 1.30.0 "$@"
