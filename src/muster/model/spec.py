"""A job as the user describes it. The fields are the keys of a job file.

A `description` on a type is what an error message says was expected.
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
    cores: Annotated[int, Meta(ge=1, le=4096)] | None = None
    memory: Size | None = None
    gpu: Cards | None = None
    gpu_model: Several = ()
    numa: Numa = "prefer"
    custom: Custom = {}


class Health(Section, frozen=True):
    """Exactly one of `http`, `tcp` and `command` is given."""

    http: (
        Annotated[str, Meta(pattern=r"^/\S*$", description="a path such as / or /health")] | None
    ) = None
    port: PortName | None = None
    tcp: PortName | None = None
    command: Command | None = None
    interval: Duration = Duration(5_000)
    timeout: Duration = Duration(5_000)
    failures: Annotated[int, Meta(ge=1, le=1000)] = 3
    start_within: Duration = Duration(600_000)


class Update(Section, frozen=True):
    """How a service's instances are replaced."""

    parallel: Annotated[int, Meta(ge=1, le=MAX_COUNT)] = 1
    within: Duration | None = None  # By default, from how long the last version took.
    rollback: bool = True
    linger: Duration = Duration(2_000)


class Warn(Section, frozen=True):
    """A signal that tells a task's command that its time limit is near."""

    signal: Annotated[
        str,
        Meta(
            pattern=r"^(SIG)?(USR1|USR2|HUP|INT|QUIT|TERM|ALRM|XCPU|URG)$",
            description="a signal, such as USR1",
        ),
    ] = "USR1"
    before: Duration = Duration(60_000)


class Preferences(Section, frozen=True):
    """The placement rules that can be either required or preferred, as text."""

    nodes: Several = ()
    spread: Several = ()
    apart_from: Several = ()
    near: Several = ()


class Placement(Preferences, frozen=True):
    tolerate: Several = ()
    prefer: Several | Preferences = ()
    strategy: Literal["pack", "spread"] | None = None

    @property
    def preferences(self) -> Preferences:
        prefer = self.prefer
        return prefer if isinstance(prefer, Preferences) else Preferences(nodes=prefer)


class JobSpec(Section, frozen=True):
    name: Name
    command: Command = ()  # With a script, its arguments.
    kind: Kind = "task"
    count: Count = 1
    env: dict[VariableName, str] = {}
    labels: Labels = {}
    workdir: str | None = None
    image: Image | None = None
    resources: Resources = Resources()
    ports: Ports = ()
    volumes: Annotated[tuple[VolumeName, ...], Meta(max_length=16)] = ()
    placement: Placement = Placement()
    health: Health | None = None
    update: Update = Update()
    exclusive: bool = False
    revocable: bool = False
    preemptible: bool = False
    gang: bool = False
    after: Awaited | Annotated[tuple[Awaited, ...], Meta(max_length=5000)] = ()
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0
    time: Duration | None = None
    grace: Duration = Duration(30_000)
    retries: Annotated[int, Meta(ge=0, le=1000)] = 0
    parallel: Annotated[int, Meta(ge=1, le=MAX_COUNT)] | None = None
    script: str | None = None  # Its text.
    indexes: IndexList | None = None
    each: tuple[str, ...] = ()
    log_file: Annotated[str, Meta(max_length=4096)] | None = None
    stdin: bool = False
    tty: bool = False
    reconnect_within: Duration | None = None
    requeue: bool = False
    continuations: Annotated[int, Meta(ge=0, le=1000)] = 0
    warn: Warn | None = None
    see_all_gpus: bool = False
    credential: bool = False
    not_before: Moment | None = None
    annotations: Annotations = {}
    wrapper: Annotated[tuple[str, ...], Meta(max_length=1024)] = ()
    head_only: bool = False
    numbered: bool = False
    secrets: Secrets = ()
    every_node: bool = False
    schedule: Annotated[str, Meta(max_length=400)] | None = None
    timezone: Annotated[str, Meta(max_length=64)] | None = None
    overlap: Literal["skip", "allow"] | None = None
    catch_up: Duration | None = None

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
