#!/usr/bin/env bash
# Checks one cluster's policy, and prints a comment for the pull request. It fails if the sync would be denied.
# The kubeconfig needs a context with the cluster's name, whose user has the two roles taintkeeper-viewer.
set -euo pipefail
cd "$(dirname "$0")"
cluster=${1:?usage: check.sh CLUSTER}

# A comment that says so keeps an earlier verdict from standing as the latest.
fail() { echo "### The policy of $cluster is invalid, or fails its test cases. See the workflow's log" && exit 1; }

rendered=$(kubectl kustomize "clusters/$cluster") || fail
taintkeeper validate --strict - <<<"$rendered" >&2 || fail
taintkeeper test -f - "clusters/$cluster/cases.yaml" <<<"$rendered" >&2 || fail
taintkeeper plan -f - --contexts "$cluster" --check -o markdown <<<"$rendered"
