# Apply namespace.yaml once. Then use this as a base, and name your image:
#
#   resources: [path/to/taintkeeper/deploy]
#   images: [{name: taintkeeper, newName: registry.example.com/taintkeeper, newTag: v0.1.0}]
#
# On Kubernetes 1.36 and later, add path/to/taintkeeper/deploy/birth to the resources too.
#
# Do not set a namespace here: the Role for Node Events must stay in "default".
# For another namespace, use the chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- install.yaml
