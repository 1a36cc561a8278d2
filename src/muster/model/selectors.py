"""Label selectors, taints and tolerations, with Kubernetes' meaning and its notation."""

import re
from collections.abc import Mapping
from typing import Literal, cast, get_args

from msgspec import Struct

# No real label can start with a slash.
NODE_NAME = "/node"
JOB_NAME = "/job"
JOB_VERSION = "/version"

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]

KEY_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._/-]*"
_VALUE = r"[^\s,()=!<>|&'\"]*"
_SIGNS: dict[str, Operator] = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt"}


class Requirement(Struct, frozen=True, order=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value meets it. `value` is None where the label is absent."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        have, bound = _whole(value), _whole(self.values[0] if len(self.values) == 1 else None)
        if have is None or bound is None:
            return False
        return have > bound if self.operator == "Gt" else have < bound

    def __str__(self) -> str:
        key = self.key.removeprefix("/")
        if self.operator in ("Exists", "DoesNotExist"):
            return key if self.operator == "Exists" else f"!{key}"
        if len(self.values) != 1:
            return f"{key} {self.operator.lower()} ({', '.join(self.values)})"
        sign = next(sign for sign, operator in _SIGNS.items() if operator == self.operator)
        return f"{key}{sign}{self.values[0]}"


Selector = tuple[Requirement, ...]  # All must hold, so the empty one matches everything.


def selector_of(*requirements: Requirement) -> Selector:
    """Makes a selector in canonical form, so that two ways of writing one compare equal."""
    tidy = {Requirement(r.key, r.operator, tuple(sorted(set(r.values)))) for r in requirements}
    return tuple(sorted(tidy))


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


def selector_text(selector: Selector) -> str:
    return ", ".join(str(part) for part in selector if part.key != JOB_VERSION) or "anything"


def parse_selector(text: str) -> Selector:
    """Parses `disk=ssd, !spot` and the like. Raises ValueError with what was expected."""
    requirements = []
    for part in map(str.strip, re.split(r",(?![^()]*\))", text)):
        if match := re.fullmatch(rf"(!?)\s*({KEY_PATTERN})", part):
            requirements.append(Requirement(match[2], "DoesNotExist" if match[1] else "Exists"))
        elif match := re.fullmatch(
            rf"({KEY_PATTERN})\s*(==?|!=|[<>](?=\s*[0-9]+$))\s*({_VALUE})", part
        ):
            requirements.append(Requirement(match[1], _SIGNS[match[2]], (match[3],)))
        elif match := re.fullmatch(rf"({KEY_PATTERN})\s+(not\s?)?in\s*\(([^()]+)\)", part):
            values = tuple(map(str.strip, match[3].split(",")))
            if not all(re.fullmatch(_VALUE, value) for value in values):
                raise ValueError("values with commas between them and no quotes, as in (a, b)")
            requirements.append(Requirement(match[1], "NotIn" if match[2] else "In", values))
        else:
            raise ValueError("a selector such as 'disk=ssd, zone in (a, b), !spot, generation>2'")
    return selector_of(*requirements)


class Taint(Struct, frozen=True, order=True):
    key: str
    value: str
    effect: Effect

    def __str__(self) -> str:
        return f"{self.key}{self.value and '='}{self.value}:{self.effect}"


class Toleration(Struct, frozen=True, order=True):
    """Lets work onto nodes with a matching taint. An empty key or effect matches any."""

    key: str = ""
    value: str = ""
    effect: str = ""
    any_value: bool = False

    def covers(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.any_value or self.value == taint.value)
        )


def parse_toleration(text: str) -> Toleration:
    if text.strip() == "*":
        return Toleration(any_value=True)
    match = re.fullmatch(
        rf"({KEY_PATTERN})(?:=([^\s:,]*))?(?::({'|'.join(get_args(Effect))}))?", text.strip()
    )
    if not match:
        raise ValueError(f"KEY, KEY=VALUE, or either with one of :{', :'.join(get_args(Effect))}")
    return Toleration(match[1], match[2] or "", match[3] or "", any_value=match[2] is None)


def parse_taint(text: str) -> Taint:
    parts = parse_toleration(text.replace("*", "?"))
    return Taint(parts.key, parts.value, cast(Effect, parts.effect or "NoSchedule"))


def _whole(text: str | None) -> int | None:
    if text is None or not re.fullmatch(r"[-+]?0*[0-9]{1,19}", text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None
