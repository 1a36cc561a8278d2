"""Skips that say what is missing."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
_SOURCES = "docs/benchmarks.md says where it comes from"


def root(purpose):
    if os.geteuid() != 0:
        pytest.skip(f"needs root, to {purpose}")


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def shared(path):
    """Public data, which lies beside the checkout and is never copied into it."""
    found = REPOSITORY.parent / "shared" / path
    return found if found.exists() else pytest.skip(f"needs ../shared/{path}; {_SOURCES}")


def release():
    """The `muster` command of the last release, installed apart from this checkout."""
    program = Path(os.environ.get("MUSTER_TEST_RELEASE", ""), "bin", "muster").absolute()
    if "MUSTER_TEST_RELEASE" not in os.environ:
        pytest.skip("needs MUSTER_TEST_RELEASE, a virtual environment with the last release")
    assert program.exists(), f"MUSTER_TEST_RELEASE has no {program}"
    return program
