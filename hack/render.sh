#!/usr/bin/env bash
# Prints deploy/install.yaml or, after the argument "birth", deploy/birth/binding.yaml. Further arguments go to helm template.
# CHART names another chart than the one in this tree.
set -euo pipefail
cd "$(dirname "$0")/.."

helm=$(hack/tool.sh helm)
if [ "${1:-}" = birth ]; then
  shift
  echo '# Generated from deploy/chart by "make manifests". Do not edit. It needs Kubernetes 1.36 or later.'
  set -- --kube-version 1.36.0 --show-only templates/birth.yaml "$@"
else
  echo '# Generated from deploy/chart by "make manifests". Do not edit. Apply namespace.yaml first.'
  set -- --kube-version 1.30.0 "$@"
fi
"$helm" template taintkeeper "${CHART:-deploy/chart}" --namespace taintkeeper-system "$@"
