# For `promtool test rules`. In each case instance a has the fault and b does not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: one replica down, one stuck, and then the last one gone
    interval: 1m
    input_series:
      - {series: 'up{job="clserve", instance="a"}', values: 0x40}
      - {series: 'up{job="other", instance="b"}', values: 0x40}
      - {series: 'clserve_serving{instance="b"}', values: 0x4 1x15 stale}
      - {series: 'clserve_serving{instance="c"}', values: 0x40}
    alert_rule_test:
      - {alertname: ClserveNotServing, eval_time: 9m}
      - alertname: ClserveNotServing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: clserve, instance: a}
            exp_annotations: {summary: "a is down, or stuck starting. Its log says why."}
          - exp_labels: {severity: warning, instance: c}
            exp_annotations: {summary: "c is down, or stuck starting. Its log says why."}
      - {alertname: ClserveAbsent, eval_time: 20m}
      - alertname: ClserveAbsent
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No replica of clserve is serving.}

  - name: restarts
    interval: 1m
    input_series:
      - {series: 'process_cpu_seconds_total{job="clserve", instance="a"}', values: 9 1 9 1 9 1 9}
      - {series: 'process_cpu_seconds_total{job="clserve", instance="b"}', values: 9 1 2 3 4 5 6}
    alert_rule_test:
      - alertname: ClserveRestarting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: clserve, instance: a}
            exp_annotations: {summary: a keeps restarting. Look for server_failed in its log.}

  - name: failed calls, which neither health checks hide nor clients' mistakes add to
    interval: 1m
    input_series:
      - {series: 'clserve_requests_total{instance="a", operation="Check", code="OK"}', values: 0+99999x20}
      - {series: 'clserve_requests_total{instance="a", operation="Knn", code="OK"}', values: 0+600x20}
      - {series: 'clserve_requests_total{instance="a", operation="Knn", code="INTERNAL"}', values: 0+20x20}
      - {series: 'clserve_requests_total{instance="a", operation="Knn", code="UNAVAILABLE"}', values: 0+200x20}
      - {series: 'clserve_requests_total{instance="a", operation="Knn", code="UNAUTHENTICATED"}', values: 0+179x20}
      - {series: 'clserve_requests_total{instance="a", operation="CreateIndex", code="RESOURCE_EXHAUSTED"}', values: 0+1x20}
      - {series: 'clserve_requests_total{instance="b", operation="Knn", code="OK"}', values: 0+600x20}
      - {series: 'clserve_requests_total{instance="b", operation="Knn", code="INVALID_ARGUMENT"}', values: 0+600x20}
      - {series: 'clserve_requests_total{instance="b", operation="Knn", code="INTERNAL"}', values: 0+5x20}
      - {series: 'clserve_requests_total{instance="b", operation="Knn", code="UNAVAILABLE"}', values: 0+30x20}
      - {series: 'clserve_requests_total{instance="b", operation="Knn", code="UNAUTHENTICATED"}', values: 0+30x20}
      - {series: 'clserve_requests_total{instance="b", operation="Knn", code="RESOURCE_EXHAUSTED"}', values: 0+30x20}
    alert_rule_test:
      - alertname: ClserveInternalErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a fails 2% of its calls.}
      - {alertname: ClserveOverloaded, eval_time: 9m}
      - alertname: ClserveOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a turns away 20% of its calls. Add replicas.}
      - alertname: ClserveOutOfRoom
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, operation: CreateIndex}
            exp_annotations: {summary: a lacks memory or disk for CreateIndex.}
      - alertname: ClserveRejectedCredentials
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a keeps refusing callers' tokens.}

  - name: a single call on a damaged index
    interval: 1m
    input_series:
      - {series: 'clserve_requests_total{instance="a", operation="Knn", code="DATA_LOSS"}', values: 0x4 1x30}
      - {series: 'clserve_requests_total{instance="b", operation="Knn", code="DATA_LOSS"}', values: 0x35}
    alert_rule_test:
      - alertname: ClserveDamagedIndex
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a met a damaged index. Its log names it; replace it.}
      - {alertname: ClserveDamagedIndex, eval_time: 30m}

  - name: long waits, which long kernels are not
    interval: 1m
    input_series:
      - {series: 'clserve_phase_duration_seconds_bucket{instance="a", phase="queue", le="1"}', values: 0+90x20}
      - {series: 'clserve_phase_duration_seconds_bucket{instance="a", phase="queue", le="5"}', values: 0+100x20}
      - {series: 'clserve_phase_duration_seconds_bucket{instance="a", phase="queue", le="+Inf"}', values: 0+100x20}
      - {series: 'clserve_phase_duration_seconds_bucket{instance="b", phase="compute", le="5"}', values: 0x20}
      - {series: 'clserve_phase_duration_seconds_bucket{instance="b", phase="compute", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: ClserveSlowQueue
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Calls wait over a second for a device of a. Add replicas.}

  - name: compaction that keeps failing or stays behind, and not for a moment
    interval: 1m
    input_series:
      - {series: 'clserve_compaction_failures_total{instance="a"}', values: 0+12x20}
      - {series: 'clserve_compaction_failures_total{instance="b"}', values: 0x4 1x16}
      - {series: 'clserve_index_segments{instance="a"}', values: 40x20}
      - {series: 'clserve_index_segments{instance="b"}', values: 6x10 40x3 6x7}
    alert_rule_test:
      - alertname: ClserveCompactionFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a cannot compact an index. Its log says why.}
      - alertname: ClserveManySegments
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Compaction on a is behind the writes, which slows searches."}

  - name: a server of the group that stays down or keeps failing, and not one that restarts
    interval: 1m
    input_series:
      - {series: 'clserve_peer_up{instance="a", peer="down"}', values: 0x20}
      - {series: 'clserve_peer_moved_parts_total{instance="a", peer="failing"}', values: 0+5x20}
      - {series: 'clserve_peer_up{instance="a", peer="restarting"}', values: 1x12 0x3 1x5}
      - {series: 'clserve_peer_moved_parts_total{instance="a", peer="restarting"}', values: 0x12 2x8}
    alert_rule_test:
      - alertname: ClservePeerUnusable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, peer: down}
            exp_annotations: {summary: a gets no parts of searches from down. Its log says why.}
          - exp_labels: {severity: warning, instance: a, peer: failing}
            exp_annotations: {summary: a gets no parts of searches from failing. Its log says why.}
