"""Convex metric learning, solved to a proved optimum."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .result import Interrupted, LMNNResult, MultiMetricResult, Result, Status

if TYPE_CHECKING:
    from .api.kernel import solve_kernel_lmnn
    from .api.lmnn import solve_lmnn
    from .api.mmc import MMCResult, mmc_model, solve_mmc
    from .api.model import lmnn_model
    from .api.multi_metric import solve_multi_metric_lmnn
    from .api.pola import POLAResult, pola_model, solve_pola
    from .classify import energy_predict, knn_predict
    from .estimators.kernel import KernelLMNN
    from .estimators.lmnn import LMNN, LMNNClassifier
    from .estimators.mmc import MMC
    from .estimators.multi_metric import MultiMetricLMNN
    from .estimators.pola import POLA
    from .estimators.rca import RCA
    from .plotting import plot_convergence, plot_embedding, plot_feature_weights
    from .problems.kernel import KernelResult
    from .sdpa import export_sdpa
    from .storage import load, save

__version__ = "0.1.0"

# Loaded on first use, so that a script pays only for what it calls.
_HOMES = {
    "KernelLMNN": "estimators.kernel",
    "KernelResult": "problems.kernel",
    "LMNN": "estimators.lmnn",
    "LMNNClassifier": "estimators.lmnn",
    "MMC": "estimators.mmc",
    "MMCResult": "api.mmc",
    "MultiMetricLMNN": "estimators.multi_metric",
    "POLA": "estimators.pola",
    "POLAResult": "api.pola",
    "RCA": "estimators.rca",
    "energy_predict": "classify",
    "knn_predict": "classify",
    "mmc_model": "api.mmc",
    "pola_model": "api.pola",
    "solve_kernel_lmnn": "api.kernel",
    "lmnn_model": "api.model",
    "solve_lmnn": "api.lmnn",
    "solve_multi_metric_lmnn": "api.multi_metric",
    "solve_mmc": "api.mmc",
    "solve_pola": "api.pola",
    "export_sdpa": "sdpa",
    "load": "storage",
    "plot_convergence": "plotting",
    "plot_embedding": "plotting",
    "plot_feature_weights": "plotting",
    "save": "storage",
}

__all__ = [
    "LMNN",
    "MMC",
    "POLA",
    "RCA",
    "Interrupted",
    "KernelLMNN",
    "KernelResult",
    "LMNNClassifier",
    "LMNNResult",
    "MMCResult",
    "MultiMetricLMNN",
    "MultiMetricResult",
    "POLAResult",
    "Result",
    "Status",
    "energy_predict",
    "export_sdpa",
    "knn_predict",
    "lmnn_model",
    "load",
    "mmc_model",
    "plot_convergence",
    "plot_embedding",
    "plot_feature_weights",
    "pola_model",
    "save",
    "solve_kernel_lmnn",
    "solve_lmnn",
    "solve_mmc",
    "solve_multi_metric_lmnn",
    "solve_pola",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)
