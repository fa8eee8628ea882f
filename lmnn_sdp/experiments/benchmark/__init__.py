"""Solvers timed on the same problems, and scored by the proof that they all share."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._compare import compare_solvers, read_runs
    from ._plots import plot_gaps, plot_scaling

__all__ = ["compare_solvers", "plot_gaps", "plot_scaling", "read_runs"]


def __getattr__(name: str) -> Any:
    # Loaded on use: each timed process imports this package, and pandas and matplotlib would
    # count toward its memory.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "._plots" if name.startswith("plot_") else "._compare"
    return getattr(import_module(home, __name__), name)
