"""The working-set loop around a solver of small SDPs: search, solve the restriction, certify.

Triplets near their margin are stated one by one. Those deep inside it are folded into groups
that share one weight. Either way the restriction is a relaxation, so its weights prove a bound
for the whole program.
"""

from collections.abc import Callable

import numpy as np

from lmnn_sdp._types import Floats
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.geometry.linalg import psd_factor
from lmnn_sdp.losses.lmnn import LMNNProblem
from lmnn_sdp.losses.working_set import PairList, WorkingSet
from lmnn_sdp.programs.restriction import Restriction
from lmnn_sdp.result import Status

from .factor import stack_maps

# (restriction, a guess of M, relative accuracy) -> (M, weights), or None on failure.
RestrictedSolver = Callable[[Restriction, Floats, float], tuple[Floats, Floats] | None]

# A round is dear, so each search looks well beyond the perimeters.
WIDEN = 0.4
# Rounds without a gain of a tenth in the gap before giving up.
PATIENCE = 8
# While the restriction is too coarse it grows by this factor a round.
GROWTH = 2


def solve_in_rounds(
    problem: LMNNProblem,
    L: Floats,
    monitor: Monitor,
    solve: RestrictedSolver,
    capacity: float,
    limit: float,
) -> Status | None:
    """The first restriction states up to `capacity` triplets one by one, and none over `limit`."""
    best_L, best = L, np.inf
    pairs: WorkingSet | None = None
    weights: Floats = np.zeros(0)
    accuracy, least_gap, idle = monitor.tol / 10, np.inf, 0
    while True:
        also = weighted(pairs, weights, problem.mu)
        survey = problem.survey(L, WIDEN, also=also, seconds=monitor.search_seconds)
        monitor.offer_primal(survey.objective, survey.query.maps)
        monitor.record()
        if monitor.done:
            return None
        gap = monitor.objective - monitor.lower_bound
        least_gap, idle = (gap, 0) if gap < 0.9 * least_gap else (least_gap, idle + 1)
        if survey.crowded:
            if pairs is None or idle >= PATIENCE:
                return Status.MEMORY_BUDGET
            L = _between(best_L, L)
            continue
        if idle >= PATIENCE:
            return Status.STALLED
        if survey.objective < best:
            best_L, best = L, survey.objective
        weights = moved(survey.working_set, pairs, weights)
        pairs = survey.working_set
        restriction = Restriction.choose(problem, pairs, [L, best_L], weights, capacity)
        answer = solve(restriction, best_L.swapaxes(1, 2) @ best_L, accuracy)
        if answer is None:
            return Status.STALLED
        weights = restriction.unfold(answer[1])
        proof = problem.prove(survey, weights)
        monitor.offer_dual(proof.bound, proof)
        L = _low_rank_factor(restriction, answer[0], monitor.tol)
        value = restriction.value(L)
        if value - proof.bound > monitor.tol / 2 * max(value, 1):
            accuracy /= 10
        capacity = min(GROWTH * capacity, limit)


def weighted(pairs: WorkingSet | None, weights: Floats, mu: float) -> PairList | None:
    """The pairs that bear weight: a search must keep them, or the rounds may cycle."""
    return None if pairs is None else pairs.chosen(weights.max(axis=1) > 1e-7 * mu)


def moved(new: WorkingSet, old: WorkingSet | None, weights: Floats) -> Floats:
    """The weights of the old working set, if there was one, on the new."""
    return np.zeros((len(new), new.targets.shape[1])) if old is None else new.carried(old, weights)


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
