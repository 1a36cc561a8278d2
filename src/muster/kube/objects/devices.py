"""Devices and their claims, of `resource.k8s.io/v1`. Fields of type `Any` are alpha in 1.34."""

from typing import Annotated, Any

from msgspec import Meta, field

from muster.kube.objects.base import Named, NodeSelector, Object, Open
from muster.kube.quantity import Quantity

Configuration = dict[str, Any]  # For the driver, and passed on unread.


class Cel(Open, frozen=True):
    expression: str


class DeviceSelector(Open, frozen=True):
    cel: Cel | None = None


class DeviceClassSpec(Open, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[Configuration, ...] = ()


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class DeviceAttribute(Open, frozen=True):
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class DeviceCapacity(Open, frozen=True):
    value: Quantity


class DeviceTaint(Open, frozen=True):
    effect: str = ""


class Device(Named, frozen=True):
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    taints: tuple[DeviceTaint, ...] = ()
    consumes_counters: Any = None
    binding_conditions: Any = None
    binds_to_node: bool = False
    allow_multiple_allocations: bool = False


class Pool(Named, frozen=True):
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(Open, frozen=True):
    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: ResourceSliceSpec


class DeviceChoice(Named, frozen=True):
    """A request's `exactly`, or one of its `firstAvailable`."""

    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 1
    admin_access: bool = False
    capacity: Any = None


class DeviceRequest(Named, frozen=True):
    exactly: DeviceChoice | None = None
    first_available: tuple[DeviceChoice, ...] = ()


class DeviceConstraint(Open, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: Any = None


class DeviceClaim(Open, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[Configuration, ...] = ()


class ResourceClaimSpec(Open, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Open, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class AllocatedDevices(Open, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Open, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(Named, frozen=True, omit_defaults=True):
    api_group: str = ""
    resource: str = ""
    uid: str = ""


class ResourceClaimStatus(Open, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class ResourceClaimTemplateSpec(Open, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()
