# Three Nodes with no machine behind them, for the tutorial.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: gpu-1, labels: {pool: gpu}}}
- {apiVersion: v1, kind: Node, metadata: {name: web-1, labels: {pool: web}}}
- {apiVersion: v1, kind: Node, metadata: {name: web-2, labels: {pool: web}}}
