"""A predictor-corrector interior-point method for a restriction of LMNN.

    primal   minimise  tr M + cap . xi    with  <A_t, M> + xi_t - s_t = 1;   M, xi, s >= 0
    dual     maximise  sum(a)             with  S = I - sum_t a_t A_t,  a + b = cap;   S, a, b >= 0

The slacks eliminate in closed form, which leaves d(d+1)/2 unknowns a part whatever the number of
triplets. M and S are stacks with one block a part. Steps are taken in Nesterov-Todd scaling, where
M and S are one diagonal matrix.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from lmnn_sdp._limits import afford
from lmnn_sdp._threads import parallel_map, slices
from lmnn_sdp._types import Floats
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.geometry.linalg import Svec
from lmnn_sdp.programs.penalized import Penalized
from lmnn_sdp.programs.restriction import Restriction
from lmnn_sdp.result import Status

from . import alm
from .rounds import solve_in_rounds, too_wide
from .start import Start, best_so_far

# Past this width, the d(d+1)/2 columns of a restriction no longer fit in memory.
MAX_WIDTH = 80
# The gap to which `alm` first brings a problem, and its patience. From far away this method needs
# many more triplets stated singly, and three times the steps.
FIRST_GAP, FIRST_ROUNDS = 5e-3, 3
# Triplets stated one by one in a first restriction: more save rounds, and make each dearer.
PER_ROW, FIRST_ENTRIES, MAX_ENTRIES = 4, 2_000_000, 40_000_000
MAX_STEPS = 120
# Share of the way to the boundary that a step goes.
STEP_SHARE = 0.98
# Further digits cost a step or two each, and separate the zero eigenvalues from the others.
LEAST_ACCURACY = 1e-6


class _Point(NamedTuple):
    """An iterate, or a step. `primal` stacks (s, xi), and `dual` their partners (a, b)."""

    M: Floats
    S: Floats
    primal: Floats
    dual: Floats


def refusal(program: Penalized) -> str | None:
    return too_wide(program, int(MAX_WIDTH / program.parts**0.5))


def solve(program: Penalized, start: Start, monitor: Monitor) -> Status | None:
    if not monitor.history and program.all_pairs is None:
        alm.solve(program, start, monitor, goal=FIRST_GAP, rounds=FIRST_ROUNDS)
        if monitor.done:
            return None
        start = best_so_far(program, monitor)
    unknowns = max(program.parts * start.L.shape[2] ** 2 // 2, 40)
    usual = min(PER_ROW * len(program.loss.centred), FIRST_ENTRIES // unknowns)
    solve = partial(_solve_restriction, monitor=monitor)
    return solve_in_rounds(program, start.L, monitor, solve, usual, MAX_ENTRIES // program.parts)


def _solve_restriction(
    restriction: Restriction, guess: Floats, accuracy: float, monitor: Monitor
) -> tuple[Floats, Floats]:
    """The best M and the best weights seen: the last steps may lose digits."""
    svec, caps = Svec(guess.shape[-1]), restriction.caps
    if len(caps) == 0:
        return np.zeros_like(guess), caps
    A = _constraints(svec, restriction)
    point = _first_point(svec, A, caps, guess, float(np.median(caps)))
    upper, lower, M, weights = np.inf, -np.inf, point.M, point.dual[0]
    for _ in range(MAX_STEPS):
        a = np.minimum(point.dual[0], caps)
        value = _trace(point.M) + float(caps @ np.maximum(1 - A @ svec.pack(point.M).ravel(), 0))
        bound = a.sum() / np.linalg.eigvalsh(svec.unpack(a @ A)).max(initial=1.0)
        if value < upper:
            upper, M = value, point.M
        if bound > lower:
            lower, weights = bound, a
        enough = min(accuracy, LEAST_ACCURACY) * max(upper, 1)
        exhausted = np.vdot(point.primal, point.dual) < 1e-15 * max(upper, 1)
        if upper - lower <= enough or exhausted or monitor.time_left <= 0:
            break
        afford((len(A) + 6 * A.shape[1]) * A.shape[1] ** 2)
        try:
            point = _step(svec, A, caps, point)
        except np.linalg.LinAlgError:
            break
    return M, weights


def _constraints(svec: Svec, r: Restriction) -> Floats:
    """A row for each A_t."""
    A = np.zeros((len(r.caps), r.groups.shape[1], len(svec.scale)))
    singles = np.arange(len(r.singles))
    A[singles, r.far_parts[r.far_pairs]] = svec.outer(r.far)[r.far_pairs]
    A[singles, r.near_parts[r.near_pairs]] -= svec.outer(r.near)[r.near_pairs]
    A[len(singles) :] = svec.pack(r.groups)
    return A.reshape(len(A), -1)


def _trace(M: Floats) -> float:
    return float(np.trace(M, axis1=1, axis2=2).sum())


def _first_point(svec: Svec, A: Floats, caps: Floats, M: Floats, level: float) -> _Point:
    """Near the guess, with every slack pair's product at `level`."""
    identity = np.broadcast_to(np.eye(svec.width), M.shape)
    M = M + (0.05 * _trace(M) / len(M) / svec.width + 1e-3) * identity
    slack = 1 - A @ svec.pack(M).ravel()
    half = np.hypot(slack, 2 * level / caps) / 2 + level / caps
    primal = np.stack([half - slack / 2, half + slack / 2]).clip(level / caps)
    dual = level / primal
    shortfall = np.abs(np.linalg.eigvalsh(identity - svec.unpack(dual[0] @ A))).max()
    return _Point(M, max(float(shortfall), 0.1) * identity, primal, dual)


def _step(svec: Svec, A: Floats, caps: Floats, point: _Point) -> _Point:
    lower_M, lower_S = np.linalg.cholesky(point.M), np.linalg.cholesky(point.S)
    _, values, right = np.linalg.svd(lower_S.mT @ lower_M)
    rows, columns, identity = values[:, :, None], values[:, None], np.eye(svec.width)
    R = lower_M @ right.mT / np.sqrt(columns)
    newton = _newton_solver(svec, A, caps, point, R)
    products, scaled = point.primal * point.dual, rows * identity
    count = products.size + values.size

    def lengths(step: _Point) -> tuple[float, float]:
        root = np.sqrt(rows * columns)
        cone = np.linalg.eigvalsh(np.stack([step.M, step.S]) / root).min(axis=(1, 2))
        box = (step.primal / point.primal).min(), (step.dual / point.dual).min()
        primal, dual = STEP_SHARE / np.maximum(-np.minimum(cone, box), STEP_SHARE)
        return primal, dual

    trial = newton(-scaled, -products)
    primal, dual = lengths(trial)
    now = products.sum() + np.sum(values**2)
    after = np.vdot(point.primal + primal * trial.primal, point.dual + dual * trial.dual)
    after += np.vdot(scaled + primal * trial.M, scaled + dual * trial.S)
    level = np.clip((after / now) ** 2, 1e-4, 1) * now / count
    # After a short trial step, its second-order term is a poor guide.
    trust = min(1.0, 3 * min(primal, dual))
    cross = trust * (trial.M @ trial.S + trial.S @ trial.M) / (rows + columns)
    step = newton(
        level / rows * identity - scaled - cross,
        level - products - trust * trial.primal * trial.dual,
    )
    primal, dual = lengths(step)
    inverse = np.linalg.inv(R)
    M, S = point.M + primal * R @ step.M @ R.mT, point.S + dual * inverse.mT @ step.S @ inverse
    return _Point(
        (M + M.mT) / 2,
        (S + S.mT) / 2,
        point.primal + primal * step.primal,
        point.dual + dual * step.dual,
    )


def _newton_solver(
    svec: Svec, A: Floats, caps: Floats, point: _Point, R: Floats
) -> Callable[[Floats, Floats], _Point]:
    """Maps the wanted changes of scaled M + S and of the slack products to a step.

    The step's M and S are scaled by R.
    """
    (s, xi), (a, b) = point.primal, point.dual
    weight = 1 / (xi / b + s / a)
    T = block_diag(*map(svec.congruence, R))

    def normal_block(rows: slice) -> Floats:
        B = A[rows] * np.sqrt(weight[rows, None])
        return B.T @ B

    H = (
        T.T
        @ np.sum(parallel_map(normal_block, slices(len(A), 1 + min(7, A.size // 400_000))), 0)
        @ T
    )
    H[np.diag_indices_from(H)] += 1 + 1e-14 * np.diag(H)
    factor = cho_factor(H, check_finite=False)
    primal_residual = 1 - A @ svec.pack(point.M).ravel() - xi + s
    dual_residual = (svec.pack(np.eye(svec.width) - point.S).ravel() - a @ A) @ T
    box_residual = caps - a - b

    def solve(cone: Floats, products: Floats) -> _Point:
        shift = primal_residual + products[0] / a - (products[1] - xi * box_residual) / b
        wanted = svec.pack(cone).ravel() - dual_residual
        dm, da = np.zeros(len(T)), weight * shift
        for _ in range(2):  # the second pass is iterative refinement
            change = cho_solve(factor, wanted + da @ A @ T - dm, check_finite=False)
            dm += change
            da -= weight * (A @ (T @ change))
        dual = np.stack([da, box_residual - da])
        dM = svec.unpack(dm)
        return _Point(dM, cone - dM, (products - point.primal * dual) / point.dual, dual)

    return solve
