groups:
- name: taintkeeper
  rules:
  - alert: TaintkeeperDown
    expr: absent(taintkeeper_ready == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No taintkeeper replica is ready. New nodes get no taints, and nobody can remove a protected one.
  - alert: TaintkeeperTooFewReplicas
    expr: count(taintkeeper_ready == 1) < max(taintkeeper_replicas_wanted)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Fewer taintkeeper replicas are ready than wanted, so one more failure may be an outage.
  - alert: TaintkeeperNoLeader
    # With continuous backfill off no replica runs it, but a leader still counts the nodes.
    expr: (max(taintkeeper_leader) == 0 and max(taintkeeper_ready) == 1) unless max(taintkeeper_nodes{state="all"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No taintkeeper replica is leader, so no node is backfilled, and no wait, timed taint or release ends.
  - alert: TaintkeeperPolicyStale
    expr: taintkeeper_policy_staleness_seconds > 60
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A replica cannot confirm its policy with the API server, and may be enforcing an old one.
  - alert: TaintkeeperUnreachable
    expr: sum(rate(apiserver_admission_webhook_fail_open_count{name=~".+[.]taintkeeper[.]io"}[5m])) > 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: The API server's calls to taintkeeper fail, and writes go through unchecked.
  - alert: TaintkeeperPolicyNotInForce
    expr: min(taintkeeper_policy_valid) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The policy ConfigMap is missing, invalid or not confirmed. The last good policy, if any, is in force.
  - alert: TaintkeeperDrift
    expr: max(taintkeeper_nodes{state="due"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} nodes do not have what the policy calls for."
  - alert: TaintkeeperStillReleased
    # The range bridges a change of leader.
    expr: max by (rule) (max_over_time(taintkeeper_rule_nodes{state="released"}[5m])) > 0
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: "Rule {{ $labels.rule }} has had a node without its protected taint for 6 hours."
  - alert: TaintkeeperStillPaused
    expr: max(max_over_time(taintkeeper_policy_paused[5m])) == 1
    for: 2h
    labels: {severity: warning}
    annotations:
      summary: The policy has been paused for 2 hours, so no edit, condition or source changes a running node.
  - alert: TaintkeeperNoExecuteHeld
    expr: max(taintkeeper_nodes{state="held"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A taint is held back from {{ $value }} nodes, because its rule exceeds maxEvictingNodes or maxNodes.
  - alert: TaintkeeperWaitOverdue
    expr: max(taintkeeper_nodes{state="overdue"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} nodes are still waiting, draining, or down in a roll, after their rule's timeout."
  - alert: TaintkeeperRuleFrozen
    expr: max(taintkeeper_nodes{state="frozen"}) > 0 or max(taintkeeper_sources_failing) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A rule's when fails or its source cannot be read, so it adds and removes nothing.
  - alert: TaintkeeperCertificateNotRenewed
    # Half of the time between the planned renewal and the expiry has gone, whatever
    # the lifetime is, or keeping the certificate has failed for 10 minutes.
    expr: |-
      min(taintkeeper_certificate_renewal_timestamp_seconds + ignoring (certificate)
        taintkeeper_certificate_expiry_timestamp_seconds{certificate="serving"}) / 2 < time()
      or min(max_over_time(taintkeeper_certificate_ready[10m]) and taintkeeper_certificate_ready offset 10m) == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The webhook's certificate is not being renewed. Once it expires, taintkeeper is silently off.
  - alert: TaintkeeperSlow
    expr: histogram_quantile(0.99, sum by (le) (rate(taintkeeper_admission_duration_seconds_bucket{webhook!~"policy|team"}[5m]))) > 0.5
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Admission is nearing its 2 s timeout.
  - alert: TaintkeeperAuditBlocked
    expr: min_over_time(taintkeeper_audit_backlog_bytes[5m]) > 0 or increase(taintkeeper_audit_dropped_total[5m]) > 0
    labels: {severity: warning}
    annotations:
      summary: The audit log's destination is full or blocked.
  - alert: TaintkeeperDenials
    expr: sum(increase(taintkeeper_decisions_total{decision="denied"}[15m])) > 30
    labels: {severity: info}
    annotations:
      summary: Something keeps trying to change a protected taint.
