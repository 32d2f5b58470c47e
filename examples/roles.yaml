# Show a role in "kubectl get nodes". A kubelet may not give itself such a label.
apiVersion: taintkeeper.io/v1
kind: TaintPolicy
rules:
- name: worker-role
  nodeSelector: "!node-role.kubernetes.io/control-plane"
  labels: {node-role.kubernetes.io/worker: ""}
