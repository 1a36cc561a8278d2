"""Muster runs services and batch tasks on Linux machines.

Only the names in `__all__` are public. Every command and every keeper imports this module, so it
imports nothing itself.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
