"""A job's resources and `placement` keys as a request to the scheduler."""

import re

from msgspec.structs import replace

from muster.model.hardware import WHOLE_CARD
from muster.model.node import CORES, CPU, GPU, MEMORY, PORTS, REVOCABLE
from muster.model.request import (
    Affinity,
    AffinityTerm,
    HostPort,
    PeerSelector,
    Request,
    Shape,
    Spread,
)
from muster.model.selectors import (
    JOB_NAME,
    JOB_VERSION,
    KEY_PATTERN,
    NODE_NAME,
    Requirement,
    Selector,
    parse_selector,
    parse_toleration,
    selector_of,
)
from muster.model.spec import JobSpec, Preferences, Several
from muster.model.wire import features

NAMESPACE = "default"  # Jobs are all in this one.
PREFERENCE_WEIGHT = 50


def request_of(spec: JobSpec, version: int = 1) -> Request:
    placement, name = spec.placement, spec.name
    prefer = spec.placement.preferences
    ports = spec.port_numbers.values()
    asked, gpu_milli = spec.resources, int(spec.resources.gpu or 0)
    amounts = {
        CORES: asked.cores or 0,
        GPU: gpu_milli,
        REVOCABLE if spec.revocable else CPU: spec.cpu_milli,
        **asked.custom,
        MEMORY: int(spec.resources.memory or 0),
        PORTS: sum(number is None for number in ports),
    }
    spreads_by_default = spec.kind == "service" and not (gpu_milli or spec.every_node)
    strategy = placement.strategy or ("spread" if spreads_by_default else "pack")
    apart = tuple(parse_affinity(text, name) for text in each(placement.apart_from))
    # Kubernetes lets a node with no such label take any number, which would hide a misspelt one.
    needed = [Requirement(term.key, "Exists") for term in apart if term.key != NODE_NAME]
    nodes = [parse_nodes(text) for text in each(placement.nodes)] or [()]
    shape = Shape(
        amounts=tuple(sorted(item for item in amounts.items() if item[1])),
        strategy=strategy,
        cores=asked.cores or 0,
        gpus=-(-gpu_milli // WHOLE_CARD),
        gpu_milli=min(gpu_milli, WHOLE_CARD),
        gpu_models=tuple(sorted(set(each(asked.gpu_model)))),
        numa=asked.numa,
        custom=tuple(sorted(asked.custom)),
        nodes=tuple(sorted({selector_of(*selector, *needed) for selector in nodes})),
        preferred_nodes=tuple(
            sorted((PREFERENCE_WEIGHT, parse_nodes(t)) for t in each(prefer.nodes))
        ),
        tolerations=tuple(sorted(set(map(parse_toleration, each(placement.tolerate))))),
        container=spec.image is not None,
        features=features.needed_by(spec),
        host_ports=tuple(sorted(HostPort(number) for number in ports if number)),
    )
    spreads = [parse_spread(text, name) for text in each(placement.spread)]
    over = [*each(prefer.spread), *(["node"] if strategy == "spread" else [])]
    spreads += [parse_spread(text, name, required=False) for text in dict.fromkeys(over)]

    def within_version(term: AffinityTerm) -> AffinityTerm:
        """Narrows a term about the job itself to this version, since older instances will go."""
        if term.peers.selector != _named(name):
            return term
        return AffinityTerm(
            _peers((*_named(name), Requirement(JOB_VERSION, "In", (str(version),)))), term.key
        )

    affinity = Affinity(
        namespace=NAMESPACE,
        labels=tuple(sorted((spec.labels | {JOB_NAME: name, JOB_VERSION: str(version)}).items())),
        near=tuple(within_version(parse_affinity(text, name)) for text in each(placement.near)),
        apart=apart,
        preferred=_preferred_affinity(prefer, name),
        spreads=tuple(replace(spread, term=within_version(spread.term)) for spread in spreads),
    )
    return Request(shape, affinity)


def each(texts: Several) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else texts


def parse_nodes(text: str) -> Selector:
    """Parses a selector in which `node` is the node's name. These parsers raise ValueError."""
    parsed = parse_selector(text)
    return selector_of(*(Requirement(_node_key(r.key), r.operator, r.values) for r in parsed))


def parse_spread(text: str, job: str, *, required: bool = True) -> Spread:
    match = re.fullmatch(rf"({KEY_PATTERN})(?:\s+within\s+([1-9][0-9]{{0,5}}))?", text.strip())
    if not match:
        raise ValueError("a node label to spread over, such as 'zone' or 'zone within 2'")
    term = AffinityTerm(_peers(_named(job)), _node_key(match[1]))
    return Spread(term, required, int(match[2] or 1), only_tolerated_nodes=True)


def parse_affinity(text: str, job: str) -> AffinityTerm:
    match = re.fullmatch(rf"(.*?)(?:\s+by\s+({KEY_PATTERN}))?", text.strip(), re.DOTALL)
    assert match
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", match[1]):
        selector = _named(job if match[1] == "self" else match[1])
    else:
        try:
            selector = parse_selector(match[1])
        except ValueError:
            raise ValueError(
                "a job's name, 'self' or a selector of job labels, as in 'db' or 'tier=db by zone'"
            ) from None
        if any(requirement.operator == "Exists" for requirement in selector):
            raise ValueError("one job's name, or KEY=VALUE; several jobs go in a list")
        if any(r.key == "job" and r.operator in ("Gt", "Lt") for r in selector):
            raise ValueError("job=NAME or job!=NAME, since a name is not a number")
        selector = selector_of(
            *(replace(r, key=JOB_NAME) if r.key == "job" else r for r in selector)
        )
    return AffinityTerm(_peers(selector), _node_key(match[2] or "node"))


def _preferred_affinity(prefer: Preferences, job: str) -> tuple[tuple[int, AffinityTerm], ...]:
    return (
        *((PREFERENCE_WEIGHT, parse_affinity(text, job)) for text in each(prefer.near)),
        *((-PREFERENCE_WEIGHT, parse_affinity(text, job)) for text in each(prefer.apart_from)),
    )


def _named(job: str) -> Selector:
    return (Requirement(JOB_NAME, "In", (job,)),)


def _peers(selector: Selector) -> PeerSelector:
    return PeerSelector(selector, (NAMESPACE,))


def _node_key(key: str) -> str:
    return NODE_NAME if key == "node" else key
