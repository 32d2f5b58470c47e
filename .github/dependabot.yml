version: 2
updates:
# hack/kubernetes is left out: it pins the Kubernetes version that the tests run on.
- package-ecosystem: gomod
  directories: [/, /test, /hack/image]
  schedule:
    interval: weekly
  groups:
    kubernetes: # These work only in matching versions.
      patterns: ["k8s.io/*", "sigs.k8s.io/*", github.com/google/cel-go]
    others:
      patterns: ["*"]
- package-ecosystem: github-actions
  directory: /
  schedule:
    interval: monthly
