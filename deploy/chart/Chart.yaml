apiVersion: v2
name: taintkeeper
description: Keeps Kubernetes nodes tainted as a policy says, and protects the taints that matter
type: application
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [taints, nodes, admission-webhook]
