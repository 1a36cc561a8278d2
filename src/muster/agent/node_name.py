"""The name of a node that is given none: its host's, or what that was before it was renamed.

Under a new name the agent would be a second node, and grant again what the first one's work holds.
"""

from pathlib import Path

import structlog

from muster.agent.hardware import host
from muster.agent.run.keeper_index import KeeperIndex
from muster.daemon.state_lock import is_on_network
from muster.home import Home, holder_of, host_node_name, node_name_for, read_text, write_text

log = structlog.get_logger()
_KEPT = "name-kept"  # A file in the state of a node that has kept its name once, and always will.


def default_name(home: Home) -> str:
    name = host_node_name()
    own = Path(home.agent_directory(name))
    for other in sorted(own.parent.glob("*/")):
        if other != own and _is_named_by_host(other) and _is_in_use_here(other, home):
            if own.exists() and _is_in_use_here(own, home):
                break
            write_text(str(other / _KEPT), "")
            log.warning("the host was renamed; the node keeps its name", node=other.name, host=name)
            return other.name
    return name


def _is_named_by_host(state: Path) -> bool:
    last_host = read_text(str(state / "host")) or ""
    return (state / _KEPT).exists() or node_name_for(last_host) == state.name


def _is_in_use_here(state: Path, home: Home) -> bool:
    """Whether it has an agent, work or volumes on this machine. A home may be shared, or copied."""
    if is_on_network(state):
        accepted = KeeperIndex(str(state)).all_but(())
        return any(one.boot_id == host.boot_id() for one in accepted)
    signs = (state.glob("keepers/*"), state.glob("attempts/*/*/status"))
    volumes = Path(home.path, "volumes", state.name).glob("[!.]*/")
    is_settled = (state / _KEPT).exists() or bool(holder_of(str(state)))
    return is_settled or any(next(found, None) for found in (*signs, volumes))
