# Alerts for a Muster cluster. They assume one cluster, scraped by a job named muster.
groups:
  - name: muster
    rules:
      - alert: MusterServerDown
        expr: absent(up{job="muster"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Muster server answers. Running jobs go on, but nothing new starts.

      - alert: MusterNodesUnreachable
        expr: muster_nodes{condition="unreachable"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Unreachable nodes: {{ $value }}. `muster nodes` names them."

      - alert: MusterNodesClosed
        expr: sum without (condition) (muster_nodes{condition=~"cordoned|draining"}) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Nodes that take no new work: {{ $value }}. `muster nodes` says why."

      - alert: MusterFaultyGPU
        expr: muster_nodes_with_faulty_gpus > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes with a faulty GPU: {{ $value }}. `muster nodes` names the faults."

      - alert: MusterIdleGPUs
        expr: muster_gpus_idle > 0 and muster_queue_jobs > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "GPUs held but idle while jobs wait: {{ $value }}. The dashboard's Use page names their jobs."

      - alert: MusterLongWait
        expr: muster_queue_oldest_seconds > 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: A task has waited for over three days. `muster queue` says why.

      - alert: MusterSlowDatabase
        expr: histogram_quantile(0.9, rate(muster_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the server's writes take over half a second. Check its disk or PostgreSQL.
