"""The solver of Weinberger & Saul (2009, Appendix A): projected subgradient descent on M.

The subgradient changes only through the triplets that turn active or inactive. Triplets that
have been active stay in the active set, and an exact search renews it every few steps. The
running average of mu x (triplet is active) serves as the dual weights.
"""

import numpy as np

from lmnn_sdp._limits import afford
from lmnn_sdp._types import Floats
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.core.patience import Patience
from lmnn_sdp.geometry.linalg import psd_factor, stack_maps
from lmnn_sdp.losses.hinge import Weights
from lmnn_sdp.losses.working_set import WorkingSet
from lmnn_sdp.programs.charge import Charge
from lmnn_sdp.programs.penalized import Penalized
from lmnn_sdp.result import Status

from .rounds import moved, weighted
from .start import Start

# The paper's schedule: a search every 10 steps; the step grows after a fall, halves after a rise.
STEPS_PER_SEARCH = 10
GROW, SHRINK = 1.01, 0.5
# The first step's length, relative to M.
FIRST_STEP = 0.1
WIDEN = 0.1
# Rounds in which neither the objective nor the bound gains tol / 10 before giving up.
PATIENCE = 30
# Share of the average that each round replaces: more forgets the start sooner, and is noisier.
FORGET = 0.1


def refusal(program: Penalized) -> str | None:
    singular = "its projections make M singular, where the penalty is infinite. Use solver='alm'."
    return singular if program.charge.full_rank else None


def solve(program: Penalized, start: Start, monitor: Monitor) -> Status | None:
    pairs: WorkingSet | None = None
    average: Floats = np.zeros(0)
    charge = program.charge
    step, L, best_L, patience = 0.0, start.L, start.L, Patience(PATIENCE, 1.0, monitor.tol / 10)
    while True:
        also = weighted(pairs, average)
        survey = program.survey(L, WIDEN, also=also, seconds=monitor.search_seconds)
        if survey.objective <= monitor.objective:
            best_L = L
        monitor.offer(L)
        monitor.record()
        if monitor.done:
            return None
        if patience.runs_out(monitor.gap) or (survey.crowded and L is best_L):
            return Status.MEMORY_BUDGET if survey.crowded else Status.STALLED
        if survey.crowded or survey.objective > 2 * monitor.objective:
            L, step = best_L, step / 10  # the steps were far too long for the active set
            continue
        share = 1.0 if pairs is None else FORGET
        average = moved(survey.working_set, pairs, average)
        pairs = survey.working_set
        L, step, weights = _descend(pairs, charge, L, step, monitor)
        average += share * (weights - average)
        charge = charge.recentred(L, monitor.tol * monitor.objective)
        monitor.offer_dual(charge.dual(Weights(survey, average)))


def _descend(
    pairs: WorkingSet, charge: Charge, L: Floats, step: float, monitor: Monitor
) -> tuple[Floats, float, Floats]:
    """Some steps on a fixed active set. Returns L, the step size, and the mean weights."""
    slacks = pairs.slacks(pairs.points.mapped(L))
    loss, active = charge.value(L) + np.sum(pairs.limits * slacks.clip(0)), slacks > 0
    G, times_active = pairs.gram(pairs.limits * active), np.zeros(active.shape)
    for _ in range(STEPS_PER_SEARCH):
        afford(20 * G.size * L.shape[2])
        M = L.mT @ L
        gradient = (charge.slope(M) - G) * (np.eye(M.shape[1]) if charge.diagonal else 1)
        if step == 0:
            size, slope = (max(float(np.linalg.norm(A)), 1) for A in (M, gradient))
            step = FIRST_STEP * (size / slope)
        L = stack_maps([psd_factor(block) for block in M - step * gradient])
        slacks = pairs.slacks(pairs.points.mapped(L))
        previous, loss = loss, charge.value(L) + np.sum(pairs.limits * slacks.clip(0))
        step *= GROW if loss <= previous else SHRINK
        G += _gram_of_changes(pairs, active, slacks > 0)
        active = slacks > 0
        times_active += active
        if monitor.time_left <= 0:
            break
    return L, step, pairs.limits * times_active / STEPS_PER_SEARCH


def _gram_of_changes(pairs: WorkingSet, before: np.ndarray, after: np.ndarray) -> Floats:
    changed, slots = np.divmod(np.flatnonzero(before != after), before.shape[1])
    points = pairs.points
    if len(changed) > len(points.X):
        return pairs.gram(pairs.limits * (after - before.astype(float)))
    X, caps = points.X[:, : points.width], pairs.caps[pairs.anchors[changed]]
    signs = np.where(after[changed, slots], caps, -caps)
    G = np.zeros((len(points.blocks), points.width, points.width))
    far, near = [end[changed] for end in pairs.far], pairs.near[:, pairs.anchors[changed], slots]
    for (a, b), weights in ((far, signs), (near, -signs)):
        V, parts = X[a] - X[b], points.part_of(b)
        for part in np.unique(parts):
            own = parts == part
            G[part] += (V[own].T * weights[own]) @ V[own]
    return G
