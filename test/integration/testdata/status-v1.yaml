# A version 1 status, holding examples/gpu.yaml. Every later release must read it. Never edit this file: add another.
apiVersion: v1
binaryData:
  policy.json.gz: H4sIAAAAAAAA/zSPQWvDMAyF7/sVwru2KS2DgaHX7TYK3XaZe9BiNTV1JKPYGaHkvw8321F6H4/v3cxIOgRhY7crozSG5djtnlfGY0Zjb6ZLpZmwj8aaR3g9fACLpwFQCb5FGTIGzuRXgOxBOE6QIuazaA/o+8AD9DhBxitBvtCCg5zPjWNM4XMRsMv/SpRImyCbcev4GthbeK/BQWJoJ8daIg3W8RoYe7LQpeIY7kpHitRmUQtJJO7/knvtYOHLGR6DD9i00m+6VPZZC9k3ObYX8iWSM6fKJ5VMbSZvoQL1hTHKj4Vbp1JSrfrft172neZKKUXCgV6qwNPFsZnnh98AAAD//+Ec/55gAQAA
data:
  lastError: ""
  policyHash: 3bb4da3cbcd06218
  report.json: |-
    {
      "policy": "3bb4da3cbcd06218",
      "paused": false,
      "nodes": 0,
      "matched": 0,
      "due": 0,
      "held": 0,
      "released": 0,
      "frozen": 0,
      "rules": [
        {
          "name": "gpu",
          "matched": 0,
          "due": 0,
          "held": 0,
          "released": 0,
          "frozen": 0
        }
      ],
      "problems": []
    }
kind: ConfigMap
metadata:
  name: taintkeeper-status
  namespace: taintkeeper-system
