# On Kubernetes 1.36 and later, add this beside the base. Earlier versions do not have the kind.
#
#   resources: [path/to/taintkeeper/deploy, path/to/taintkeeper/deploy/birth]
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- binding.yaml
