"""Evaluates the CEL expressions that select devices, with Kubernetes' quantities and versions.

The library has no types of its own for those two, so each is a map of one key to its text.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from muster.kube import objects
from muster.kube.quantity import thousandths

# In Kubernetes, a domain that a device lacks is an empty map and not an error.
_DOMAIN = re.compile(r"""\b(attributes|capacity)\s*\[\s*("[^"]*"|'[^']*')\s*\]""")
_NOT_A_VERDICT = "its result is neither true nor false"
_Value = dict[str, str]


def problem_with(expression: str) -> str:
    """Why the expression cannot be evaluated at all. Empty if it can."""
    program = _compiled(expression)
    return program if isinstance(program, str) else ""


def evaluate(expression: str, driver: str, device: objects.Device) -> bool | str:
    """Whether the device is selected. An error comes as text."""
    if isinstance(program := _compiled(expression), str):
        return program
    try:
        result = program.eval(data={"device": _as_cel(driver, device)}).value()
    except (RuntimeError, ValueError) as error:
        return _in_words(error)
    if isinstance(result, bool):
        return result
    # The library gives an error as its text.
    return _in_words(result) if isinstance(result, str) and result else _NOT_A_VERDICT


def qualified(name: str, driver: str) -> str:
    """An attribute's full name. One with no domain is in its driver's."""
    return name if "/" in name else f"{driver}/{name}"


@lru_cache(maxsize=1024)
def _compiled(expression: str) -> Any:
    try:
        return _environment().compile(_DOMAIN.sub(r"\1[?\2].orValue(dyn({}))", expression))
    except ImportError:
        return "the package cel-expr-python is needed, which the extra `kube` installs"
    except RuntimeError as error:
        return _in_words(error)


def _in_words(error: object) -> str:
    first_line = str(error).partition("\n")[0]
    return re.sub(r"^[A-Z_]+: (ERROR: <input>:[0-9:]+ )?| \(in container ''\)", "", first_line)[
        :200
    ]


def _as_cel(driver: str, device: objects.Device) -> dict[str, Any]:
    variables: dict[str, Any] = {"driver": driver, "attributes": {}, "capacity": {}}
    values: list[tuple[str, str, object]] = [
        ("capacity", name, _quantity(str(each.value))) for name, each in device.capacity.items()
    ]
    for name, each in device.attributes.items():
        plain = next((v for v in (each.number, each.flag, each.string) if v is not None), None)
        values.append(("attributes", name, _semver(each.version) if each.version else plain))
    for part, name, value in values:
        domain, _, short = qualified(name, driver).partition("/")
        variables[part].setdefault(domain, {})[short] = value
    return variables


def _quantity(text: str) -> _Value:
    return {"quantity": str(thousandths(text.removeprefix("-")) * (-1 if text[:1] == "-" else 1))}


def _semver(text: str, normalize: bool = False) -> _Value:
    if normalize:
        text = re.sub(r"^v|(?<![0-9])0+(?=[0-9])", "", text)
    return {"semver": str(_version(text, normalize).replace(build=None))}


def _version(text: str, may_be_short: bool = False) -> Any:
    from semver import Version

    return Version.parse(text, optional_minor_and_patch=may_be_short)


def _milli(value: _Value | int) -> int:
    return 1000 * value if isinstance(value, int) else int(value["quantity"])


def _compare(one: _Value, other: _Value) -> int:
    if "semver" in one:
        return int(_version(one["semver"]).compare(other["semver"]))
    return (_milli(one) > _milli(other)) - (_milli(one) < _milli(other))


def _as_integer(value: _Value) -> int:
    if _milli(value) % 1000:
        raise ValueError("the quantity is not a whole number")
    return _milli(value) // 1000


def _succeeds(read: Callable[..., _Value]) -> Callable[..., bool]:
    def succeeds(*arguments: object) -> bool:
        try:
            return bool(read(*arguments))
        except ValueError:
            return False

    return succeeds


# By name: what it returns, what it takes, and the function. A value is the receiver of a method.
_FUNCTIONS: list[tuple[str, str, str, Callable[..., object]]] = [
    ("quantity", "DYN", "STRING", _quantity),
    ("isQuantity", "BOOL", "STRING", _succeeds(_quantity)),
    ("semver", "DYN", "STRING", _semver),
    ("semver", "DYN", "STRING BOOL", _semver),
    ("isSemver", "BOOL", "STRING", _succeeds(_semver)),
    ("isSemver", "BOOL", "STRING BOOL", _succeeds(_semver)),
    ("compareTo", "INT", "MAP MAP", _compare),
    ("isGreaterThan", "BOOL", "MAP MAP", lambda one, other: _compare(one, other) > 0),
    ("isLessThan", "BOOL", "MAP MAP", lambda one, other: _compare(one, other) < 0),
    ("add", "DYN", "MAP DYN", lambda one, other: {"quantity": str(_milli(one) + _milli(other))}),
    ("sub", "DYN", "MAP DYN", lambda one, other: {"quantity": str(_milli(one) - _milli(other))}),
    ("sign", "INT", "MAP", lambda value: _compare(value, _quantity("0"))),
    ("isInteger", "BOOL", "MAP", lambda value: _milli(value) % 1000 == 0),
    ("asInteger", "INT", "MAP", _as_integer),
    ("asApproximateFloat", "DOUBLE", "MAP", lambda value: _milli(value) / 1000),
    ("major", "INT", "MAP", lambda value: _version(value["semver"]).major),
    ("minor", "INT", "MAP", lambda value: _version(value["semver"]).minor),
    ("patch", "INT", "MAP", lambda value: _version(value["semver"]).patch),
]


@cache
def _environment() -> Any:
    """Imported on first use, so that a cluster with no resource claims does not pay for it."""
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    overloads: dict[str, list[Any]] = {}
    for name, gives, takes, function in _FUNCTIONS:
        types = [getattr(cel.Type, each) for each in takes.split()]
        is_method = takes.startswith("MAP")
        overload = cel.Overload(
            f"{name} {takes}", getattr(cel.Type, gives), types, is_method, function
        )
        overloads.setdefault(name, []).append(overload)
    return cel.NewEnv(
        variables={"device": cel.Type.DYN},
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )
