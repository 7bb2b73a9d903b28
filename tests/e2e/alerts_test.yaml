rule_files: [../../deploy/monitoring/alerts.yaml]
# Each alert has a series that must fire it, and most have one that must not.
tests:
  - interval: 1m
    input_series:
      - {series: 'replayring_ready{instance="a"}', values: 0x30}
      - {series: 'replayring_ready{instance="b"}', values: 0x5 1x25}
    alert_rule_test:
      - alertname: ReplayringNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "a has not finished recovering."
  - interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1x5 0x25}
      - {series: 'replayring_ready{instance="a"}', values: 1x5}
      - {series: 'up{instance="other"}', values: 0x30}
    alert_rule_test:
      - alertname: ReplayringShardDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a does not answer."
  - interval: 1m
    input_series:
      - {series: 'replayring_memory_used_bytes{instance="a"}', values: 88x30}
      - {series: 'replayring_memory_limit_bytes{instance="a"}', values: 100x30}
      - {series: 'replayring_memory_used_bytes{instance="b"}', values: 80x30}
      - {series: 'replayring_memory_limit_bytes{instance="b"}', values: 100x30}
    alert_rule_test:
      - alertname: ReplayringMemoryNearlyFull
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "a is near 90% of its memory limit, where growth stops."
  - interval: 1m
    input_series:
      - {series: 'replayring_table_refused_writes_total{instance="a",table="t"}', values: 0+5x30}
      - {series: 'replayring_table_refused_writes_total{instance="a",table="u"}', values: 7x30}
    alert_rule_test:
      - alertname: ReplayringWritesRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, table: t, severity: critical}
            exp_annotations:
              summary: "t on a is out of memory or disk."
  - interval: 1m
    input_series:
      - {series: 'replayring_durability_lag_seconds{instance="a"}', values: 9x30}
      - {series: 'replayring_durability_lag_seconds{instance="b"}', values: 0.2x30}
    alert_rule_test:
      - alertname: ReplayringDiskLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "The disk of a is more than 5 s behind."
  - interval: 1m
    input_series:
      - {series: 'replayring_checkpoint_failing{instance="a"}', values: 1x30}
      - {series: 'replayring_checkpoint_failing{instance="b"}', values: 0x30}
    alert_rule_test:
      - alertname: ReplayringCheckpointFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a cannot save updates, priorities and parameters."
  - interval: 1m
    input_series:
      - {series: 'replayring_table_wait_seconds_total{table="t",side="sampler"}', values: 0+50x30}
      - {series: 'replayring_table_wait_seconds_total{table="u",side="sampler"}', values: 0+5x30}
    alert_rule_test:
      - alertname: ReplayringLearnerStarving
        eval_time: 25m
        exp_alerts:
          - exp_labels: {table: t, severity: info}
            exp_annotations:
              summary: "Learners of t wait for records most of the time."
  - interval: 1m
    input_series:
      - {series: 'replayring_table_wait_seconds_total{table="v",side="writer"}', values: 0+50x30}
    alert_rule_test:
      - alertname: ReplayringActorsBlocked
        eval_time: 25m
        exp_alerts:
          - exp_labels: {table: v, severity: info}
            exp_annotations:
              summary: "Actors of v wait for learners or the disk most of the time."
