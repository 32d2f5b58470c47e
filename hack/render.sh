#!/usr/bin/env bash
# Prints deploy/install.yaml. Arguments go to helm template.
set -euo pipefail
cd "$(dirname "$0")/.."

helm=$(hack/tool.sh helm)
echo '# Generated from deploy/chart by "make manifests". Do not edit. Apply namespace.yaml first.'
"$helm" template taintkeeper deploy/chart --namespace taintkeeper-system --kube-version 1.30.0 "$@"
