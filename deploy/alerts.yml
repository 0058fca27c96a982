# Prometheus alert rules for a ledger's nodes. Scrape each node's /metrics as the job `kiledger`.
# `promtool test rules deploy/alerts.test.yml` tests them.
#
# Alerts about the ledger itself drop the label `instance`, so that several nodes raise one alert. Use one Prometheus
# label, such as `ledger`, to tell several ledgers apart.
groups:
  - name: kiledger-nodes
    rules:
      - alert: LedgerNodeDown
        expr: up{job="kiledger"} == 0 or absent(up{job="kiledger"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A node does not answer, or Prometheus has no job named kiledger.

      - alert: LedgerDatabaseDown
        expr: kiledger_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The node cannot read its database.

      - alert: LedgerNotReady
        expr: kiledger_ready == 0 and kiledger_database_up == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The node will not sign. Its /readyz says why.

      # A counter first appears with the value 1, which `increase` does not see.
      - alert: LedgerCommitsFailing
        expr: |
          increase(kiledger_commit_failures_total[10m]) > 0
          or (kiledger_commit_failures_total unless kiledger_commit_failures_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: Events could not be committed. The label `code` says why.

      - alert: LedgerQueueLong
        expr: kiledger_queued_events > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Events arrive faster than the node commits them.

      - alert: LedgerTimeAhead
        expr: kiledger_time_ahead_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The log's time is ahead of this node's clock.

  - name: kiledger-trust
    rules:
      # Witnesses cosign an idle log every five minutes. The age is NaN until they first do, and NaN is not <= 600.
      - alert: LedgerNotWitnessed
        expr: max without (instance) (kiledger_witnesses > 0 unless kiledger_witnessed_age_seconds <= 600)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No quorum of witnesses has cosigned for ten minutes, or ever.

      - alert: LedgerNotSealed
        expr: max without (instance) (kiledger_seal_overdue_seconds) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Results have changed, and no node has sealed them.

      - alert: LedgerAuditorSilent
        expr: max without (instance) (kiledger_unaudited_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A seal has waited an hour for this auditor's signature.

  - name: kiledger-work
    rules:
      - alert: LedgerRequestExpiring
        expr: min without (instance) (kiledger_next_expiry_seconds) < 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A rerun request for this runner expires within a day. See `kiledger rerun list`.

      - alert: LedgerRunnerSilent
        expr: max without (instance) (kiledger_runner_silent_seconds) > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: This runner has open requests, and has sent no result for six hours.

      - alert: LedgerReportWaiting
        expr: max without (instance) (kiledger_oldest_open_report_seconds) > 3 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A report has been open for three days. See `kiledger reports --state open`.
