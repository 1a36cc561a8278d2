"""A job as the user describes it. The fields are the keys of a job file.

A `description` on a type is what an error message says was expected. The docstring after a field is
its meaning in the manual and in the job file's schema; a last sentence that starts with "Default:"
stands in for a default that the code works out later.
"""

import re
from typing import Annotated, Literal, cast

from msgspec import Meta, Struct

from muster.model.indexes import parse_indexes
from muster.model.quantities import Cards, Cpu, Duration, Moment, Size
from muster.model.secrets import SecretUse

MAX_COUNT = 1_000_000
MAX_CARDS = 64
MAX_OWN_VOLUMES = 256  # The count of a job with a volume for each index.
MAX_GANG = 1024
MASTER_PORT = "master"  # The name of the port that a gang meets at.
INDEX_MARK = "%i"
LOG_FILE_FIELDS = ("job", "number", "index", "node")
RECONNECT_S = 60.0  # Unless a job with `stdin` or `tty` says otherwise.
SCHEDULE_KEYS = ("schedule", "timezone", "overlap", "catch_up")
MAX_PRIORITY = 10**9
MAX_SPEC_BYTES = 512 * 1024
# Linux refuses to pass a program a longer argument or variable (MAX_ARG_STRLEN).
MAX_ARGUMENT_BYTES = 128 * 1024 - 1

Name = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$",
        description="a name of up to 63 letters, digits, '.', '_' and '-' that starts with a "
        "letter or digit",
    ),
]
Awaited = Annotated[
    str,
    Meta(
        pattern=r"^([A-Za-z0-9_][A-Za-z0-9._@-]{0,63}/)?[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
        r"(:any|:failed|:started)?$",
        description="a job's name, number or id, perhaps followed by :any, :failed or :started",
    ),
]
Condition = Literal["succeeded", "failed", "any", "started"]
PortName = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,31}$",
        description="a port name such as http: letters, digits, '_' and '-', a letter first",
    ),
]
VariableName = Annotated[
    str, Meta(pattern=r"^[^=\s]+$", description="a variable name, with no '=' or space")
]
LabelKey = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._/-]{0,316}$",
        description="a label key of letters, digits, '.', '_', '-' and '/'",
    ),
]
Labels = dict[LabelKey, Annotated[str, Meta(max_length=253)]]
Annotations = Annotated[dict[LabelKey, Annotated[str, Meta(max_length=4096)]], Meta(max_length=64)]
ResourceName = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z][A-Za-z0-9._/-]{0,99}\Z",
        description="a resource's name of letters, digits, '.', '_', '-' and '/'",
    ),
]
Custom = Annotated[dict[ResourceName, Annotated[int, Meta(ge=1, le=2**48)]], Meta(max_length=16)]
VolumeName = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,59}([A-Za-z0-9._-]{0,3}|%i)$",
        description="a volume's name, which may end in %i for each instance's index",
    ),
]
Image = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._/:@-]{0,499}\Z",
        description="an image's name, as podman takes it",
    ),
]
Command = str | tuple[str, ...]
Rule = Annotated[str, Meta(max_length=4096)]
Several = Rule | Annotated[tuple[Rule, ...], Meta(max_length=32)]
PortNumber = Annotated[int, Meta(ge=1, le=65535)]
Ports = (
    Annotated[tuple[PortName, ...], Meta(max_length=32)]
    | Annotated[dict[PortName, PortNumber | None], Meta(max_length=32)]
)
SecretVariable = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$",
        description="a variable's name of letters, digits and '_'",
    ),
]
SecretSource = Annotated[
    str,
    Meta(
        pattern=r"^(file:)?[A-Za-z0-9][A-Za-z0-9._-]{0,62}$",
        description="a secret's name, or file:NAME",
    ),
]
Secrets = (
    Annotated[tuple[SecretSource, ...], Meta(max_length=32)]
    | Annotated[dict[SecretVariable, SecretSource], Meta(max_length=32)]
)
IndexList = Annotated[str, Meta(max_length=32_768)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Numa = Literal["prefer", "single", "any"]
Kind = Literal["task", "service"]


class Section(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A mapping in a job file."""


class Resources(Section, frozen=True):
    cpu: Cpu | None = None
    """CPU threads to reserve for each instance, such as `0.5` or `500m`. This is a reserved
    share, not a cap. Default: 1 for a task, 0.1 for a service."""
    cores: Annotated[int, Meta(ge=1, le=4096)] | None = None
    """Whole physical cores, with their sibling threads, on which no other job runs. Give this or
    `cpu`."""
    memory: Size | None = None
    """Memory to reserve for each instance. It is also a hard limit. Default: no limit."""
    gpu: Cards | None = None
    """Whole GPUs for each instance, up to 64, or a fraction of one GPU such as `0.25`. A fraction
    is only bookkeeping: nothing stops the job from using more of that GPU."""
    gpu_model: Several = ()
    """The GPU models to accept. Whole words match, in any case: `A100` matches
    `NVIDIA A100-SXM4-80GB`, and `A10` does not. It needs `gpu`."""
    numa: Numa = "prefer"
    """With `prefer`, a job with `cores` gets as few NUMA nodes as possible, and its memory is bound
    to them. With `single`, the job waits until its CPUs, memory and GPUs fit in one NUMA node.
    `any` is like `prefer`, but does not bind memory."""
    custom: Custom = {}
    """Amounts of resources that plug-ins provide, by name, as in `{matlab: 1}`."""


class Health(Section, frozen=True):
    """Exactly one of `http`, `tcp` and `command` is given."""

    http: (
        Annotated[str, Meta(pattern=r"^/\S*$", description="a path such as / or /health")] | None
    ) = None
    """A path to GET, such as `/health`. A status from 200 to 399 passes."""
    port: PortName | None = None
    """The name of the port that `http` is checked on. Default: the job's only port."""
    tcp: PortName | None = None
    """The name of a port. The check passes if it can connect to that port."""
    command: Command | None = None
    """A command to run with the job's environment, directory and limits. Exit code 0 passes."""
    interval: Duration = Duration(5_000)
    """The time between checks. Until the first pass, checks come at least once a second."""
    timeout: Duration = Duration(5_000)
    """A check that takes longer than this fails."""
    failures: Annotated[int, Meta(ge=1, le=1000)] = 3
    """A healthy instance is restarted after this many failed checks in a row."""
    start_within: Duration = Duration(600_000)
    """An instance that has never passed a check is restarted after this long."""


class Update(Section, frozen=True):
    """How a service's instances are replaced."""

    parallel: Annotated[int, Meta(ge=1, le=MAX_COUNT)] = 1
    """How many instances are replaced at a time."""
    within: Duration | None = None
    """How long a new attempt has to become healthy. If this is not given, it is three times what
    the last version took, kept between 30 seconds and 10 minutes, or `health.start_within` if the
    job changes that key. Default: from the last version."""
    rollback: bool = True
    """Go back to the last version that served if the new version is bad. With `false`, a bad
    version replaces no more instances and keeps trying, with the reason `update_failed`."""
    linger: Duration = Duration(2_000)
    """How long an instance with ports goes on running between leaving `muster endpoints` and
    getting SIGTERM. This also applies in a drain and when scaling down."""


class Warn(Section, frozen=True):
    """A signal that tells a task's command that its time limit is near."""

    signal: Annotated[
        str,
        Meta(
            pattern=r"^(SIG)?(USR1|USR2|HUP|INT|QUIT|TERM|ALRM|XCPU|URG)$",
            description="a signal, such as USR1",
        ),
    ] = "USR1"
    """The signal to send: `USR1`, `USR2`, `HUP`, `INT`, `QUIT`, `TERM`, `ALRM`, `XCPU` or `URG`. It
    goes to the command's own process, not to its children."""
    before: Duration = Duration(60_000)
    """How long before the time limit to send the signal. It must be less than `time`."""


class Preferences(Section, frozen=True):
    """The placement rules that can be either required or preferred, as text."""

    nodes: Several = ()
    """A selector of node labels, such as `zone=a`. The job runs on nodes that match it, or any one
    selector of a list. The label `node` is the node's name."""
    spread: Several = ()
    """A node label, or `node`, to spread instances evenly over. With `zone`, the numbers of
    instances in any two zones differ by at most 1, and with `zone within 2` by at most 2."""
    apart_from: Several = ()
    """Anti-affinity: keep off the nodes that run these jobs. Give a job's name, `self`, or a
    selector of job labels. `db by zone` keeps out of the zones that run `db`."""
    near: Several = ()
    """Affinity: run on a node that runs these jobs. It is written like `apart_from`, so
    `self by rack` keeps a job's instances in one rack."""


class Placement(Preferences, frozen=True):
    tolerate: Several = ()
    """Also allow nodes with these taints: `KEY` or `KEY=VALUE`, either with an optional `:EFFECT`,
    or `"*"` for all taints."""
    prefer: Several | Preferences = ()
    """Rules that rank nodes and never rule one out. Give a selector of node labels, or a mapping
    with any of the keys `nodes`, `spread`, `apart_from` and `near`."""
    strategy: Literal["pack", "spread"] | None = None
    """Whether to fill nodes or to spread instances over them. Default: `spread` for a service
    without GPUs, otherwise `pack`."""

    @property
    def preferences(self) -> Preferences:
        prefer = self.prefer
        return prefer if isinstance(prefer, Preferences) else Preferences(nodes=prefer)


class JobSpec(Section, frozen=True):
    name: Name
    """The job's name: up to 63 letters, digits, `.`, `_` and `-`, starting with a letter or
    digit."""
    command: Command = ()
    """What to run. A string runs in `/bin/sh`, and a list runs as given. Muster itself expands
    nothing. With `script`, this is an optional list of the script's arguments. Default: required
    without `script`."""
    kind: Kind = "task"
    """A task runs each of its instances to an end. A service keeps `count` instances alive."""
    count: Count = 1
    """The number of instances. Only a service may have 0."""
    env: dict[VariableName, str] = {}
    """Environment variables. Values stay as they are typed: `no`, `1.10` and `010` are text."""
    labels: Labels = {}
    """Keys and values of your own. Placement rules and the `--label` filter select jobs by them."""
    workdir: str | None = None
    """The directory that the job runs in, fixed at submission. For `muster run`, or a job file on
    standard input, the default is your shell's `$PWD`, with its links unresolved. Default: the job
    file's directory."""
    image: Image | None = None
    """A container image to run the command in, through podman."""
    resources: Resources = Resources()
    """What each instance needs: CPU, memory, GPUs and plug-ins' resources."""
    ports: Ports = ()
    """Names of ports, as in `[http]`. Each name gets a free port from 20000 to 31999, new for each
    attempt. In a mapping such as `{http: 8080, admin: }`, a number fixes that port."""
    volumes: Annotated[tuple[VolumeName, ...], Meta(max_length=16)] = ()
    """The volumes that the job uses. It runs on their node. `data-%i` gives each instance its own
    volume: `data-0`, `data-1` and so on."""
    placement: Placement = Placement()
    """Which nodes the job may run on, and beside which other jobs."""
    health: Health | None = None
    """Services only. The health check, with exactly one of `http`, `tcp` and `command`."""
    update: Update = Update()
    """Services only. How a rolling update replaces instances."""
    exclusive: bool = False
    """Services only. An instance never runs twice at once, even when its node is cut off. The cost
    is that the instance is down until its replacement starts."""
    revocable: bool = False
    """Reserve no CPU, and run on CPU that is spare. An instance is stopped and queued again when
    that CPU is needed. It cannot be combined with `cores`."""
    preemptible: bool = False
    """Let a job of higher priority stop this one. It is queued again without using up a retry."""
    gang: bool = False
    """Tasks only. All instances, up to 1,024, start together or not at all. If one fails, the
    others are stopped, and a retry runs them all again."""
    after: Awaited | Annotated[tuple[Awaited, ...], Meta(max_length=5000)] = ()
    """Tasks that must succeed before this job starts. `JOB:any` waits for a task to end in any way,
    `JOB:failed` for it to fail or be stopped, and `JOB:started` for it to start."""
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0
    """Jobs with a higher priority start first."""
    time: Duration | None = None
    """Tasks only. The time limit of one attempt. Default: no limit."""
    grace: Duration = Duration(30_000)
    """How long a stop waits between SIGTERM and SIGKILL."""
    retries: Annotated[int, Meta(ge=0, le=1000)] = 0
    """Tasks only. How many more attempts an instance gets if it fails or is lost."""
    parallel: Annotated[int, Meta(ge=1, le=MAX_COUNT)] | None = None
    """Tasks only. The most instances that are under way at once. Default: all."""
    script: str | None = None
    """A script to run: a file's name, or the script's own text if it has several lines. A file is
    copied at submission. The script runs by its `#!` line, or else in `/bin/sh`."""
    indexes: IndexList | None = None
    """Tasks only. The indexes to run, in place of `count`, as in `1-96:2,100`, where `:2` is a
    step."""
    each: tuple[str, ...] = ()
    """Tasks only. Items to run one instance for, in place of `count`: a list, or the name of a file
    with one item on each line. Instance N gets item N, from 0, in `MUSTER_ITEM`."""
    log_file: Annotated[str, Meta(max_length=4096)] | None = None
    """A file that stdout and stderr are also appended to, with no size limit. The path is relative
    to `workdir`, and may contain `{job}`, `{number}`, `{index}` and `{node}`."""
    stdin: bool = False
    """Tasks only. The job takes its submitter's standard input. `muster run --stdin` sets this."""
    tty: bool = False
    """Tasks only. The job runs on a terminal. `muster run --tty` and `muster shell` set this."""
    reconnect_within: Duration | None = None
    """A job with `stdin` or `tty` is stopped once its submitter has been disconnected for this
    long. Default: `1m`."""
    requeue: bool = False
    """Tasks only. The task can resume from a checkpoint, so Muster runs it again if its node fails
    or is drained, without using up a retry."""
    continuations: Annotated[int, Meta(ge=0, le=1000)] = 0
    """Tasks only. How many times an attempt that reaches its time limit is followed by another,
    without using up a retry."""
    warn: Warn | None = None
    """Tasks only. A signal that tells the command that its time limit is near."""
    see_all_gpus: bool = False
    """Let the job open every GPU of its node without holding any, as a metrics exporter must. Only
    an admin's job can have this."""
    credential: bool = False
    """Give each attempt a token, so that `muster` commands inside the job reach the server as the
    job's owner."""
    not_before: Moment | None = None
    """Tasks only. The earliest time at which the task may start. `muster run --not-before` also
    takes a local time, or a delay such as `+2h`."""
    annotations: Annotations = {}
    """Keys with text of your own. Anyone can read them, and Muster does not act on them."""
    wrapper: Annotated[tuple[str, ...], Meta(max_length=1024)] = ()
    """A command such as `[nice, -n, "5"]`, which is run with the job's command or script as its
    further arguments."""
    head_only: bool = False
    """In a gang, only index 0 runs the command, and the job ends when it does. The other instances
    hold resources for what it starts with `muster launch`."""
    numbered: bool = False
    """Tasks only. The job takes a run of job numbers, and each instance gets its own in
    `MUSTER_INSTANCE_NUMBER`. No other job or instance has that number."""
    secrets: Secrets = ()
    """Secrets to give the job. `[hf-token]` sets `HF_TOKEN`, `{API_KEY: hf-token}` names the
    variable, and `{KEY: "file:deploy-key"}` sets `KEY` to the path of a file with the value."""
    every_node: bool = False
    """Services only. Run one instance on each node that `placement` allows, in place of `count`."""
    schedule: Annotated[str, Meta(max_length=400)] | None = None
    """Tasks only. Run the task at set times. Give cron's five fields, as in `"0 3 * * *"`, or
    `"@hourly"`, `"@daily"`, `"@weekly"`, `"@monthly"` or `"@yearly"`."""
    timezone: Annotated[str, Meta(max_length=64)] | None = None
    """The time zone of `schedule`, as a name from the tz database. Default: `UTC`."""
    overlap: Literal["skip", "allow"] | None = None
    """What happens if a scheduled time comes while an earlier run still waits or runs. `skip` skips
    that time, and `allow` lets up to 100 runs go on at once. Default: `skip`."""
    catch_up: Duration | None = None
    """If the server was away at scheduled times, it makes one late run for all of them, provided
    that the last is no older than this. Default: `1h`."""

    @property
    def cpu_milli(self) -> int:
        """The CPU to reserve. With `cores` it is a lower bound: siblings depend on the node."""
        if self.resources.cores:
            return self.resources.cores * 1000
        return int(self.resources.cpu or (1000 if self.kind == "task" else 100))

    @property
    def kind_in_words(self) -> str:
        """What users call it. In a file a schedule is a task, but unlike one it never succeeds."""
        return "schedule" if self.schedule else self.kind

    @property
    def dependencies(self) -> dict[str, Condition]:
        """The jobs in `after`, each with how it must end."""
        entries = (self.after,) if isinstance(self.after, str) else self.after
        parts = (entry.partition(":") for entry in entries)
        return {job: cast(Condition, condition or "succeeded") for job, _, condition in parts}

    @property
    def port_numbers(self) -> dict[str, int | None]:
        """Each port's fixed number, or None for one that is drawn. A gang has one port more."""
        ports = self.ports if isinstance(self.ports, dict) else dict.fromkeys(self.ports)
        return {MASTER_PORT: None} | ports if self.gang else ports

    @property
    def secret_uses(self) -> dict[str, SecretUse]:
        """By the variable that holds the value, or the path of a file with it."""
        if isinstance(self.secrets, dict):
            return {name: SecretUse.of(source) for name, source in self.secrets.items()}
        return {use.default_variable: use for use in map(SecretUse.of, self.secrets)}

    @property
    def has_own_volumes(self) -> bool:
        """Whether each index has a volume of its own (`%i`), and so is placed by itself."""
        return bool(self.volumes) and any(name.endswith(INDEX_MARK) for name in self.volumes)

    @property
    def own_instances(self) -> int:
        """How many instances the server must keep one by one, even while they only wait."""
        return self.count * self.has_own_volumes

    def volume_names(self, position: int) -> dict[str, str]:
        """One index's volumes, by the variable with the path. `data-%i` is `VOLUME_DATA` to all."""
        index = parse_indexes(self.indexes)[position] if self.indexes else position
        return {
            variable_for("VOLUME", name.removesuffix(INDEX_MARK).rstrip("._-")): name.replace(
                INDEX_MARK, str(index)
            )
            for name in self.volumes
        }


def argv_of(command: Command) -> tuple[str, ...]:
    return ("/bin/sh", "-c", command) if isinstance(command, str) else command


def variable_for(prefix: str, name: str) -> str:
    return f"{prefix}_{re.sub('[^A-Z0-9]', '_', name.upper())}"
