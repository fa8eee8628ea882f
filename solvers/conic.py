"""Hands a restriction of LMNN to SCS, Clarabel or another solver that cvxpy has installed."""

from dataclasses import replace

import numpy as np

from lmnn_sdp._types import Floats
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.programs.models import restricted_model
from lmnn_sdp.programs.restriction import Restriction

from .conic_backend import solve_conic


def solve_restriction(
    restriction: Restriction, guess: Floats, accuracy: float, monitor: Monitor
) -> tuple[Floats, Floats] | None:
    if len(restriction.singles) == 0:
        return np.zeros_like(guess), np.zeros(len(restriction.caps))
    # Whitened differences are tiny and M is large; conic solvers want both near 1.
    size = max(np.trace(guess, axis1=1, axis2=2).mean() / guess.shape[-1], 1.0)
    scaled = replace(
        restriction,
        mu=restriction.mu / size,
        far=restriction.far * np.sqrt(size),
        near=restriction.near * np.sqrt(size),
        groups=restriction.groups * size,
    )
    model = restricted_model(scaled)
    model.loss *= size
    if not solve_conic(model.problem(), monitor.solver, accuracy, monitor.time_left):
        return None
    M = size * np.array([block.value for block in model.M])
    return M, np.clip(model.margins.dual_value, 0, restriction.caps)
