# The rival: the same job done by the API server's own policies, with the rules in
# a ConfigMap. Each label is looked up among the rules, which is their best case.
# They keep no ledger, so they cannot give back, release or outlast a relabel.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: builtin}
spec:
  reinvocationPolicy: Never
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    objectSelector: {matchLabels: {variant: builtin}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE, UPDATE]}]
  matchConditions:
  - name: not-a-kubelets-update
    expression: request.operation == 'CREATE' || !request.userInfo.username.startsWith('system:node:')
  variables:
  - name: missing
    expression: >-
      object.metadata.labels.map(k, k.replace('/', '_') + '.' + object.metadata.labels[k]).filter(rule, rule in params.data)
      .map(rule, params.data[rule].split(' '))
      .filter(want, ![object, oldObject].exists(n, n != null && has(n.spec.taints) && n.spec.taints.exists(t, t.key == want[0] && t.effect == want[2])))
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        variables.missing.map(want, JSONPatch{op: 'add', path: '/spec/taints/-', value: {'key': want[0], 'value': want[1], 'effect': want[2]}})
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: builtin}
spec:
  policyName: builtin
  paramRef: {name: builtin, namespace: default, parameterNotFoundAction: Deny}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: builtin}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    objectSelector: {matchLabels: {variant: builtin}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}]
  validations:
  - message: denied the request, as the taint is protected
    expression: >-
      'ops' in request.userInfo.groups ||
      oldObject.metadata.labels.map(k, k.replace('/', '_') + '.' + oldObject.metadata.labels[k]).filter(rule, rule in params.data)
      .map(rule, params.data[rule].split(' '))
      .all(want, has(object.spec.taints) && object.spec.taints.exists(t, t.key == want[0] && t.?value.orValue('') == want[1] && t.effect == want[2]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: builtin}
spec:
  policyName: builtin
  validationActions: [Deny]
  paramRef: {name: builtin, namespace: default, parameterNotFoundAction: Deny}
