# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: only the pools in trouble alert
    interval: 1m
    input_series:
      - {series: 'up{job="muster",instance="a"}', values: 1x40}
      - {series: 'up{job="muster",instance="gone"}', values: 0x40}

      - {series: 'muster_desired_replicas{pool="asleep"}', values: 0x40}
      - {series: 'muster_desired_replicas{pool="empty"}', values: 1x40}

      - {series: 'muster_desired_replicas{pool="well"}', values: 2x40}
      - {series: 'muster_replica_state{pool="well",replica="r1",state="serving"}', values: 1x40}
      - {series: 'muster_replica_state{pool="well",replica="r2",state="serving"}', values: 1x40}
      - {series: 'muster_capacity_requests_per_second{pool="well"}', values: 20x40}
      - {series: 'muster_demand_requests_per_second{pool="well"}', values: 9x40}
      - {series: 'muster_target_ratio{pool="well"}', values: 0.99x40}
      - {series: 'muster_target_met_total{pool="well"}', values: 0+540x40}
      - {series: 'muster_target_missed_total{pool="well"}', values: 0+4x40}
      - {series: 'muster_requests_total{pool="well",outcome="whole"}', values: 0+543x40}
      - {series: 'muster_requests_total{pool="well",outcome="failed"}', values: 0+1x40}
      - {series: 'muster_ejections_total{pool="well"}', values: 9x40}
      - {series: 'muster_warnings{pool="well"}', values: 0x70}

      - {series: 'muster_desired_replicas{pool="sick"}', values: 3x40}
      - {series: 'muster_replica_state{pool="sick",replica="r1",state="serving"}', values: 1x40}
      - {series: 'muster_replica_state{pool="sick",replica="r2",state="serving"}', values: 1x40}
      - {series: 'muster_replica_state{pool="sick",replica="r3",state="serving"}', values: 0x40}
      - {series: 'muster_capacity_requests_per_second{pool="sick"}', values: 20x40}
      - {series: 'muster_demand_requests_per_second{pool="sick"}', values: 11x40}
      - {series: 'muster_target_ratio{pool="sick"}', values: 0.99x40}
      - {series: 'muster_target_met_total{pool="sick"}', values: 0+630x40}
      - {series: 'muster_target_missed_total{pool="sick"}', values: 0+30x40}
      - {series: 'muster_requests_total{pool="sick",outcome="whole"}', values: 0+640x40}
      - {series: 'muster_requests_total{pool="sick",outcome="cut"}', values: 0+20x40}
      - {series: 'muster_ejections_total{pool="sick"}', values: 0+1x40}
      - {series: 'muster_warnings{pool="sick"}', values: 1x70}

      - {series: 'muster_late_requests{pool="stuck"}', values: 90x40}
      - {series: 'muster_in_flight{pool="stuck",replica="r1"}', values: 8x40}
      - {series: 'muster_inside_target{pool="stuck"}', values: 0x40}
      - {series: 'muster_can_lose_replica{pool="stuck"}', values: 0x40}
      - {series: 'muster_can_lose_replica{pool="asleep"}', values: 0x40}
      - {series: 'muster_late_requests{pool="well"}', values: 3x40}
      - {series: 'muster_inside_target{pool="well"}', values: 1x40}
      - {series: 'muster_short_of{pool="well",resource="memory"}', values: 0x25 1 0x14}
      - {series: 'muster_short_of{pool="stuck",resource="compute"}', values: 1x40}
      - {series: 'muster_short_of{pool="sick",resource="memory"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, pool, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MusterDown",instance="gone"}', value: 1}
          - {labels: '{alertname="MusterNoReplicaServes",pool="empty"}', value: 1}
          - {labels: '{alertname="MusterTargetMissed",pool="sick"}', value: 1}
          - {labels: '{alertname="MusterRequestsFailing",pool="sick"}', value: 1}
          - {labels: '{alertname="MusterBelowStrength",pool="sick"}', value: 1}
          - {labels: '{alertname="MusterNoHeadroom",pool="sick"}', value: 1}
          - {labels: '{alertname="MusterRequestsStuck",pool="stuck"}', value: 1}
          - {labels: '{alertname="MusterNoHeadroom",pool="stuck"}', value: 1}
          - {labels: '{alertname="MusterShortOfKVMemory",pool="sick"}', value: 1}
          - {labels: '{alertname="MusterReplicasFlapping",pool="sick"}', value: 1}
      - expr: count by (pool) (ALERTS{alertname="MusterHasWarnings",alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{pool="sick"}', value: 1}
