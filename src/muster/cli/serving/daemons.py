"""`server` and `agent`. Each imports its daemon when it runs, so `--help` loads neither."""

import functools
import os
import shlex
import shutil
import sys

import click

from muster.cli.common.flags import pairs, parsed
from muster.cli.common.options import Command, hardware_options, store_option, token_options
from muster.errors import BadInput, MusterError
from muster.home import Home, split_address, split_addresses
from muster.model.quantities import Cpu, Duration, Size
from muster.model.spec import Name
from muster.model.tokens import pin_in
from muster.model.wire.protocol import Host

_SCRATCH = "/var/tmp"


def daemon_options(command: Command) -> Command:
    @click.option(
        "--log-file",
        metavar="FILE",
        help="Log to this file instead of stderr. It is rotated at 10 MiB.",
    )
    @click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default="info",
        help="Log messages of this level and above. [default: info]",
    )
    @functools.wraps(command)
    def as_daemon(log_file: str | None, log_level: str, **arguments: object) -> None:
        if sys.platform != "linux":
            raise MusterError("needs_linux", "servers and agents need Linux")
        # Nothing here multiplies matrices, and each idle thread of numpy's would cost memory.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        from muster.daemon.running import set_up_logging

        set_up_logging(log_file, log_level)
        command(**arguments)

    return as_daemon


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="The address to listen on, such as 0.0.0.0:7420. [default: the last one used, or a "
    "free port on loopback]",
)
@click.option(
    "--advertise",
    metavar="HOST",
    help="The host name or address at which others reach this server. [default: the machine's "
    "first address]",
)
@store_option
@click.option(
    "--keep-finished",
    metavar="DURATION",
    default="30d",
    show_default=True,
    help="How long a finished job stays in the server's database.",
)
@click.option(
    "--tls-cert", metavar="FILE", help="Your own TLS certificate, to serve to curl and browsers."
)
@click.option("--tls-key", metavar="FILE", help="The private key for --tls-cert.")
@click.option(
    "--unreachable-after",
    metavar="DURATION",
    default="15s",
    show_default=True,
    help="How long a node may be silent before it is unreachable. This is also the lease of an "
    "exclusive service.",
)
@click.option(
    "--requeue-after",
    metavar="DURATION",
    default="60s",
    show_default=True,
    help="How long a node may be silent before jobs with `requeue` run elsewhere.",
)
@click.option(
    "--secrets-key",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, resolve_path=True),
    help="The key that encrypts users' secrets. [default: secrets.key in MUSTER_HOME, made "
    "when first needed]",
)
@click.option(
    "--no-brake",
    is_flag=True,
    help="Replace the services of silent nodes even when most nodes are silent.",
)
@daemon_options
def server(
    listen: str | None,
    advertise: str | None,
    store: str | None,
    keep_finished: str,
    tls_cert: str | None,
    tls_key: str | None,
    unreachable_after: str,
    requeue_after: str,
    secrets_key: str | None,
    no_brake: bool,
) -> None:
    """Run a server in the foreground.

    Clients and agents with the same MUSTER_HOME find it without an address. Beyond loopback it
    speaks only TLS, with a certificate that it makes itself. Its tokens let clients verify that
    certificate.

    Of several servers on one PostgreSQL database, one leads and the others stand by.
    """
    from muster.daemon.running import run_daemon
    from muster.server.main import ServerOptions, run_server

    if bool(tls_cert) != bool(tls_key):
        raise BadInput("--tls-cert and --tls-key go together")
    options = ServerOptions(
        listen=split_address(listen, lowest_port=0) if listen else None,
        advertise=parsed("--advertise", advertise, Host) if advertise else None,
        store_url=store,
        tls_files=(tls_cert, tls_key) if tls_cert and tls_key else None,
        unreachable_after_s=parsed("--unreachable-after", unreachable_after, Duration).seconds,
        requeue_after_s=parsed("--requeue-after", requeue_after, Duration).seconds,
        brake=not no_brake,
        keep_finished_s=parsed("--keep-finished", keep_finished, Duration).seconds,
        secrets_key_file=secrets_key or os.path.join(Home().path, "secrets.key"),
    )
    if options.keep_finished_s < 1:
        raise BadInput("--keep-finished: expected at least 1s")
    if options.unreachable_after_s < 1:
        raise BadInput("--unreachable-after: expected at least 1s")
    run_daemon(lambda: run_server(Home(), options))


@click.command()
@click.option(
    "--join",
    metavar="HOST:PORT[,...]",
    envvar="MUSTER_ADDRESS",
    help="The server to join, instead of the one in MUSTER_HOME. [env: MUSTER_ADDRESS]",
)
@token_options
@click.option("--name", metavar="NAME", help="The node's name. [default: the host name]")
@click.option(
    "--advertise",
    metavar="HOST",
    help="The host name or address at which this node's services are reached. [default: the "
    "address that it connects from]",
)
@click.option("--label", "labels", metavar="K=V", multiple=True, help="Label the node.")
@click.option(
    "--taint",
    "taints",
    metavar="K[=V][:EFFECT]",
    multiple=True,
    help="Taint the node, so that only jobs that tolerate the taint run on it.",
)
@click.option("--cpu", metavar="N", help="CPU threads to offer. [default: all]")
@click.option("--memory", metavar="SIZE", help="Memory to offer. [default: all]")
@click.option(
    "--cgroup",
    metavar="PATH",
    help="A delegated cgroup to run jobs under. [default: the agent's own]",
)
@click.option(
    "--disk",
    "disks",
    metavar="DIR[=SIZE]",
    multiple=True,
    help="Keep volumes in this directory, up to SIZE in all. [default: in MUSTER_HOME]",
)
@click.option(
    "--provider",
    "providers",
    metavar="CMD",
    multiple=True,
    help="Run this command as a plug-in that provides resources.",
)
@click.option("--oversubscribe", is_flag=True, help="Lend reserved but idle CPU to revocable jobs.")
@click.option(
    "--scratch",
    metavar="DIR",
    type=click.Path(file_okay=False, resolve_path=True),
    default=_SCRATCH,
    show_default=True,
    help="Where uploaded code is unpacked.",
)
@hardware_options
@click.option(
    "--job-log-cap",
    metavar="SIZE",
    default="64Mi",
    show_default=True,
    help="How much of one attempt's latest output is kept.",
)
@click.option(
    "--job-log-total",
    metavar="SIZE",
    default="10Gi",
    show_default=True,
    help="How much output is kept of all ended attempts together.",
)
@click.option(
    "--job-log-age",
    metavar="DURATION",
    default="30d",
    show_default=True,
    help="How long a log is kept after its attempt has ended.",
)
@click.option(
    "--job-processes",
    metavar="N",
    type=click.IntRange(1, 2**22),
    help="The most processes and threads of one attempt. [default: a quarter of the node's]",
)
@click.option(
    "--no-gpu-fence", is_flag=True, help="Let jobs open GPUs that were not granted to them."
)
@click.option(
    "--check",
    metavar="CMD",
    help="A shell command that checks the node's health. The node takes no new work while it "
    "fails.",
)
@click.option(
    "--check-interval",
    metavar="DURATION",
    default="1m",
    show_default=True,
    help="How often to run --check.",
)
@daemon_options
def agent(
    join: str | None,
    token: str | None,
    name: str | None,
    advertise: str | None,
    labels: tuple[str, ...],
    taints: tuple[str, ...],
    cpu: str | None,
    memory: str | None,
    cgroup: str | None,
    disks: tuple[str, ...],
    providers: tuple[str, ...],
    oversubscribe: bool,
    scratch: str,
    sysfs: str | None,
    devices: str | None,
    job_log_cap: str,
    job_log_total: str,
    job_log_age: str,
    job_processes: int | None,
    no_gpu_fence: bool,
    check: str | None,
    check_interval: str,
) -> None:
    """Run an agent in the foreground.

    --join and the token are needed only the first time: the node then has its own credential.

    Jobs go on running when the agent stops, and the next agent of the same name adopts them.
    """
    from muster.agent.connection import Joining
    from muster.agent.hardware.discovery import Discovery
    from muster.agent.logs.directory import LogLimits
    from muster.agent.main import AgentOptions, run_agent
    from muster.agent.node_name import default_name
    from muster.daemon.running import run_daemon
    from muster.documents.node import read_node_labels, read_taints

    home = Home()
    node = parsed("--name", default_name(home) if name is None else name, Name)
    limits = LogLimits(
        attempt_bytes=int(parsed("--job-log-cap", job_log_cap, Size)),
        total_bytes=int(parsed("--job-log-total", job_log_total, Size)),
        age_s=parsed("--job-log-age", job_log_age, Duration).seconds,
    )
    if limits.attempt_bytes < 64 * 1024:
        raise BadInput("--job-log-cap: expected at least 64Ki")
    if len(disks) + len(providers) > 16:
        raise BadInput("an agent can have at most 16 disks and plug-ins")
    # The default may be missing on a node that never runs an upload.
    if scratch != os.path.realpath(_SCRATCH) and not os.path.isdir(scratch):
        raise BadInput(f"--scratch: expected a directory that exists, got {scratch}")
    addresses = tuple(split_addresses(join)) if join else ()
    if token:
        pin_in(token)
    host = parsed("--advertise", advertise, Host) if advertise else None
    options = AgentOptions(
        name=node,
        directory=home.agent_directory(node),
        joining=Joining(home, addresses, token, host),
        labels=read_node_labels(pairs("--label", labels), ("--label",)),
        taints=read_taints(taints, ("--taint",)),
        cpu_milli=parsed("--cpu", cpu, Cpu) if cpu else None,
        memory_bytes=parsed("--memory", memory, Size) if memory else None,
        cgroup=cgroup,
        discovery=Discovery(sysfs, devices),
        disks=_read_disks(disks),
        plug_ins=tuple(map(_read_command, dict.fromkeys(providers))),
        oversubscribe=oversubscribe,
        scratch=scratch,
        log_limits=limits,
        job_processes=job_processes,
        fence_cards=not no_gpu_fence,
        check=check,
        check_interval_s=parsed("--check-interval", check_interval, Duration).seconds,
    )
    run_daemon(lambda: run_agent(options))


def _read_disks(texts: tuple[str, ...]) -> tuple[tuple[str, int | None], ...]:
    disks: list[tuple[str, int | None]] = []
    for text in texts:
        path, _, size = (
            (text, "", "") if os.path.isdir(text) or "=" not in text else text.rpartition("=")
        )
        root = os.path.abspath(os.path.expanduser(path))
        if not (path and root.isprintable() and len(root) < 500):
            raise BadInput(f"--disk: expected a directory, got {text[:80]!r}")
        for other, _ in disks:
            real = [os.path.realpath(directory) for directory in (root, other)]
            if os.path.commonpath(real) in real:
                raise BadInput(f"--disk: {root} and {other} overlap")
        disks.append((root, int(parsed("--disk", size, Size)) if size else None))
    return tuple(disks)


def _read_command(text: str) -> list[str]:
    """Splits a command as a shell would. A file's name is kept whole, spaces and all."""

    try:
        argv = [text] if os.path.isfile(text) else shlex.split(text)
    except ValueError as error:
        raise BadInput(f"--provider: {error}") from None
    if not argv:
        raise BadInput("--provider: expected a command, got nothing")
    if os.path.isfile(argv[0]) and not shutil.which(argv[0]):
        argv[0] = os.path.abspath(argv[0])
    return argv
