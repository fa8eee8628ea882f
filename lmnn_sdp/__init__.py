"""Convex metric learning, solved to a proved optimum."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .result import Interrupted, Result, Status

if TYPE_CHECKING:
    from .api.lmnn import solve_lmnn

__version__ = "0.1.0"

# Loaded on first use, so that a script pays only for what it calls.
_HOMES = {
    "solve_lmnn": "api.lmnn",
}

__all__ = [
    "Interrupted",
    "Result",
    "Status",
    "solve_lmnn",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)
