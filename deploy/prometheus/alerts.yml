# The ratios leave out health checks (Check, Watch), which succeed whatever else fails.
groups:
  - name: clserve
    rules:
      - alert: ClserveAbsent
        expr: absent(clserve_serving == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of clserve is serving.

      - alert: ClserveNotServing
        expr: up{job="clserve"} == 0 or clserve_serving == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or stuck starting. Its log says why."

      - alert: ClserveRestarting
        expr: resets(process_cpu_seconds_total{job="clserve"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Look for server_failed in its log."

      - alert: ClserveInternalErrors
        expr: |
          sum by (instance) (rate(clserve_requests_total{code=~"INTERNAL|UNKNOWN"}[5m]))
            / sum by (instance) (rate(clserve_requests_total{operation!~"Check|Watch"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls."

      - alert: ClserveDamagedIndex
        expr: sum by (instance) (increase(clserve_requests_total{code="DATA_LOSS"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} met a damaged index. Its log names it; replace it."

      - alert: ClserveOverloaded
        expr: |
          sum by (instance) (rate(clserve_requests_total{code=~"UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
            / sum by (instance) (rate(clserve_requests_total{operation!~"Check|Watch"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns away {{ $value | humanizePercentage }} of its calls. Add replicas."

      - alert: ClserveSlowQueue
        expr: |
          histogram_quantile(0.99,
            sum by (instance, le) (rate(clserve_phase_duration_seconds_bucket{phase="queue"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls wait over a second for a device of {{ $labels.instance }}. Add replicas."

      # Memory that is merely full is no fault: indexes stay loaded until the room is needed.
      - alert: ClserveOutOfRoom
        expr: |
          sum by (instance, operation) (rate(clserve_requests_total{code="RESOURCE_EXHAUSTED"}[5m]))
            / sum by (instance, operation) (rate(clserve_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lacks memory or disk for {{ $labels.operation }}."

      - alert: ClserveRejectedCredentials
        expr: |
          sum by (instance) (rate(clserve_requests_total{code=~"UNAUTHENTICATED|PERMISSION_DENIED"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing callers' tokens."

      - alert: ClserveCompactionFailing
        expr: sum by (instance) (rate(clserve_compaction_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot compact an index. Its log says why."

      # A load of large batches may reach 16 for as long as it lasts.
      - alert: ClserveManySegments
        expr: max by (instance) (clserve_index_segments) > 24
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Compaction on {{ $labels.instance }} is behind the writes, which slows searches."

      # Answers stay right meanwhile, so nothing else shows that a group has fallen apart.
      - alert: ClservePeerUnusable
        expr: clserve_peer_up == 0 or rate(clserve_peer_moved_parts_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gets no parts of searches from {{ $labels.peer }}. Its log says why."
