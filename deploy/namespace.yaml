# The namespace holds the policy, its history and the journal. It is kept out of install.yaml and
# of the kustomize base, so that deleting those leaves it. The annotations keep Argo CD and Flux from pruning it.
apiVersion: v1
kind: Namespace
metadata:
  name: taintkeeper-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
