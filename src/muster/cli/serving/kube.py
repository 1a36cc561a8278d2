"""`kube`."""

import os
import re
from importlib.util import find_spec
from typing import Any

import click

from muster.cli.common.options import numa_score_option
from muster.cli.serving.daemons import daemon_options
from muster.errors import BadInput, MusterError
from muster.home import Home, split_address


@click.command()
@click.option(
    "--kubeconfig",
    metavar="FILE",
    envvar="KUBECONFIG",
    help="The kubeconfig to use. [default: the pod's service account, or ~/.kube/config] [env: "
    "KUBECONFIG]",
)
@click.option(
    "--context",
    metavar="NAME",
    help="The kubeconfig's context to use. [default: its current context]",
)
@click.option(
    "--scheduler-name",
    metavar="NAME",
    default="muster",
    show_default=True,
    help="Schedule the pods that have this schedulerName.",
)
@click.option(
    "--topology-cache",
    type=click.Choice(["over-reserve", "discard-reserved", "passthrough"]),
    default="over-reserve",
    show_default=True,
    help="How to account for pods that a node's NUMA report does not show yet.",
)
@numa_score_option
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:0",
    help="The address for health checks and metrics. [default: a free port on loopback]",
)
@click.option(
    "--lease-namespace",
    metavar="NAME",
    default="kube-system",
    show_default=True,
    help="The namespace of the Lease for leader election.",
)
@click.option(
    "--no-leader-election",
    is_flag=True,
    help="Skip leader election. Safe only if no other scheduler has the same name.",
)
@daemon_options
def kube(
    kubeconfig: str | None,
    context: str | None,
    scheduler_name: str,
    topology_cache: str,
    numa_score: Any,
    listen: str,
    lease_namespace: str,
    no_leader_election: bool,
) -> None:
    """Run as a Kubernetes scheduler, in the foreground.

    With the same MUSTER_HOME, `muster why NAMESPACE/POD` and `muster history NODE` explain its
    decisions.
    """
    if not all(map(find_spec, ("kubernetes_asyncio", "prometheus_client", "xxhash"))):
        raise MusterError("needs_extra", "this needs `pip install 'muster-cluster[kube]'`")
    for flag, name in (
        ("--scheduler-name", scheduler_name),
        ("--lease-namespace", lease_namespace),
    ):
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", name):
            raise BadInput(f"{flag}: expected up to 63 small letters, digits, '.' and '-'")
    if kubeconfig and not any(os.path.exists(os.path.expanduser(p)) for p in kubeconfig.split(":")):
        raise BadInput(f"{kubeconfig}: No such file or directory")
    address = split_address(listen, lowest_port=0)

    from muster.daemon.running import run_daemon
    from muster.kube.core.view import Settings
    from muster.kube.live.main import KubeOptions, run_kube

    settings = Settings(scheduler_name, topology_cache, numa_score)
    options = KubeOptions(
        kubeconfig, context, settings, address, None if no_leader_election else lease_namespace
    )
    run_daemon(lambda: run_kube(Home(), options))
