#!/usr/bin/env bash
# Checks one cluster's policy, and prints a comment for the pull request. It fails if the sync would be denied.
# The kubeconfig needs a context with the cluster's name, whose user has the two roles taintkeeper-viewer.
set -euo pipefail
cd "$(dirname "$0")"
cluster=${1:?usage: check.sh CLUSTER}

rendered=$(kubectl kustomize "clusters/$cluster")
taintkeeper validate --strict - <<<"$rendered" >&2
taintkeeper test -f - "clusters/$cluster/cases.yaml" <<<"$rendered" >&2
taintkeeper plan -f - --contexts "$cluster" --check -o markdown <<<"$rendered"
