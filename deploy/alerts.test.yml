# Run with `promtool test rules`. Each case lists every alert that fires, so it also shows that no other does.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a quiet, healthy log raises nothing, however old its last seal is
    interval: 1m
    input_series:
      - {series: 'up{job="kiledger"}', values: 1x90}
      - {series: kiledger_database_up, values: 1x90}
      - {series: kiledger_ready, values: 1x90}
      - {series: 'kiledger_commit_failures_total{code="CLOCK_LEAP"}', values: 3x90}
      - {series: kiledger_queued_events, values: 0x90}
      - {series: kiledger_time_ahead_seconds, values: 0x90}
      - {series: kiledger_witnesses, values: 2x90}
      - {series: kiledger_witnessed_age_seconds, values: 300x90}
      - {series: kiledger_audited_seal_age_seconds, values: 9000000+60x90}
      - {series: kiledger_seal_overdue_seconds, values: 0x90}
      - {series: 'kiledger_unaudited_seconds{auditor="a"}', values: 0x90}
      - {series: 'kiledger_next_expiry_seconds{host="n1"}', values: 600000-60x90}
      - {series: 'kiledger_runner_silent_seconds{host="n1"}', values: 0+60x90}
      - {series: kiledger_oldest_open_report_seconds, values: 0+60x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 90m, exp_samples: []}

  - name: witnesses that never signed or have stopped raise an alert, and a log with none does not
    interval: 1m
    input_series:
      - {series: 'up{job="kiledger"}', values: 1x10}
      - {series: 'kiledger_witnesses{ledger="never"}', values: 2x10}
      - {series: 'kiledger_witnessed_age_seconds{ledger="never"}', values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN}
      - {series: 'kiledger_witnesses{ledger="stopped"}', values: 2x10}
      - {series: 'kiledger_witnessed_age_seconds{ledger="stopped"}', values: 500+60x10}
      - {series: 'kiledger_witnesses{ledger="none"}', values: 0x10}
      - {series: 'kiledger_witnessed_age_seconds{ledger="none"}', values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN}
    promql_expr_test:
      - expr: count by (alertname, ledger) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="LedgerNotWitnessed", ledger="never"}', value: 1}
          - {labels: '{alertname="LedgerNotWitnessed", ledger="stopped"}', value: 1}

  - name: each fault of a node raises one alert
    interval: 1m
    input_series:
      - {series: 'up{job="kiledger", instance="dead"}', values: 0x15}
      - {series: 'kiledger_database_up{instance="cut off"}', values: 0x15}
      - {series: 'kiledger_ready{instance="cut off"}', values: 0x15}
      - {series: 'kiledger_database_up{instance="unsafe"}', values: 1x15}
      - {series: 'kiledger_ready{instance="unsafe"}', values: 0x15}
      - {series: 'kiledger_commit_failures_total{instance="first"}', values: _x10 1x5}
      - {series: 'kiledger_commit_failures_total{instance="again"}', values: 1x10 2x5}
      - {series: 'kiledger_queued_events{instance="busy"}', values: 2000x15}
      - {series: 'kiledger_time_ahead_seconds{instance="slow"}', values: 900x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="LedgerNodeDown", instance="dead"}', value: 1}
          - {labels: '{alertname="LedgerDatabaseDown", instance="cut off"}', value: 1}
          - {labels: '{alertname="LedgerNotReady", instance="unsafe"}', value: 1}
          - {labels: '{alertname="LedgerCommitsFailing", instance="first"}', value: 1}
          - {labels: '{alertname="LedgerCommitsFailing", instance="again"}', value: 1}
          - {labels: '{alertname="LedgerQueueLong", instance="busy"}', value: 1}
          - {labels: '{alertname="LedgerTimeAhead", instance="slow"}', value: 1}

  - name: a job under another name is noticed
    interval: 1m
    input_series:
      - {series: 'up{job="ledger"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LedgerNodeDown"}', value: 1}

  - name: waiting work raises one alert, however many nodes report it
    interval: 1m
    input_series:
      - {series: 'up{job="kiledger"}', values: 1x70}
      - {series: kiledger_seal_overdue_seconds, values: 0+60x70}
      - {series: 'kiledger_unaudited_seconds{auditor="a", instance="one"}', values: 0+60x70}
      - {series: 'kiledger_unaudited_seconds{auditor="a", instance="two"}', values: 0+60x70}
      - {series: 'kiledger_next_expiry_seconds{host="n1"}', values: 86400-60x70}
      - {series: 'kiledger_runner_silent_seconds{host="n1"}', values: 21000+60x70}
      - {series: kiledger_oldest_open_report_seconds, values: 259000+60x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="LedgerNotSealed"}', value: 1}
          - {labels: '{alertname="LedgerAuditorSilent"}', value: 1}
          - {labels: '{alertname="LedgerRequestExpiring"}', value: 1}
          - {labels: '{alertname="LedgerRunnerSilent"}', value: 1}
          - {labels: '{alertname="LedgerReportWaiting"}', value: 1}
