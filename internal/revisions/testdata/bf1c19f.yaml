# What bf1c19f stored. The main policy, by alice and then bob, is paused, and its ConfigMap has since been replaced.
# The policy of team ml is by ann and then abe. Both ConfigMaps hold an edit that waits to be confirmed.
apiVersion: v1
data:
  team.yaml: |
    apiVersion: taintkeeper.io/v1
    kind: TaintPolicy
    teams: [{name: ml, namespace: ml, nodeSelector: pool=gpu, keys: ['ml.example.com/*']}]
    rules: []
kind: ConfigMap
metadata:
  creationTimestamp: "2027-01-02T11:34:58Z"
  name: taintkeeper-policy
  namespace: taintkeeper-system
  resourceVersion: "290"
  uid: fffbc05a-ff2f-476e-b2ce-2302e9762787
---
apiVersion: v1
binaryData:
  policy.json.gz: H4sIAAAAAAAA/3SQwYrqMBSG9/cpwtkULmm1ta16wFe4XPByN6OLY3J0gmkS2qSMiO8+RBmYzezy8/N9+Tl3mHmcjHeAtYSRZ/MKzaaVkIwGhO1qtT519bbUfbMsW6a+pKbuy369XLY9nbnTCiQEShNrwDgmlhCyyqcJEFTHXdudmvNmo1WjzyBBUyTAO0SmobrRYAGBgvn/moIiknHxyhx4rIxfzPXBXY3TKP7l4q+3Rt0OLtMTire7o4FRDFaK/JoCqa/oNe/Zsop+RBG8t7tLSFJc+ZbBYrAVf9AQLFfKD4vfxfFxPLgxWf7mfRI/mZ5LJxSFm4029NRcQtrlK+Afv1fvrJPlQoow+sgqskaRy/wRPB6/PgMAAP//UmpNQIEBAAA=
data:
  lastError: 'the edit needs confirming: it weakens protection (rule "gpu" stops
    protecting nvidia.com/gpu=true:NoSchedule, on 1 node)'
  policyHash: 08329be172f237f0
  report.json: |-
    {
      "policy": "08329be172f237f0+39e7092410fe9e3f",
      "paused": true,
      "nodes": 1,
      "matched": 1,
      "due": 0,
      "held": 0,
      "released": 0,
      "frozen": 0,
      "waiting": 0,
      "draining": 0,
      "overdue": 0,
      "queued": 0,
      "inProgress": 0,
      "drained": 0,
      "rules": [
        {
          "name": "ml/training",
          "kind": "rule",
          "matched": 1,
          "due": 0,
          "held": 0,
          "released": 0,
          "frozen": 0,
          "waiting": 0,
          "draining": 0,
          "overdue": 0,
          "queued": 0,
          "inProgress": 0,
          "drained": 0
        },
        {
          "name": "gpu",
          "kind": "rule",
          "matched": 1,
          "due": 0,
          "held": 0,
          "released": 0,
          "frozen": 0,
          "waiting": 0,
          "draining": 0,
          "overdue": 0,
          "queued": 0,
          "inProgress": 0,
          "drained": 0
        }
      ],
      "problems": [],
      "unconfirmed": {
        "ml": {
          "policy": "319982f4dc051100",
          "revision": 0,
          "reasons": [
            "it weakens protection (rule \"ml/training\" stops protecting ml.example.com/training:NoSchedule, on 1 node)"
          ]
        }
      }
    }
  unconfirmed.json: '{"policy":"c92237d8600257f1","revision":290,"reasons":["it
    weakens protection (rule \"gpu\" stops protecting nvidia.com/gpu=true:NoSchedule,
    on 1 node)"]}'
kind: ConfigMap
metadata:
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false
  creationTimestamp: "2027-01-02T11:34:57Z"
  name: taintkeeper-status
  namespace: taintkeeper-system
  resourceVersion: "296"
  uid: 9337b519-d620-4ea6-a216-670046afe5dc
---
apiVersion: v1
binaryData:
  history.json.gz: H4sIAAAAAAAA/9SQwYrbMBCG730KMZdAkbOSYjvOwL5CKezSQzc5yNJ4IyJbxpbDBuN3L8q2JWUJ9LonSYz+b36+Gc40jC50gJLD5CwgGGFMUxVNpkqyWS7lLqtFmWdlKaSUO1HVZQkc+uCdcTQCvsxw1OMREES1Ubua5FY1arNtBHCIriVAUEJtMyEzoZ6lxE2BIv8JHKaRBkCoQw0cBjq79y6qLBf+l2oKKvKiVk1VWaNsc5eaY1HdULV3hv7l5sVy4BDpLY6A88e+OIPVUaczkm7XF936ROrdj3dPyKJ2XTwR9TSsXXg4y313cp1F9pwG35OVy75L6RHZy9zplpC1nrN0G3tt/jyDpSfyZGIYkPUh+MfXfuLsRJcUXLV+TW+67T2tTWgfvq4Oy2HfDZOnG+41cY90bToiW3VnZ52+Yl776TEOE+G38GSOZCdPK876IUQykSyyNEyLYFn4R/OfzU/jhjH+h6Hrv1snvxUsy5dfAQAA//8iXW6FIwMAAA==
kind: ConfigMap
metadata:
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false
  creationTimestamp: "2027-01-02T11:35:01Z"
  name: taintkeeper-history
  namespace: taintkeeper-system
  resourceVersion: "278"
  uid: c0ccf85f-26ed-4119-b064-660111908b66
---
apiVersion: apps/v1
data:
  data:
    team.yaml: |
      apiVersion: taintkeeper.io/v1
      kind: TaintPolicy
      rules: [{name: trial, allNodes: true, taints: 'ml.example.com/trial:NoSchedule', }]
  main: 245
  version: 1
kind: ControllerRevision
metadata:
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false
    taintkeeper.io/user: ann
  creationTimestamp: "2027-01-02T11:35:01Z"
  labels:
    taintkeeper.io/team: ml
  name: taintkeeper-team-ml-1
  namespace: taintkeeper-system
  resourceVersion: "256"
  uid: 02f64038-c1f1-409b-bd2c-5ca91a980b81
revision: 1
---
apiVersion: apps/v1
data:
  data:
    team.yaml: |
      apiVersion: taintkeeper.io/v1
      kind: TaintPolicy
      rules: [{name: training, allNodes: true, taints: 'ml.example.com/training:NoSchedule', protected: true}]
  main: 266
  previous: 782c78f87f0ad901
  version: 1
kind: ControllerRevision
metadata:
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false
    taintkeeper.io/user: abe
  creationTimestamp: "2027-01-02T11:35:07Z"
  labels:
    taintkeeper.io/team: ml
  name: taintkeeper-team-ml-2
  namespace: taintkeeper-system
  resourceVersion: "275"
  uid: d1e30fe2-0d31-4954-a327-390f782d1438
revision: 2
---
apiVersion: v1
data:
  team.yaml: |
    apiVersion: taintkeeper.io/v1
    kind: TaintPolicy
    rules: []
kind: ConfigMap
metadata:
  creationTimestamp: "2027-01-02T11:35:01Z"
  name: taintkeeper-policy
  namespace: ml
  resourceVersion: "291"
  uid: 74cd22bb-bef7-453c-93c3-042c7f1dc024
