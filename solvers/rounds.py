"""The working-set loop around a solver of small SDPs: search, solve the restriction, certify.

Triplets near their margin are stated one by one. Those deep inside it are folded into groups
that share one weight. Either way the restriction is a relaxation, so its weights prove a bound
for the whole program.
"""

from collections.abc import Callable

import numpy as np

from lmnn_sdp._types import Floats
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.core.patience import Patience
from lmnn_sdp.geometry.linalg import psd_factor, stack_maps
from lmnn_sdp.losses.hinge import Weights
from lmnn_sdp.losses.working_set import PairList, WorkingSet
from lmnn_sdp.programs.charge import Charge
from lmnn_sdp.programs.penalized import Penalized
from lmnn_sdp.programs.restriction import Restriction
from lmnn_sdp.result import Status

# (restriction, a guess of M, relative accuracy) -> (M, weights, its charge), or None on failure.
RestrictedSolver = Callable[[Restriction, Floats, float], tuple[Floats, Floats, Charge] | None]

# A round is dear, so each search looks well beyond the perimeters.
WIDEN = 0.4
# Rounds without a gain of a tenth in the gap before giving up.
PATIENCE = 8
# While the restriction is too coarse it grows by this factor a round.
GROWTH = 2


def joint_width(program: Penalized) -> int:
    """The width of one full metric whose restrictions cost about as much."""
    width = program.frame.W.shape[2]
    return round((2 * width) ** 0.5 if program.diagonal and program.charge.folded else width)


def too_wide(program: Penalized, limit: int) -> str | None:
    if joint_width(program) <= limit:
        return None
    return (
        f"it has {program.frame.W.shape[2]} dimensions, above the limit of {limit}. "
        "Use solver='alm', or reduce the features with PCA."
    )


def solve_in_rounds(
    program: Penalized,
    L: Floats,
    monitor: Monitor,
    solve: RestrictedSolver,
    usual: int,
    entries: int,
) -> Status | None:
    """A first restriction states the `usual` number of terms singly, but at least 3 an unknown.

    It grows until its terms times the unknowns of one metric reach `entries`.
    """
    columns = L.shape[2] if program.diagonal else L.shape[2] * (L.shape[2] + 1) // 2
    capacity = max(usual, 3 * len(L) * columns) if program.all_pairs is None else np.inf
    limit = max(capacity, entries // max(columns, 100))
    best_L, best, accuracy, patience = L, np.inf, monitor.tol / 10, Patience(PATIENCE)
    pairs: WorkingSet | None = None
    weights: Floats = np.zeros(0)
    charge = program.charge
    while True:
        also = weighted(pairs, weights)
        survey = program.survey(L, WIDEN, also=also, seconds=monitor.search_seconds)
        monitor.offer(L)
        monitor.record()
        if monitor.done:
            return None
        if patience.runs_out(monitor.objective - monitor.lower_bound):
            return Status.MEMORY_BUDGET if survey.crowded else Status.STALLED
        if survey.crowded:
            if pairs is None:
                return Status.MEMORY_BUDGET
            L = _between(best_L, L)
            continue
        if survey.objective < best:
            best_L, best = L, survey.objective
        weights = moved(survey.working_set, pairs, weights)
        pairs = survey.working_set
        restriction = Restriction.choose(charge, pairs, [L, best_L], weights, capacity)
        answer = solve(restriction, best_L.swapaxes(1, 2) @ best_L, accuracy)
        if answer is None:
            return Status.STALLED
        weights, charge = restriction.unfold(answer[1]), answer[2]
        bound = monitor.offer_dual(charge.dual(Weights(survey, weights)))
        L = _low_rank_factor(restriction, answer[0], monitor.tol)
        value = restriction.value(L)
        if value - bound > monitor.tol / 2 * max(value, 1):
            accuracy /= 10
        capacity = min(GROWTH * capacity, limit)


def weighted(pairs: WorkingSet | None, weights: Floats) -> PairList | None:
    """The pairs that bear weight: a search must keep them, or the rounds may cycle."""
    return None if pairs is None else pairs.chosen((weights / pairs.limits).max(axis=1) > 1e-7)


def moved(new: WorkingSet, old: WorkingSet | None, weights: Floats) -> Floats:
    """The weights of the old working set, if there was one, on the new."""
    return np.zeros(new.shape) if old is None else new.carried(old, weights)


def _between(A: Floats, B: Floats) -> Floats:
    """A factor of the mean of two metrics."""
    return stack_maps([psd_factor((a.T @ a + b.T @ b) / 2) for a, b in zip(A, B, strict=True)])


def _low_rank_factor(restriction: Restriction, M: Floats, tol: float) -> Floats:
    """Solvers return tiny eigenvalues for zero ones: drop as many as costs next to nothing."""
    full = stack_maps([psd_factor(block) for block in M])
    value = restriction.value(full)
    for floor in (1e-3, 1e-5, 1e-8):
        L = stack_maps([psd_factor(block, floor) for block in M])
        if restriction.value(L) <= value + tol / 100 * max(value, 1):
            return L
    return full
