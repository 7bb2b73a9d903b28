groups:
  - name: replayring
    rules:
      - alert: ReplayringNotReady
        expr: replayring_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not finished recovering."
      - alert: ReplayringShardDown
        # A pod that is Pending or missing is no target of Prometheus, and one that crashes at its
        # start never sends a metric. kube-state-metrics knows both, by a name that outlasts an IP.
        expr: |
          (
            max by (namespace, pod) (
              kube_pod_info{created_by_kind="StatefulSet", created_by_name=~".*replayring.*"}
            )
            unless on (namespace, pod) (kube_pod_status_ready{condition="true"} == 1)
            unless on (namespace, pod) replayring_ready
          )
          or max by (namespace, statefulset) (
            kube_statefulset_replicas{statefulset=~".*replayring.*"}
              > kube_statefulset_status_replicas
          )
          or on (namespace, pod, statefulset) (
            up{job=~".*replayring.*"} == 0
            # A job of another name is ours if it has sent our metrics, or has set off this alert.
            or up == 0 and on (job, instance) (
              last_over_time(replayring_ready[1h]) or ALERTS{alertname="ReplayringShardDown"}
            )
          )
        for: 2m
        # A daemon in a crash loop may answer for a while between its crashes.
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ or $labels.pod $labels.instance (print "A shard of " $labels.statefulset) }}
            does not answer.
      - alert: ReplayringMemoryNearlyFull
        expr: replayring_memory_used_bytes / replayring_memory_limit_bytes > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near 90% of its memory limit, where growth stops."
      - alert: ReplayringWritesRefused
        expr: rate(replayring_table_refused_writes_total[5m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} on {{ $labels.instance }} is out of memory or disk."
      - alert: ReplayringDiskLagging
        expr: replayring_durability_lag_seconds > 5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is more than 5 s behind."
      - alert: ReplayringCheckpointFailing
        expr: replayring_checkpoint_failing == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot save updates, priorities and parameters."
      - alert: ReplayringDataFolderFailing
        expr: replayring_data_folder_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The data folder of {{ $labels.instance }} is full, failing, or has lost files."
      - alert: ReplayringConnectionsNearLimit
        expr: replayring_connections / replayring_connections_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 80% of the connections that its descriptors allow."
      - alert: ReplayringConnectionsRefused
        expr: rate(replayring_connections_refused_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses connections for lack of file descriptors."
      - alert: ReplayringLearnerStarving
        expr: max by (job, table) (rate(replayring_table_wait_seconds_total{side="sampler"}[5m])) > 0.5
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Learners of {{ $labels.table }} wait for records most of the time."
      - alert: ReplayringActorsBlocked
        expr: max by (job, table) (rate(replayring_table_wait_seconds_total{side="writer"}[5m])) > 0.5
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Actors of {{ $labels.table }} wait for learners or the disk most of the time."
      - alert: ReplayringViewStarving
        # ReplayringLearnerStarving is about the default view.
        expr: max by (job, table, view) (rate(replayring_view_wait_seconds_total{view!="default"}[5m])) > 0.5
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Learners of view {{ $labels.view }} of {{ $labels.table }} wait for records most of the time."
      - alert: ReplayringViewBlocksActors
        # A write waits for every paced view, so one that was forgotten stops the whole table.
        expr: |
          sum by (job, table, view) (rate(replayring_view_sampled_records_total{view!="default"}[5m])) == 0
          and on (job, table, view) replayring_view_target_replay_ratio
          and on (job, table) rate(replayring_table_wait_seconds_total{side="writer"}[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Actors of {{ $labels.table }} wait, and nobody samples its paced view {{ $labels.view }}."
      - alert: ReplayringQueueBlocksActors
        # Blocking is what such a view is for. It is a fault only while nothing is finished.
        expr: |
          sum by (job, table, view) (replayring_view_blocked_writers) > 0
          and sum by (job, table, view) (rate(replayring_view_finished_units_total[5m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Actors of {{ $labels.table }} wait for view {{ $labels.view }}, which finishes nothing."
      - alert: ReplayringUnitsGivenUp
        expr: sum by (job, table, view) (increase(replayring_view_given_up_units_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "View {{ $labels.view }} of {{ $labels.table }} has dropped units that kept coming back."
      - alert: ReplayringUnitsRedelivered
        expr: |
          sum by (job, table, view) (rate(replayring_view_redelivered_units_total[5m]))
          > 0.1 * sum by (job, table, view) (rate(replayring_view_finished_units_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Consumers of view {{ $labels.view }} of {{ $labels.table }} keep dying or losing their leases."
      - alert: ReplayringUnitsStale
        expr: |
          sum by (job, table, view) (rate(replayring_view_stale_units_total[5m]))
          > sum by (job, table, view) (rate(replayring_view_finished_units_total[5m]))
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "View {{ $labels.view }} of {{ $labels.table }} drops most of its units as stale."
