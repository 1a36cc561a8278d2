# For Zensical, which `make site` runs.
site_name: Muster
use_directory_urls: false
theme:
  font: false  # So that the site loads nothing from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
nav:
  - Home: index.md
  - Getting started:
      - start/try-it.md
      - start/first-day.md
      - start/from-slurm.md
      - start/from-nomad.md
  - Doing work:
      - work/tasks.md
      - work/sweeps.md
      - work/hardware.md
      - work/queue.md
      - work/placement.md
      - work/gangs.md
      - work/long-runs.md
      - work/pipelines.md
      - work/code.md
      - work/inside.md
      - work/volumes.md
      - work/services.md
      - work/serving.md
      - work/secrets.md
      - work/schedules.md
      - work/dashboard.md
      - work/python.md
  - Running a cluster:
      - cluster/setup.md
      - cluster/security.md
      - cluster/quotas.md
      - cluster/gpus.md
      - cluster/nodes.md
      - cluster/maintenance.md
      - cluster/monitoring.md
      - cluster/failures.md
      - cluster/backups.md
      - cluster/failover.md
      - cluster/providers.md
      - cluster/replay.md
      - cluster/simulate.md
  - Kubernetes:
      - kubernetes/scheduler.md
      - kubernetes/gangs.md
      - kubernetes/devices.md
      - kubernetes/numa.md
      - kubernetes/simulate.md
  - Reference:
      - reference/commands.md
      - reference/job-keys.md
      - reference/json.md
      - reference/environment.md
      - reference/states.md
      - reference/limits.md
      - reference/api.md
      - reference/slurm.md
      - reference/slurm-queries.md
      - reference/provider-protocol.md
      - reference/glossary.md
  - Internals:
      - architecture.md
      - design.md
      - benchmarks.md
