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
  - name: a daemon is down for three hours, and another has never started
    interval: 1m
    input_series:
      - {series: 'up{job="rl",instance="a"}', values: 1x5 0x180 1x20}
      - {series: 'replayring_ready{job="rl",instance="a"}', values: 1x5 stale _x180 1x20}
      - {series: 'up{job="replayring",instance="b"}', values: 0x186 1x20}
      - {series: 'up{job="rl",instance="other"}', values: 0x210}
    alert_rule_test:
      - alertname: ReplayringShardDown
        eval_time: 25m
        exp_alerts: &both_daemons
          - exp_labels: {job: rl, instance: a, severity: critical}
            exp_annotations: {summary: "a does not answer."}
          - exp_labels: {job: replayring, instance: b, severity: critical}
            exp_annotations: {summary: "b does not answer."}
      - {alertname: ReplayringShardDown, eval_time: 3h, exp_alerts: *both_daemons}
      - {alertname: ReplayringShardDown, eval_time: 3h15m, exp_alerts: []}
  - name: a pod is Pending for three hours, one recovers, one is not scraped, and one is not ours
    interval: 1m
    input_series:
      - series: &pod_0 'kube_pod_info{namespace="n",pod="replayring-0",created_by_kind="StatefulSet",created_by_name="replayring"}'
        values: 1x210
      - {series: 'replayring_ready{namespace="n",pod="replayring-0"}', values: _x186 1x20}
      - series: 'kube_pod_info{namespace="n",pod="replayring-1",created_by_kind="StatefulSet",created_by_name="replayring"}'
        values: 1x210
      - {series: 'replayring_ready{namespace="n",pod="replayring-1"}', values: 0x210}
      - series: 'kube_pod_info{namespace="m",pod="replayring-0",created_by_kind="StatefulSet",created_by_name="replayring"}'
        values: 1x210
      - {series: 'kube_pod_status_ready{namespace="m",pod="replayring-0",condition="true"}', values: 1x210}
      - series: 'kube_pod_info{namespace="n",pod="other-0",created_by_kind="StatefulSet",created_by_name="other"}'
        values: 1x210
    alert_rule_test:
      - alertname: ReplayringShardDown
        eval_time: 3m
        exp_alerts: &first_pod
          - exp_labels: {namespace: "n", pod: replayring-0, severity: critical}
            exp_annotations: {summary: "replayring-0 does not answer."}
      - {alertname: ReplayringShardDown, eval_time: 3h, exp_alerts: *first_pod}
      - {alertname: ReplayringShardDown, eval_time: 3h15m, exp_alerts: []}
  - name: a pod moves to a new IP and crash-loops there, with a short answer after two hours
    interval: 1m
    input_series:
      - {series: *pod_0, values: 1x210}
      - series: 'kube_pod_status_ready{namespace="n",pod="replayring-0",condition="true"}'
        values: 1x5 0x180 1x20
      - {series: 'up{job="replayring",namespace="n",pod="replayring-0",instance="old"}', values: 1x5 stale}
      - {series: 'replayring_ready{namespace="n",pod="replayring-0",instance="old"}', values: 1x5 stale}
      - series: 'up{job="replayring",namespace="n",pod="replayring-0",instance="new"}'
        values: _x6 0x113 1 1 0x64 1x20
      - series: 'replayring_ready{namespace="n",pod="replayring-0",instance="new"}'
        values: _x120 0 0 stale _x64 1x20
    alert_rule_test:
      - {alertname: ReplayringShardDown, eval_time: 5m, exp_alerts: []}
      - {alertname: ReplayringShardDown, eval_time: 9m, exp_alerts: *first_pod}
      - {alertname: ReplayringShardDown, eval_time: 2h1m, exp_alerts: *first_pod}
      - {alertname: ReplayringShardDown, eval_time: 3h, exp_alerts: *first_pod}
      - {alertname: ReplayringShardDown, eval_time: 3h15m, exp_alerts: []}
  - name: a pod cannot be created, until the shards are scaled in
    interval: 1m
    input_series:
      - {series: 'kube_statefulset_replicas{namespace="n",statefulset="replayring"}', values: 3x186 2x20}
      - {series: 'kube_statefulset_status_replicas{namespace="n",statefulset="replayring"}', values: 2x210}
    alert_rule_test:
      - alertname: ReplayringShardDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: {namespace: "n", statefulset: replayring, severity: critical}
            exp_annotations: {summary: "A shard of replayring does not answer."}
      - {alertname: ReplayringShardDown, eval_time: 3h15m, exp_alerts: []}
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
  - interval: 1m
    input_series:
      - {series: 'replayring_data_folder_failing{instance="a"}', values: 1x30}
      - {series: 'replayring_data_folder_failing{instance="b"}', values: 1x10 0x20}
    alert_rule_test:
      - alertname: ReplayringDataFolderFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "The data folder of a is full, failing, or has lost files."
  - interval: 1m
    input_series:
      - {series: 'replayring_connections{instance="a"}', values: 850x30}
      - {series: 'replayring_connections_limit{instance="a"}', values: 1000x30}
      - {series: 'replayring_connections{instance="b"}', values: 750x30}
      - {series: 'replayring_connections_limit{instance="b"}', values: 1000x30}
    alert_rule_test:
      - alertname: ReplayringConnectionsNearLimit
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "a has over 80% of the connections that its descriptors allow."
  - interval: 1m
    input_series:
      - {series: 'replayring_connections_refused_total{instance="a"}', values: 0x23 76x7}
      - {series: 'replayring_connections_refused_total{instance="b"}', values: 0x5 76x25}
    alert_rule_test:
      - alertname: ReplayringConnectionsRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a refuses connections for lack of file descriptors."
  - name: a starving view has one alert, and so has a starving default view
    interval: 1m
    input_series:
      - {series: 'replayring_table_wait_seconds_total{table="t",side="sampler"}', values: 0+50x30}
      - {series: 'replayring_view_wait_seconds_total{table="t",view="default"}', values: 0+50x30}
      - {series: 'replayring_view_wait_seconds_total{table="u",view="eval",instance="a"}', values: 0+50x30}
      - {series: 'replayring_view_wait_seconds_total{table="u",view="eval",instance="b"}', values: 0+50x30}
      - {series: 'replayring_view_wait_seconds_total{table="u",view="fed"}', values: 0+5x30}
    alert_rule_test:
      - alertname: ReplayringViewStarving
        eval_time: 25m
        exp_alerts:
          - exp_labels: {table: u, view: eval, severity: info}
            exp_annotations:
              summary: "Learners of view eval of u wait for records most of the time."
  - name: of four views, only one is paced, not sampled, and of a table whose actors wait
    interval: 1m
    input_series:
      - {series: 'replayring_table_wait_seconds_total{table="t",side="writer"}', values: 0+60x30}
      - {series: 'replayring_view_sampled_records_total{table="t",view="forgotten"}', values: 7x30}
      - {series: 'replayring_view_target_replay_ratio{table="t",view="forgotten"}', values: 4x30}
      - {series: 'replayring_view_sampled_records_total{table="t",view="busy"}', values: 0+9x30}
      - {series: 'replayring_view_target_replay_ratio{table="t",view="busy"}', values: 4x30}
      - {series: 'replayring_view_sampled_records_total{table="t",view="unpaced"}', values: 7x30}
      - {series: 'replayring_table_wait_seconds_total{table="u",side="writer"}', values: 3x30}
      - {series: 'replayring_view_sampled_records_total{table="u",view="resting"}', values: 7x30}
      - {series: 'replayring_view_target_replay_ratio{table="u",view="resting"}', values: 4x30}
    alert_rule_test:
      - alertname: ReplayringViewBlocksActors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {table: t, view: forgotten, severity: warning}
            exp_annotations:
              summary: "Actors of t wait, and nobody samples its paced view forgotten."
  - name: a queue that is stuck has alerts, and one that is only slow or had a mishap has none
    interval: 1m
    input_series:
      - {series: 'replayring_view_blocked_writers{table="t",view="stuck"}', values: 2x30}
      - {series: 'replayring_view_finished_units_total{table="t",view="stuck"}', values: 7x30}
      - {series: 'replayring_view_redelivered_units_total{table="t",view="stuck"}', values: 0+2x30}
      - {series: 'replayring_view_given_up_units_total{table="t",view="stuck"}', values: 0x20 1x10}
      - {series: 'replayring_view_stale_units_total{table="t",view="stuck"}', values: 0+3x30}
      - {series: 'replayring_view_blocked_writers{table="t",view="slow",instance="a"}', values: 2x30}
      - {series: 'replayring_view_finished_units_total{table="t",view="slow",instance="a"}', values: 0x30}
      - {series: 'replayring_view_finished_units_total{table="t",view="slow",instance="b"}', values: 0+50x30}
      - {series: 'replayring_view_redelivered_units_total{table="t",view="slow"}', values: 0+2x30}
      - {series: 'replayring_view_given_up_units_total{table="t",view="slow"}', values: 0x3 1x27}
      - {series: 'replayring_view_stale_units_total{table="t",view="slow"}', values: 0+3x30}
      - {series: 'replayring_view_blocked_writers{table="t",view="idle"}', values: 0x30}
      - {series: 'replayring_view_finished_units_total{table="t",view="idle"}', values: 7x30}
      - {series: 'replayring_view_redelivered_units_total{table="t",view="idle"}', values: 7x30}
      - {series: 'replayring_view_stale_units_total{table="t",view="idle"}', values: 7x30}
    alert_rule_test:
      - alertname: ReplayringQueueBlocksActors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {table: t, view: stuck, severity: warning}
            exp_annotations:
              summary: "Actors of t wait for view stuck, which finishes nothing."
      - alertname: ReplayringUnitsGivenUp
        eval_time: 25m
        exp_alerts:
          - exp_labels: {table: t, view: stuck, severity: warning}
            exp_annotations:
              summary: "View stuck of t has dropped units that kept coming back."
      - alertname: ReplayringUnitsRedelivered
        eval_time: 25m
        exp_alerts:
          - exp_labels: {table: t, view: stuck, severity: warning}
            exp_annotations:
              summary: "Consumers of view stuck of t keep dying or losing their leases."
      - alertname: ReplayringUnitsStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: {table: t, view: stuck, severity: info}
            exp_annotations:
              summary: "View stuck of t drops most of its units as stale."
