# Cases for "promtool test rules". Each lists every alert that is firing. Time starts at 0.
rule_files: [../../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
- name: a healthy installation
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_ready{pod="b"}', values: 1x120}
  - {series: 'taintkeeper_replicas_wanted{pod="a"}', values: 2x120}
  - {series: 'taintkeeper_policy_staleness_seconds{pod="a"}', values: 5x120}
  - {series: 'taintkeeper_policy_valid{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_certificate_ready{pod="a"}', values: 0 0 1x118}
  promql_expr_test:
  - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 1m
    exp_samples: []
  - expr: *firing
    eval_time: 60m
    exp_samples: []
- name: no replica runs
  interval: 1m
  input_series:
  - {series: 'up', values: 1x10}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 6m
    exp_samples:
    - {labels: '{alertname="TaintkeeperDown"}', value: 1}
- name: replicas run but are never ready
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 0x10}
  - {series: 'taintkeeper_leader{pod="a"}', values: 0x10}
  promql_expr_test:
  - expr: *firing
    eval_time: 6m
    exp_samples:
    - {labels: '{alertname="TaintkeeperDown"}', value: 1}
- name: one of two replicas is not ready
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_ready{pod="b"}', values: 0x20}
  - {series: 'taintkeeper_replicas_wanted{pod="a"}', values: 2x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 10m
    exp_samples: []
  - expr: *firing
    eval_time: 16m
    exp_samples:
    - {labels: '{alertname="TaintkeeperTooFewReplicas"}', value: 1}
- name: a replica is cut off
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_policy_staleness_seconds{pod="a"}', values: 0+60x10}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 8m
    exp_samples:
    - {labels: '{alertname="TaintkeeperPolicyStale"}', value: 1}
- name: a certificate for an hour is renewed after 40 minutes
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_certificate_renewal_timestamp_seconds{pod="a"}', values: 2400x40 4800x39}
  - {series: 'taintkeeper_certificate_expiry_timestamp_seconds{pod="a",certificate="serving"}', values: 3600x40 6000x39}
  promql_expr_test:
  - expr: *firing
    eval_time: 39m
    exp_samples: []
  - expr: *firing
    eval_time: 55m
    exp_samples: []
- name: a certificate for an hour is not renewed
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_certificate_renewal_timestamp_seconds{pod="a"}', values: 2400x60}
  - {series: 'taintkeeper_certificate_expiry_timestamp_seconds{pod="a",certificate="serving"}', values: 3600x60}
  promql_expr_test:
  - expr: *firing
    eval_time: 49m
    exp_samples: []
  - expr: *firing
    eval_time: 53m
    exp_samples:
    - {labels: '{alertname="TaintkeeperCertificateNotRenewed"}', value: 1}
- name: keeping the certificate fails
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_certificate_ready{pod="a"}', values: 0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 9m
    exp_samples: []
  - expr: *firing
    eval_time: 12m
    exp_samples:
    - {labels: '{alertname="TaintkeeperCertificateNotRenewed"}', value: 1}
- name: calls fail open
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'apiserver_admission_webhook_fail_open_count{name="create.taintkeeper.io"}', values: 0+1x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 15m
    exp_samples:
    - {labels: '{alertname="TaintkeeperUnreachable"}', value: 1}
- name: the policy is invalid, and nodes are due, held and frozen
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_policy_valid', values: 0x40}
  - {series: 'taintkeeper_nodes{state="due"}', values: 1x40}
  - {series: 'taintkeeper_nodes{state="held"}', values: 1x40}
  - {series: 'taintkeeper_nodes{state="frozen"}', values: 1x40}
  - {series: 'taintkeeper_nodes{state="overdue"}', values: 1x40}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 31m
    exp_samples:
    - {labels: '{alertname="TaintkeeperPolicyNotInForce"}', value: 1}
    - {labels: '{alertname="TaintkeeperDrift"}', value: 1}
    - {labels: '{alertname="TaintkeeperNoExecuteHeld"}', value: 1}
    - {labels: '{alertname="TaintkeeperRuleFrozen"}', value: 1}
    - {labels: '{alertname="TaintkeeperWaitOverdue"}', value: 1}
- name: admission is slow, the audit log blocked, and somebody is denied again and again
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_admission_duration_seconds_bucket{webhook="mutate",le="0.5"}', values: 0x30}
  - {series: 'taintkeeper_admission_duration_seconds_bucket{webhook="mutate",le="1"}', values: 0+9x30}
  - {series: 'taintkeeper_admission_duration_seconds_bucket{webhook="mutate",le="+Inf"}', values: 0+9x30}
  - {series: 'taintkeeper_audit_backlog_bytes', values: 9x30}
  - {series: 'taintkeeper_decisions_total{decision="denied"}', values: 0+9x30}
  promql_expr_test:
  - expr: *firing
    eval_time: 20m
    exp_samples:
    - {labels: '{alertname="TaintkeeperSlow"}', value: 1}
    - {labels: '{alertname="TaintkeeperAuditBlocked"}', value: 1}
    - {labels: '{alertname="TaintkeeperDenials"}', value: 1}
- name: no replica leads
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x120}
  - {series: 'taintkeeper_leader{pod="a"}', values: 0x120}
  - {series: 'taintkeeper_nodes{pod="a",state="all"}', values: 3x20 0x99}
  promql_expr_test:
  - expr: *firing
    eval_time: 20m # Until now the leader has only had backfill off.
    exp_samples: []
  - expr: *firing
    eval_time: 30m
    exp_samples:
    - {labels: '{alertname="TaintkeeperNoLeader"}', value: 1}
- name: a release and a pause are forgotten, through a change of leader
  interval: 1m
  input_series:
  - {series: 'taintkeeper_ready{pod="a"}', values: 1x400}
  - {series: 'taintkeeper_policy_paused{pod="a"}', values: 1x400}
  - {series: 'taintkeeper_rule_nodes{pod="a",rule="gpu",state="released"}', values: 1x100 stale}
  - {series: 'taintkeeper_rule_nodes{pod="b",rule="gpu",state="released"}', values: _x103 1x300}
  promql_expr_test:
  - expr: *firing
    eval_time: 110m
    exp_samples: []
  - expr: *firing
    eval_time: 365m
    exp_samples:
    - {labels: '{alertname="TaintkeeperStillReleased"}', value: 1}
    - {labels: '{alertname="TaintkeeperStillPaused"}', value: 1}
