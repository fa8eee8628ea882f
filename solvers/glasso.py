"""SDML by scikit-learn's graphical lasso, finished by L-BFGS-B on the dual.

The first needs a well-conditioned, positive definite S. The second takes any S, and where the
program is unbounded it ends at a metric that shows it.
"""

import warnings
from contextlib import suppress

import numpy as np
from scipy.optimize import Bounds, minimize
from sklearn import config_context
from sklearn.covariance import graphical_lasso

from lmnn_sdp._limits import afford
from lmnn_sdp._types import Floats
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.core.patience import Patience
from lmnn_sdp.programs.sdml import SDML
from lmnn_sdp.result import Status

from .polish import finished

# Sweeps of the graphical lasso, and steps of L-BFGS-B in one round.
SWEEPS, STEPS = 2, 100
# Below a floor the logarithm goes on as a parabola, so that every U has a value. The floor falls
# by this factor in each round that ends beneath it.
FLOOR_SHARE, LOWEST_FLOOR = 1e-2, 1e-16
PATIENCE = 4


def refusal(program: SDML) -> str | None:
    return None


def solve(program: SDML, start: Floats, monitor: Monitor) -> Status | None:
    U = np.zeros_like(program.S)
    if not finished(monitor) and program.sparsity > 0 and len(U) > 1:
        afford(30 * SWEEPS * len(U) ** 3)
        with suppress(FloatingPointError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the monitor judges convergence
            with config_context(skip_parameter_validation=True):
                covariance, M = graphical_lasso(program.S, program.sparsity, max_iter=SWEEPS)
            monitor.offer_dual(covariance - program.S)
            monitor.offer(np.linalg.cholesky(M).T)
        monitor.record()
    U = U if monitor.dual is None else monitor.dual
    floor, patience = FLOOR_SHARE, Patience(PATIENCE)
    while not finished(monitor):
        afford(20 * STEPS * len(U) ** 3)
        U = _ascended(program, U, floor)
        _, L, least = _volume(program, U, floor)
        monitor.offer(L)
        monitor.offer_dual(U)
        monitor.record()
        if least < floor and floor > LOWEST_FLOOR:
            floor *= FLOOR_SHARE
        elif patience.runs_out(monitor.gap):
            return Status.STALLED
    return None


def _volume(program: SDML, U: Floats, floor: float) -> tuple[float, Floats, float]:
    """log det(S + U) less a constant, the map of its gradient, and the least eigenvalue."""
    values, vectors = np.linalg.eigh(program.T + program.K.T @ U @ program.K)
    held = np.maximum(values, floor)
    short = 1 - values / held
    L = (program.K @ vectors * np.sqrt((1 + short) / held)).T
    return float(np.sum(np.log(held) - short - short**2 / 2)), L, float(values[0])


def _ascended(program: SDML, U: Floats, floor: float) -> Floats:
    upper, sizes = np.triu_indices(len(U), 1), np.linalg.norm(_volume(program, U, floor)[1], axis=0)
    units = np.outer(sizes, sizes)[upper]  # in these, the Hessian's diagonal is nearly constant
    if not (len(units) and program.sparsity):
        return U

    def matrix(x: Floats) -> Floats:
        half = np.zeros_like(U)
        half[upper] = x / units
        return half + half.T

    def loss(x: Floats) -> tuple[float, Floats]:
        volume, L, _ = _volume(program, matrix(x), floor)
        return -volume, -2 * (L.T @ L)[upper] / units

    box = Bounds(-program.sparsity * units, program.sparsity * units)
    options = {"maxiter": STEPS, "ftol": 0, "gtol": 1e-9}
    found = minimize(
        loss, U[upper] * units, jac=True, method="L-BFGS-B", bounds=box, options=options
    )
    return matrix(found.x)
