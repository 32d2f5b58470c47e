# Only the fields that bear on taints. Import with: taintkeeper import capi cluster.yaml
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: standard}
spec:
  workers:
    machineDeployments:
    - class: accelerated
      taints:
      - {key: nvidia.com/gpu, value: "true", effect: NoSchedule, propagation: Always}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: prod}
spec:
  topology:
    classRef: {name: standard}
    workers:
      machineDeployments:
      - {name: gpu, class: accelerated}
      - name: gpu-large
        class: accelerated
        taints:
        - {key: example.com/training, effect: NoSchedule, propagation: Always}
        - {key: example.com/driver-pending, effect: NoSchedule, propagation: OnInitialization}
