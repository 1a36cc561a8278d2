"""Muster runs services and batch tasks on Linux machines.

Only the names in `__all__` are public. Every command and every keeper imports this module, so it
imports nothing until one of them is used.
"""

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "Client",
    "Forbidden",
    "Gap",
    "InstanceView",
    "JobDetails",
    "JobView",
    "MusterError",
    "NotFound",
    "Output",
    "Refused",
    "TimedOut",
    "Unavailable",
    "Why",
    "__version__",
]

TYPE_CHECKING = False  # Type checkers know the name, and `typing` is dear to import.
if TYPE_CHECKING:
    from muster.client.client import Client
    from muster.errors import (
        BadInput,
        Forbidden,
        MusterError,
        NotFound,
        Refused,
        TimedOut,
        Unavailable,
    )
    from muster.model.api.jobs import InstanceView, JobDetails, JobView
    from muster.model.api.logs import Gap, Output
    from muster.model.api.why import Why
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module in (
            "errors",
            "model.api.jobs",
            "model.api.logs",
            "model.api.why",
            "client.client",
        ):
            if name in __all__ and (
                found := getattr(import_module(f"muster.{module}"), name, None)
            ):
                return found
        raise AttributeError(f"module 'muster' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
