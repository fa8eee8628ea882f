"""Convex metric learning, solved to a proved optimum."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .result import Interrupted, LMNNResult, MultiMetricResult, Result, Status

if TYPE_CHECKING:
    from .api.kernel import kernel_lmnn_model, solve_kernel_lmnn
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
    from .io.sdpa import export_sdpa
    from .io.storage import load, save
    from .plotting import plot_convergence, plot_embedding, plot_feature_weights
    from .programs.kernel import KernelResult

__version__ = "0.1.0"

# scikit-learn needs these, which refuse to load in a thread that has outlived the main one.
with suppress(RuntimeError):
    import_module("concurrent.futures.process")
    import_module("concurrent.futures.thread")

# Loaded on first use, so that a script pays only for what it calls.
_HOMES = {
    "KernelLMNN": "estimators.kernel",
    "KernelResult": "programs.kernel",
    "LMNN": "estimators.lmnn",
    "LMNNClassifier": "estimators.lmnn",
    "MMC": "estimators.mmc",
    "MMCResult": "api.mmc",
    "MultiMetricLMNN": "estimators.multi_metric",
    "POLA": "estimators.pola",
    "POLAResult": "api.pola",
    "RCA": "estimators.rca",
    "energy_predict": "classify",
    "export_sdpa": "io.sdpa",
    "kernel_lmnn_model": "api.kernel",
    "knn_predict": "classify",
    "lmnn_model": "api.model",
    "load": "io.storage",
    "mmc_model": "api.mmc",
    "plot_convergence": "plotting",
    "plot_embedding": "plotting",
    "plot_feature_weights": "plotting",
    "pola_model": "api.pola",
    "save": "io.storage",
    "solve_kernel_lmnn": "api.kernel",
    "solve_lmnn": "api.lmnn",
    "solve_mmc": "api.mmc",
    "solve_multi_metric_lmnn": "api.multi_metric",
    "solve_pola": "api.pola",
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
    "kernel_lmnn_model",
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
