"""`proxy`."""

import click

from muster.cli.common.flags import parsed
from muster.cli.common.options import client_options, complete_job
from muster.cli.serving.daemons import daemon_options
from muster.client.admin import AdminClient
from muster.client.calls import Calls
from muster.home import split_address
from muster.model.quantities import Duration


@click.command()
@click.argument(
    "jobs", metavar="JOB[:PORT_NAME]...", nargs=-1, required=True, shell_complete=complete_job
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    required=True,
    help="The address to listen on, such as 0.0.0.0:8080.",
)
@click.option("--tcp", is_flag=True, help="Balance TCP connections instead of HTTP requests.")
@click.option(
    "--hold",
    metavar="DURATION",
    default="10s",
    show_default=True,
    help="How long a request waits while no instance is up.",
)
@daemon_options
@client_options
def proxy(client: AdminClient, jobs: tuple[str, ...], listen: str, tcp: bool, hold: str) -> None:
    """Give a service one address, in the foreground.

    Each request goes to the healthy instance with the fewest requests under way, among all the
    JOBs. A viewer's token is enough. On SIGTERM or Ctrl-C the proxy finishes its requests first; a
    second signal ends it at once.
    """
    from muster.daemon.running import run_daemon
    from muster.daemon.sockets import bind
    from muster.proxy.main import run_proxy

    hold_s, find_servers = parsed("--hold", hold, Duration).seconds, client.calls.servers.find
    listener = bind(*split_address(listen, lowest_port=0))
    run_daemon(
        lambda: run_proxy(lambda: Calls(find_servers), jobs, listener, hold_s=hold_s, is_tcp=tcp)
    )
