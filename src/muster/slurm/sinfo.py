"""`sinfo`: partitions and their nodes."""

import time

from muster.client.admin import AdminClient
from muster.errors import BadInput
from muster.slurm.flags import Given
from muster.slurm.hostlists import expand
from muster.slurm.queries.layouts import Layout
from muster.slurm.queries.node_fields import FIELDS, Amount, Group, Shared
from muster.slurm.queries.nodes import STATES, Node, default_partition, list_nodes
from muster.slurm.queries.options import (
    NO_RESERVATIONS,
    ONE_CLUSTER,
    Options,
    items_of,
    refuse_words,
)
from muster.slurm.queries.words import write_lines

_OPTIONS = Options(
    """all,a dead,d exact,e format,o= Format,O= hide list-reasons,R long,l noconvert Node,N
    nodes,n= noheader,h partition,p= responding,r sort,S= states,t= summarize,s""",
    {
        "json yaml": "use `muster nodes -o json`",
        "federation": ONE_CLUSTER,
        "reservation,T": NO_RESERVATIONS,
        "iterate,i=": "use `watch sinfo`",
        "verbose,v": "leave it out",
    },
    variables="SINFO_FORMAT=format SINFO_PARTITION=partition SINFO_SORT=sort",
)
# By flag: the layout, and that with `--long`.
_LAYOUTS = {
    "summarize": ("%#P %.5a %.10l %.16F %N",) * 2,
    "list-reasons": ("%20E %9u %19H %N", "%20E %12U %19H %6t %N"),
    "Node": (
        "%#N %.6D %.#P %6t",
        "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ),
    "": (
        "%#P %.5a %.10l %.6D %.6t %N",
        "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    ),
}
# By each word of `--states`, the states that it takes. No node is ever in the last few.
_TAKEN = {
    **{word: {state} for state, short in STATES.items() for word in (state, short)},
    **{word: {"allocated", "mixed"} for word in ("alloc", "allocated")},
    "drain": {"draining", "drained"},
    "no_respond": {"down"},
    "all": set(STATES),
    **dict.fromkeys(
        ("comp", "completing", "fail", "future", "maint", "resv", "reserved", "unk", "unknown"),
        frozenset[str](),
    ),
}


def run(client: AdminClient, arguments: list[str]) -> int:
    given, words = _OPTIONS.read(arguments)
    if "help" in given:
        return _OPTIONS.show_help("[OPTIONS]")
    refuse_words(words)
    mode = next((flag for flag in _LAYOUTS if flag in given), "")
    layout = FIELDS.layout(given, _LAYOUTS[mode]["long" in given])
    nodes = list_nodes(client)
    groups = _grouped(_chosen(nodes, given), default_partition(nodes), layout, given)
    FIELDS.sort(groups, given.get("sort", "N" if "Node" in given else "R,-t"))
    if "long" in given and "noheader" not in given:
        print(time.ctime())
    write_lines(layout.lines(groups, has_heading="noheader" not in given))
    return 0


def _chosen(nodes: list[Node], given: Given) -> list[Node]:
    if "partition" in given:
        nodes = [node for node in nodes if node.partition in items_of(given["partition"])]
    if "nodes" in given:
        names = set(expand(given["nodes"]))
        nodes = [node for node in nodes if node.name in names]
    for flag, is_responding in (("dead", False), ("responding", True)):
        nodes = [node for node in nodes if flag not in given or node.is_responding == is_responding]
    wanted: set[str] = set()
    for word in items_of(given.get("states", "down,drain" if "list-reasons" in given else "all")):
        if word.lower() not in _TAKEN:
            raise BadInput(f'Bad state string: "{word}"; use {",".join(STATES)} or drain')
        wanted.update(_TAKEN[word.lower()])
    return [node for node in nodes if node.state in wanted]


def _grouped(nodes: list[Node], default: str, layout: Layout[Group], given: Given) -> list[Group]:
    kinds = (Shared, Amount) if "exact" in given else (Shared,)
    telling = [column.field for column in layout.columns if isinstance(column.field, kinds)]
    groups: dict[object, Group] = {}
    for node in nodes:
        alone = Group([node], default)
        key = node.name if "Node" in given else tuple(field.value(alone) for field in telling)
        groups.setdefault(key, Group([], default)).nodes.append(node)
    return list(groups.values())
