"""Hands restrictions of a hinge program to SCS, Clarabel or another solver that cvxpy has."""

from functools import partial

import numpy as np

from lmnn_sdp._types import Floats
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.programs.charge import Charge
from lmnn_sdp.programs.models import Metric, add_charge, hinge_model
from lmnn_sdp.programs.penalized import Penalized
from lmnn_sdp.programs.restriction import Restriction
from lmnn_sdp.result import Status

from .conic_backend import solve_conic
from .rounds import solve_in_rounds, too_wide
from .start import Start

# These solvers factor a restriction's dense columns as if they were sparse, which costs far more.
MAX_WIDTH = 50
# Triplets stated one by one in a first restriction, and the entries of the largest.
TRIPLETS, MAX_ENTRIES = 2_000, 8_000_000


def refusal(program: Penalized) -> str | None:
    return too_wide(program, int(MAX_WIDTH / program.parts**0.25))


def solve(program: Penalized, start: Start, monitor: Monitor) -> Status | None:
    solve = partial(_solve_restriction, monitor=monitor)
    return solve_in_rounds(program, start.L, monitor, solve, TRIPLETS, MAX_ENTRIES)


def _solve_restriction(
    r: Restriction, guess: Floats, accuracy: float, monitor: Monitor
) -> tuple[Floats, Floats, Charge] | None:
    # Whitened differences are tiny and M is large; conic solvers want both near 1.
    size = max(np.trace(guess, axis1=1, axis2=2).mean() / guess.shape[-1], 1.0)
    metrics = [Metric(guess.shape[-1], r.charge.diagonal) for _ in guess]
    V, parts = np.vstack([r.far, r.near]) * np.sqrt(size), np.append(r.far_parts, r.near_parts)
    near = len(r.far) + r.near_pairs
    model = hinge_model(metrics, V, parts, r.far_pairs, near, r.caps, r.groups * size)
    solved = add_charge(model, metrics, r.charge, size)
    if not solve_conic(model.problem(), monitor.solver, accuracy, monitor.time_left):
        return None
    M = size * np.array([block.value for block in model.M])
    return M, np.clip(model.margins.dual_value, 0, r.caps) if len(r.caps) else r.caps, solved()
