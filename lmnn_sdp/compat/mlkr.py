"""Metric learning for kernel regression (Weinberger & Tesauro, 2007), by SciPy's L-BFGS-B.

minimise  Σ_i (ŷ_i - y_i)²,  where ŷ_i is the mean of the other y_j, weighted by exp(-D_ij)
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from lmnn_sdp._types import Floats
from lmnn_sdp._validation import check_integer, check_training_rows, warn
from lmnn_sdp.geometry.linalg import squared_norms
from lmnn_sdp.geometry.rounding import BLOCK_ENTRIES, Centred

from ._base import RowLearner
from ._starts import first_map

# Smaller weights change no sum, and their denormal numbers are slow.
LEAST_EXPONENT = -100


@dataclass(repr=False, eq=False)
class MLKR(RowLearner):
    """Lower the leave-one-out error of a kernel regression. The optimum is local."""

    n_components: int | None = None
    init: Any = "auto"
    tol: float | None = None
    max_iter: int = 1000
    verbose: bool = False
    preprocessor: Any = None
    random_state: Any = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """`y` holds real numbers, and -1 is one like any other."""
        X, y = self._rows_and(X, y)
        X, y = Centred(check_training_rows(X)).values, y.astype(np.float64)
        if len(y) != len(X):
            raise ValueError(f"X has {len(X)} rows but y has {len(y)}: lengths must match.")
        if not np.isfinite(y).all():
            raise ValueError(f"y is NaN or infinity, first in row {np.isfinite(y).argmin()}.")
        if len(X) < 2:
            raise ValueError("X has 1 sample, and leaving one out needs two.")
        start = first_map(self.init, self.n_components, X, None, self.random_state)
        found = minimize(
            _error_and_gradient,
            start.ravel(),
            (X, y - y.mean()),
            method="L-BFGS-B",
            jac=True,
            tol=self.tol,
            callback=_report if self.verbose else None,
            options={"maxiter": check_integer("max_iter", self.max_iter, 1)},
        )
        if found.status == 1:
            warn(f"MLKR reached max_iter={self.max_iter}.", ConvergenceWarning)
        self.components_, self.n_iter_ = found.x.reshape(start.shape), found.nit
        return self


def _report(intermediate_result: Any) -> None:
    print(f"MLKR: squared error {intermediate_result.fun:.9g}", flush=True)


def _error_and_gradient(flat: Floats, X: Floats, y: Floats) -> tuple[float, Floats]:
    Z = X @ flat.reshape(-1, X.shape[1]).T
    norms, error, pulls = squared_norms(Z), 0.0, np.zeros_like(Z)
    step = max(BLOCK_ENTRIES // len(X), 16)
    for start in range(0, len(X), step):
        block = slice(start, start + step)
        W = 2 * Z[block] @ Z.T - norms
        np.fill_diagonal(W[:, block], -np.inf)
        W -= W.max(axis=1, keepdims=True)
        np.exp(np.maximum(W, LEAST_EXPONENT, out=W), out=W)
        totals = W.sum(axis=1)
        guesses = W @ y / totals
        misses = guesses - y[block]
        error += misses @ misses
        # Now the error's slope in each squared distance. Each row of it sums to 0.
        W *= guesses[:, None] - y
        W *= (2 * misses / totals)[:, None]
        pulls += W.sum(axis=0)[:, None] * Z - W.T @ Z[block]
        pulls[block] -= W @ Z
    return error, 2 * (pulls.T @ X).ravel()
