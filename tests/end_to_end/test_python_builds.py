"""Builds of Python differ in what their standard library has, so Muster keeps to what all have."""

import ast
import sys

from tests.support.needs import REPOSITORY

# conda-forge's builds, and older ones of uv, are made against glibc 2.17 and its kernel headers.
# They lack these, whatever the machine that they run on has.
ONLY_IN_SOME_BUILDS = {
    "os": {
        "memfd_create",
        "pidfd_open",
        "P_PIDFD",
        "copy_file_range",
        "RWF_NOWAIT",
        "CLONE_NEWCGROUP",
    },
    "signal": {"pidfd_send_signal"},
    "fcntl": {"F_ADD_SEALS", "F_GET_SEALS"},
    "select": {"EPOLLEXCLUSIVE"},
    "socket": {"IPPROTO_MPTCP", "SO_INCOMING_CPU", "TCP_NOTSENT_LOWAT"},
}


def standard_names_used():
    for path in (REPOSITORY / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Attribute(ast.Name(module), name) if module in sys.stdlib_module_names:
                    yield module, name
                case ast.ImportFrom(module, names) if module in sys.stdlib_module_names:
                    yield from ((module, one.name) for one in names)


def test_the_source_uses_nothing_that_only_some_builds_have():
    used = set(standard_names_used())
    assert ("os", "fork") in used
    assert not {
        (module, name) for module, name in used if name in ONLY_IN_SOME_BUILDS.get(module, ())
    }
