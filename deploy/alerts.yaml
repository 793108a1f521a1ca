# Example Prometheus rules. The thresholds are starting points.
groups:
  - name: kubetwin-recorder
    rules:
      - alert: KubetwinNotRecording
        expr: kubetwin_watch_up == 0
        for: 5m
        annotations:
          summary: The record of {{ $labels.kind }} has an open gap; `kubetwin status` says why.
      - alert: KubetwinRecordStale
        expr: time() - kubetwin_record_end_timestamp_seconds > 120
        for: 2m
        annotations:
          summary: Nothing has been written to the record for two minutes.
      - alert: KubetwinArchiveBehind
        expr: time() - kubetwin_archived_timestamp_seconds > 600
        for: 5m
        annotations:
          summary: The archive is over ten minutes behind, and retention waits for it.
      - alert: KubetwinLagging
        expr: histogram_quantile(0.99, rate(kubetwin_ingest_lag_seconds_bucket[5m])) > 1
        for: 10m
        annotations:
          summary: Changes take over a second to become durable.
  - name: kubetwin-cluster
    rules:
      - alert: SpreadViolated
        expr: kubetwin_spread_violated == 1
        for: 15m
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.workload }} is over its maxSkew on {{ $labels.topology_key }}."
      - alert: SandboxesFailing
        expr: increase(kubetwin_sandbox_failures_total[10m]) > 5
        annotations:
          summary: Sandboxes keep failing on {{ $labels.node }}.
      - alert: SandboxesRecreated
        expr: increase(kubetwin_sandbox_recreations_total[15m]) > 3
        annotations:
          summary: Pods keep losing their sandboxes on {{ $labels.node }}.
      - alert: SandboxesSlow
        expr: >
          rate(kubetwin_sandbox_latency_seconds_bucket{le=~"10(\\.0)?"}[30m])
          / ignoring(le) rate(kubetwin_sandbox_latency_seconds_count[30m]) < 0.95
        for: 15m
        annotations:
          summary: Fewer than 95% of pods get their sandbox within ten seconds.
