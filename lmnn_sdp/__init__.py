"""Convex metric learning, solved to a proved optimum."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .result import Interrupted, Result, Status

if TYPE_CHECKING:
    from .api.kernel import solve_kernel_lmnn
    from .api.lmnn import solve_lmnn
    from .classify import energy_predict, knn_predict
    from .estimators.kernel import KernelLMNN
    from .estimators.lmnn import LMNN, LMNNClassifier
    from .estimators.multi_metric import MultiMetricLMNN
    from .problems.kernel import KernelResult

__version__ = "0.1.0"

# Loaded on first use, so that a script pays only for what it calls.
_HOMES = {
    "KernelLMNN": "estimators.kernel",
    "KernelResult": "problems.kernel",
    "LMNN": "estimators.lmnn",
    "LMNNClassifier": "estimators.lmnn",
    "MultiMetricLMNN": "estimators.multi_metric",
    "energy_predict": "classify",
    "knn_predict": "classify",
    "solve_kernel_lmnn": "api.kernel",
    "solve_lmnn": "api.lmnn",
}

__all__ = [
    "LMNN",
    "Interrupted",
    "KernelLMNN",
    "KernelResult",
    "LMNNClassifier",
    "MultiMetricLMNN",
    "Result",
    "Status",
    "energy_predict",
    "knn_predict",
    "solve_kernel_lmnn",
    "solve_lmnn",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)
