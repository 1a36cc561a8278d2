"""What all kinds of object are made of."""

from typing import Any

from msgspec import Raw, Struct, defstruct, field

from muster.kube.quantity import Quantity
from muster.model.selectors import Operator

Labels = dict[str, str]
Quantities = dict[str, Quantity]


class Open(Struct, rename="camel", frozen=True, gc=False):
    pass


class Closed(Open, frozen=True, forbid_unknown_fields=True):
    pass


def passing_over(keys: str) -> Any:
    fields = [(key, Raw, Raw()) for key in keys.split()]
    return defstruct("PassedOver", fields, bases=(Closed,), frozen=True, kw_only=True)


class Owner(Open, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False
    uid: str = ""


class Annotations(Open, frozen=True):
    """Those that bear on scheduling, on whichever kind of object they are."""

    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")
    selected_node: str = field(default="", name="volume.kubernetes.io/selected-node")
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")
    is_default_class: str = field(default="", name="storageclass.kubernetes.io/is-default-class")
    fingerprint: str = field(default="", name="topology.node.k8s.io/fingerprint")
    topology_key: str = field(default="", name="muster/topology-key")
    volcano_group: str = field(default="", name="scheduling.k8s.io/group-name")
    newer_volcano_group: str = field(default="", name="scheduling.volcano.sh/group-name")
    volcano_task: str = field(default="", name="volcano.sh/task-spec")
    kai_group: str = field(default="", name="pod-group-name")
    koordinator_group: str = field(default="", name="gang.scheduling.koordinator.sh/name")
    yunikorn_group: str = field(default="", name="yunikorn.apache.org/task-group-name")


_METADATA_KEYS = "deletionGracePeriodSeconds generation managedFields selfLink"


class Metadata(passing_over(_METADATA_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Labels = {}
    annotations: Annotations = Annotations()
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Expression(Closed, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.values) == (self.operator in ("Exists", "DoesNotExist")):
            raise ValueError(f"{self.operator} takes {'no' if self.values else 'some'} values")
        if self.operator in ("Gt", "Lt") and len(self.values) > 1:
            raise ValueError(f"{self.operator} takes one value")


class LabelSelector(Closed, frozen=True):
    match_labels: Labels = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeTerm(Closed, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    def __post_init__(self) -> None:
        if any(expression.key != "metadata.name" for expression in self.match_fields):
            raise ValueError("matchFields can only name metadata.name")


class NodeSelector(Closed, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class Named(Open, frozen=True):
    name: str = ""


class Condition(Open, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Object(Open, frozen=True, kw_only=True):
    metadata: Metadata
    api_version: str = ""
    kind: str = ""

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def name(self) -> str:
        return self.metadata.name or self.metadata.generate_name

    @property
    def key(self) -> str:
        """Of an object that is in a namespace."""
        return f"{self.namespace}/{self.name}"

    @property
    def is_being_deleted(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)
