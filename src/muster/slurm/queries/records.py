"""The `Key=Value` records of `scontrol show`, each as a list of lines."""

from muster.model.spec import MAX_COUNT
from muster.slurm import CLUSTER_NAME
from muster.slurm.hostlists import compress
from muster.slurm.queries import RECENT_S, queue_fields, states
from muster.slurm.queries.filters import DEFAULT_QOS
from muster.slurm.queries.nodes import Node
from muster.slurm.queries.rows import Row
from muster.slurm.queries.users import account_of
from muster.slurm.queries.words import MIB, NULL, long_time, moment, size, tres

# The settings that clients look for, and that are true of Muster.
CONFIGURATION = {
    "ClusterName": CLUSTER_NAME,
    "JobRequeue": 0,
    "MaxArraySize": MAX_COUNT + 1,
    "MinJobAge": f"{RECENT_S} sec",
    "SchedulerType": "sched/backfill",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU_MEMORY",
}


def job_record(row: Row) -> list[str]:
    return [*_identity(row), *_progress(row), *_resources(row), *_files(row)]


def node_record(node: Node) -> list[str]:
    state = "DOWN" if node.state == "down" else node.load.upper()
    state += "+DRAIN" * node.is_closed + "+NOT_RESPONDING" * (not node.is_responding)
    used = tres(node.used_cpus, node.used_memory_mib * MIB, 0, node.used_gpus)
    return [
        f"NodeName={node.name} CoresPerSocket=1",
        f"CPUAlloc={node.used_cpus} CPUEfctv={node.cpus} CPUTot={node.cpus} CPULoad=N/A",
        f"AvailableFeatures={node.features}",
        f"ActiveFeatures={node.features}",
        f"Gres={node.gres}",
        f"NodeAddr={node.view.host} NodeHostName={node.name}",
        f"RealMemory={node.memory_mib} AllocMem={node.used_memory_mib} "
        f"FreeMem={node.memory_mib - node.used_memory_mib} Sockets={node.cpus} Boards=1",
        f"State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
        f"Partitions={node.partition}",
        f"CfgTRES={_offered([node], count=0)}",
        f"AllocTRES={','.join(used)}",
        *[f"Reason={node.reason}"] * bool(node.reason),
    ]


def partition_record(nodes: list[Node], *, is_default: bool) -> list[str]:
    cpus = sum(node.cpus for node in nodes)
    return [
        f"PartitionName={nodes[0].partition}",
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if is_default else 'NO'} QoS=N/A",
        "DefaultTime=NONE DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO",
        "MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
        f"Nodes={compress(node.name for node in nodes)}",
        "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO",
        "OverTimeLimit=NONE PreemptMode=OFF",
        f"State=UP TotalCPUs={cpus} TotalNodes={len(nodes)} SelectTypeParameters=NONE",
        "JobDefaults=(null)",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES={_offered(nodes, count=len(nodes))}",
    ]


def _offered(nodes: list[Node], count: int) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    memory_bytes = sum(node.memory_mib for node in nodes) * MIB
    return ",".join(tres(cpus, memory_bytes, count, gpus, is_billed=True))


def _identity(row: Row) -> list[str]:
    job, asked, owner = row.job, row.job.submission, row.job.summary.owner
    account, array = account_of(owner), ""
    if job.is_array:
        array = f" ArrayJobId={job.number} ArrayTaskId={row.indexes}"
        array += f" ArrayTaskThrottle={job.summary.parallel}" if job.summary.parallel else ""
    return [
        f"JobId={row.raw_id}{array} JobName={job.name}",
        f"UserId={owner}({account.uid}) GroupId={account.group}({account.gid}) MCS_label=N/A",
        f"Priority={row.priority} Nice={asked.nice} Account={asked.account or NULL} "
        f"QOS={asked.qos or DEFAULT_QOS}" + (f" WCKey={asked.wckey}" if asked.wckey else ""),
    ]


def _progress(row: Row) -> list[str]:
    summary, asked, (code, signal) = row.job.summary, row.job.submission, row.exit
    start, end = queue_fields.expected_start(row), queue_fields.expected_end(row)
    return [
        f"JobState={row.state} Reason={row.reason} Dependency={queue_fields.dependency_of(row)}",
        f"Requeue={summary.requeue:d} Restarts={row.restarts} BatchFlag={asked.is_batch:d} "
        f"Reboot=0 ExitCode={code}:{signal}",
        f"RunTime={long_time(row.elapsed_s)} TimeLimit={long_time(summary.time_seconds)} "
        "TimeMin=N/A",
        f"SubmitTime={moment(summary.created_at)} EligibleTime={moment(row.eligible_at)}",
        f"StartTime={moment(start)} EndTime={moment(end)} Deadline=N/A",
    ]


def _resources(row: Row) -> list[str]:
    asked = row.job.submission
    memory = "MinMemoryCPU" if asked.memory_per_cpu_mib else "MinMemoryNode"
    return [
        f"Partition={row.partition}",
        f"ReqNodeList={asked.nodelist or NULL} ExcNodeList={asked.exclude or NULL}",
        f"NodeList={row.node_list or ('' if row.state == states.PENDING else NULL)}",
        *(f"BatchHost={node}" for node in row.nodes[:1]),
        f"NumNodes={row.node_count} NumCPUs={row.cpus} NumTasks={asked.tasks} "
        f"CPUs/Task={asked.cpus_per_task}",
        f"TRES={','.join(row.resources())}",
        f"MinCPUsNode={row.cpus_per_node} {memory}={size(queue_fields.least_memory_bytes(row))} "
        "MinTmpDiskNode=0",
        f"Features={asked.constraint or NULL}",
        f"OverSubscribe={queue_fields.sharing_of(row)} Contiguous=0 Licenses=(null)",
    ]


def _files(row: Row) -> list[str]:
    asked = row.job.submission
    lines = [f"Command={asked.command or NULL}", f"WorkDir={row.job.summary.workdir or NULL}"]
    if asked.comment:
        lines.append(f"Comment={asked.comment}")
    if asked.is_batch:
        lines += [
            f"StdErr={queue_fields.error_of(row)}",
            f"StdIn={row.path_of(asked.input) or '/dev/null'}",
            f"StdOut={queue_fields.output_of(row)}",
        ]
    return [*lines, f"TresPerNode=gres:{row.gres}"] if row.gres else lines
