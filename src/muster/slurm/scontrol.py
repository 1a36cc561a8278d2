"""`scontrol`: shows and changes jobs and nodes.

Jobs call it for host lists as they start, so what needs the server is imported only when it does.
"""

import os

from muster.client.admin import AdminClient
from muster.errors import BadInput
from muster.slurm import CLUSTER_NAME, hostlists
from muster.slurm.queries.options import ONE_CLUSTER, Options
from muster.slurm.queries.words import natural_order, printable, write_lines

_OPTIONS = Options(
    "all,a details,d hide oneliner,o quiet,Q",
    {
        "json yaml": "use `muster show JOB -o json`",
        "federation sibling": ONE_CLUSTER,
        "uid,u=": "the token says who you are; set MUSTER_TOKEN to act as another",
        "future,F verbose,v": "leave it out",
    },
)
_COMMANDS = ("show", "update", "hold", "uhold", "release", "requeue", "requeuehold", "ping")
_ENTITIES = ("jobs", "jobid", "nodes", "nodename", "partitions", "partitionname", "config")
_HOST_ENTITIES = ("hostnames", "hostlist", "hostlistsorted")
_INSTEAD = {
    "suspend": "scancel --full --signal=STOP",
    "resume": "scancel --full --signal=CONT",
    "top": "scontrol update JobId=ID Priority=N",
    "write": "muster show JOB",
    "create": "muster reserve",
    "delete": "muster forget",
    "reboot": "muster drain",
}


def run(client: AdminClient, arguments: list[str]) -> int:
    given, words = _OPTIONS.read(arguments)
    if "help" in given or words == ["help"]:
        return _OPTIONS.show_help(f"[OPTIONS] {'|'.join(_COMMANDS)} ...")
    if not words:
        raise BadInput(f"there is no prompt; give one of {', '.join(_COMMANDS)}")
    if words[0].lower() in _INSTEAD:
        raise BadInput(f"{words[0]} is not supported: use `{_INSTEAD[words[0].lower()]}`")
    command, rest = _meant_by(words[0], _COMMANDS, "keyword"), words[1:]
    if command == "show":
        return _show(client, rest, on_one_line="oneliner" in given)
    if command == "ping":
        return _ping(client)
    from muster.slurm.queries import changes, updates

    if command == "update":
        return updates.update(client, rest)
    change = {
        "hold": changes.hold,
        "uhold": changes.hold_for_owner,
        "release": changes.release,
        "requeue": changes.requeue,
        "requeuehold": changes.requeue_and_hold,
    }[command]
    ids = [word.lower().removeprefix("jobid=").removeprefix("job=") for word in rest]
    return changes.change_each(client, ids, change)


def _meant_by(word: str, choices: tuple[str, ...], what: str) -> str:
    """Three letters are enough."""
    for choice in choices:
        if len(word) >= 3 and choice.startswith(word.lower()):
            return choice
    raise BadInput(f"invalid {what}: {word}; Muster has {', '.join(choices)}")


def _show(client: AdminClient, words: list[str], *, on_one_line: bool) -> int:
    name, equals, value = (words[0] if words else "").partition("=")
    entity = _meant_by(name, _ENTITIES + _HOST_ENTITIES, "entity")
    values = [*[value] * bool(equals), *words[1:]]
    if len(values) > (entity != "config"):
        raise BadInput(f"too many arguments for show {name}")
    if entity in _HOST_ENTITIES:
        return _show_hosts(entity, values[0] if values else None)
    from muster.slurm.queries import show

    if entity == "config":
        return show.configuration()
    shows = {"j": show.jobs, "n": show.nodes, "p": show.partitions}
    return shows[entity[0]](client, "".join(values), on_one_line=on_one_line)


def _show_hosts(entity: str, hosts: str | None) -> int:
    if hosts is None and entity == "hostnames":
        hosts = os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST")
    if hosts is None:
        raise BadInput("host list is empty")
    if hosts.startswith("/") and entity != "hostnames":
        with open(hosts, errors="replace") as file:
            hosts = file.read()
    names = hostlists.expand(hosts)
    if entity == "hostlistsorted":
        names.sort(key=natural_order)
    write_lines(map(printable, names if entity == "hostnames" else [hostlists.compress(names)]))
    return 0


def _ping(client: AdminClient) -> int:
    from muster.model.api.access import WHOAMI

    client.call(WHOAMI)
    print(f"Slurmctld(primary) at {CLUSTER_NAME} is UP")
    return 0
