"""MMC and POLA as explicit conic programs, solved ever more accurately until the proof is met."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.geometry.linalg import psd_factor
from lmnn_sdp.programs import mmc, pola
from lmnn_sdp.result import Status

from . import mmc_power
from .conic_backend import solve_conic

if TYPE_CHECKING:
    import cvxpy as cp

# The accuracy asked of the solver, as shares of `tol`, in turn: its own measures are not our gap.
ACCURACY_SHARES = (1e-1, 1e-2, 1e-3, 1e-5, 1e-7)
FINEST_ACCURACY = 1e-13


def _refine(program: "cp.Problem", monitor: Monitor, offer: Callable[[], None]) -> Status | None:
    for share in ACCURACY_SHARES:
        if monitor.done:
            return None
        accuracy = max(share * monitor.tol, FINEST_ACCURACY)
        if solve_conic(program, monitor.solver, accuracy, monitor.time_left):
            offer()
        monitor.record()
        if accuracy == FINEST_ACCURACY:
            break
    return Status.STALLED


def solve_mmc(problem: mmc.MMCProblem, monitor: Monitor) -> Status | None:
    d = problem.whitened.shape[1]
    # Scaled so that distances are near 1 when M is near I / d.
    scale = np.sqrt(np.prod(problem.whitened.shape) / 2) / np.linalg.norm(problem.whitened)
    model = mmc.build_model(problem.whitened * scale, problem.pairs, np.eye(d), problem.diagonal)

    def offer() -> None:
        M = np.asarray(model.M.value)
        K = np.sqrt(np.maximum(M, 0)) if problem.diagonal else psd_factor(M)
        if K.any():
            mmc_power.offer(problem, monitor, K)
            mmc_power.polish_bound(problem, monitor, K)

    mean_loss = model.loss / problem.pairs.counts[1]
    return _refine(mmc.MMCModel(model.M, mean_loss, model.constraints).problem(), monitor, offer)


def solve_pola(problem: pola.POLAProblem, monitor: Monitor) -> Status | None:
    scaling = pola.Scaling(problem, problem.C * len(problem.pairs))
    model = pola.build_model(problem, scaling)

    def offer() -> None:
        L = psd_factor(np.asarray(model.M.value)) @ scaling.basis.T
        primal = problem.rescaled(L, max(float(np.asarray(model.threshold.value)), 1.0))
        monitor.offer_primal(problem.objective(*primal), primal)
        weights = problem.best_multiple(model.constraints[0].dual_value)
        monitor.offer_dual(problem.lower_bound(weights), weights)

    return _refine(model.problem(), monitor, offer)
