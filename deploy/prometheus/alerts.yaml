# Alert rules for muster. They expect its scrape job to be named "muster".
groups:
  - name: muster
    rules:
      - alert: MusterDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "muster on {{ $labels.instance }} cannot be scraped"
          description: It has stopped, or its metrics token has expired or was revoked.

      # A pool that has been scaled to zero wants none.
      - alert: MusterNoReplicaServes
        expr: |
          max by (pool) (muster_desired_replicas) > 0
          unless sum by (pool) (muster_replica_state{state="serving"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of pool {{ $labels.pool }} serves"
          description: "`muster status` gives each replica's reason, and `muster logs NAME` its output."

      # Twice the share that the target lets miss, over enough requests to mean something.
      - alert: MusterTargetMissed
        expr: |
          sum by (pool) (increase(muster_target_missed_total[10m])) > 5
          and
          sum by (pool) (rate(muster_target_missed_total[10m]))
            / sum by (pool) (rate(muster_target_missed_total[10m]) + rate(muster_target_met_total[10m]))
            > 2 * (1 - max by (pool) (muster_target_ratio))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} is outside its latency target"
          description: If demand is near capacity, scale. If not, the measurement may be stale.

      # Requests that hang never end, so the counters above do not move.
      - alert: MusterRequestsStuck
        expr: sum by (pool) (muster_late_requests) >= 3 and min by (pool) (muster_inside_target) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} open requests of pool {{ $labels.pool }} are already late"
          description: "`muster status` shows whether they wait in the queue, or on which replicas."

      - alert: MusterRequestsFailing
        expr: |
          sum by (pool) (rate(muster_requests_total{outcome=~"failed|cut|timed-out"}[5m]))
            / sum by (pool) (rate(muster_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to pool {{ $labels.pool }} get no whole answer"
          description: muster_errors_total counts them by cause.

      - alert: MusterBelowStrength
        expr: |
          max by (pool) (sum by (pool, instance) (muster_replica_state{state="serving"}))
            < max by (pool) (muster_desired_replicas)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has only {{ $value }} replicas serving"
          description: One is unhealthy, slow to start, or was drained and not resumed.

      # Each router sees its own demand, and the whole pool's capacity. A saturated pool
      # may have few arrivals, so muster's own answer counts too.
      - alert: MusterNoHeadroom
        expr: |
          sum by (pool) (muster_demand_requests_per_second)
            > max by (pool) (muster_capacity_requests_per_second)
              * (1 - 1 / max by (pool) (sum by (pool, instance) (muster_replica_state{state="serving"})))
          or (min by (pool) (muster_can_lose_replica) == 0 and sum by (pool) (muster_in_flight) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} could not lose a replica at its present demand"
          description: "Run `muster size --history 7d`, then `muster scale N` with its count."

      - alert: MusterShortOfKVMemory
        expr: max by (pool) (avg_over_time(muster_short_of{resource="memory"}[10m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sessions of pool {{ $labels.pool }} take turns for lack of KV memory"
          description: Add replicas, or give each engine a larger cache. Faster compute would not help.

      - alert: MusterReplicasFlapping
        expr: max by (pool) (increase(muster_ejections_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Replicas of pool {{ $labels.pool }} keep leaving the rotation"
          description: "`muster log --kind health` gives the evidence for each."

      - alert: MusterHasWarnings
        expr: max by (pool) (muster_warnings) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "`muster status` has had a warning for pool {{ $labels.pool }} for an hour"
          description: Such as a stale measurement, or a store that cannot be written.
