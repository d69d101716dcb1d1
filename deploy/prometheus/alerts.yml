groups:
  - name: sampleguard-findings
    # A confirmed finding rests on a probe or on plain evidence, so it need not wait.
    rules:
      - alert: SampleguardFrozen
        expr: sampleguard_finding{kind="frozen", level="confirmed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} gives one reply whatever the seed."
          runbook: docs/monitoring.md#sampleguardfrozen
      - alert: SampleguardSeedIgnored
        expr: sampleguard_finding{kind="seed_ignored", level="confirmed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} ignores seeds."
          runbook: docs/monitoring.md#sampleguardseedignored
      - alert: SampleguardDegenerate
        expr: sampleguard_finding{kind="degenerate", level="confirmed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} writes no text, or only symbols."
          runbook: docs/monitoring.md#sampleguarddegenerate
      - alert: SampleguardMiscomputed
        expr: sampleguard_finding{kind="miscomputed", level="confirmed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} is computed wrongly."
          runbook: docs/monitoring.md#sampleguardmiscomputed
      - alert: SampleguardModelUnloaded
        expr: sampleguard_finding{kind="model_unloaded", level="confirmed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} was unloaded."
          runbook: docs/monitoring.md#sampleguardmodelunloaded
      - alert: SampleguardStalled
        expr: sampleguard_finding{kind="stalled", level="confirmed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} answers nothing."
          runbook: docs/monitoring.md#sampleguardstalled
      - alert: SampleguardGreedyDrift
        expr: sampleguard_finding{kind="greedy_drift", level="confirmed"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} varies its greedy replies."
          runbook: docs/monitoring.md#sampleguardgreedydrift
      - alert: SampleguardBadExport
        expr: sampleguard_finding{kind="bad_export", level="confirmed"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} was exported wrongly."
          runbook: docs/monitoring.md#sampleguardbadexport
      - alert: SampleguardFailing
        expr: sampleguard_model_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} has failed its latest requests."
          runbook: docs/monitoring.md#sampleguardfailing
      - alert: SampleguardSilent
        expr: sampleguard_model_overdue == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} has left a request unanswered for long."
          runbook: docs/monitoring.md#sampleguardsilent
      - alert: SampleguardSuspicion
        expr: sampleguard_finding{level="suspected"} == 1
        for: 15m  # The canary may wait 10 minutes for its budget before it settles one.
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} is suspected: {{ $labels.kind }}."
          runbook: docs/monitoring.md#sampleguardsuspicion

  - name: sampleguard-service
    rules:
      - alert: SampleguardServerDown
        expr: sampleguard_upstream_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its server."
          runbook: docs/monitoring.md#sampleguardserverdown
      - alert: SampleguardDown
        expr: up{job=~"(.*/)?sampleguard"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          runbook: docs/monitoring.md#sampleguarddown
      - alert: SampleguardPolicyReloadFailed
        expr: sampleguard_policy_reload_success == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a faulty policy file, and keeps its old policies."
          runbook: docs/monitoring.md#sampleguardpolicyreloadfailed
      - alert: SampleguardLogLinesDropped
        expr: increase(sampleguard_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its log, and is losing lines."
          runbook: docs/monitoring.md#sampleguardloglinesdropped
      - alert: SampleguardErrorRate
        # increase() misses the count that a series begins with, so a new one counts in full.
        expr: |
          (sum by (instance, model) (
            (sampleguard_errors_total{code=~"5.."} unless sampleguard_errors_total offset 10m)
              and on (job, instance) (
                sampleguard_info offset 10m or time() - process_start_time_seconds < 600
              )
            or increase(sampleguard_errors_total{code=~"5.."}[10m])
          ) >= 3)
            / sum by (instance, model) (increase(sampleguard_requests_total[10m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests for {{ $labels.model }} on {{ $labels.instance }} fail."
          runbook: docs/monitoring.md#sampleguarderrorrate
      - alert: SampleguardReplyFaults
        expr: |
          (sum by (instance, model, kind) (increase(sampleguard_reply_faults_total[30m])) >= 5)
            / on (instance, model) group_left
              sum by (instance, model) (increase(sampleguard_requests_total[30m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of {{ $labels.model }}'s replies on {{ $labels.instance }} have the fault {{ $labels.kind }}."
          runbook: docs/monitoring.md#sampleguardreplyfaults
      - alert: SampleguardRetryRate
        expr: |
          (sum by (instance, model) (increase(sampleguard_retries_total[30m])) >= 5)
            / sum by (instance, model) (increase(sampleguard_requests_total[30m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} needs over one retry in four requests."
          runbook: docs/monitoring.md#sampleguardretryrate
      - alert: SampleguardReloadFailed
        expr: |
          increase(sampleguard_reloads_total{outcome="failed"}[30m]) > 0
            and on (job, instance, model)
              sampleguard_finding{kind=~"model_unloaded|stalled", level="confirmed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} could not be loaded again."
          runbook: docs/monitoring.md#sampleguardreloadfailed
      - alert: SampleguardReloadsOften
        # A reload can clear its finding between two scrapes, so no other alert need have fired.
        expr: round(increase(sampleguard_reloads_total{outcome="loaded"}[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} was reloaded three times or more in an hour."
          runbook: docs/monitoring.md#sampleguardreloadsoften
