"""POLA's online algorithm: project on one pair's constraint, then on the admissible set.

It is not a method for the batch program, which only scores it. Its relaxation γ is 1 / (2C), the
value at which a step is that of a squared hinge of weight C.
"""

import numpy as np
from scipy.linalg import eigh

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.geometry.linalg import psd_factor
from lmnn_sdp.programs.pola import NEGLIGIBLE, POLAProblem, Start
from lmnn_sdp.result import Status

# Pairs between two looks at the clock, at most, and the operations that they may take.
PAIRS_PER_CHECK, WORK_PER_CHECK = 100, 1e9


def update(
    M: Floats, threshold: float, X: Floats, pairs: Ints, signs: Floats, C: float
) -> tuple[float, Floats]:
    """Take `pairs` in order, changing M in place. Returns the new threshold and each step."""
    steps = np.zeros(len(pairs))
    for index, ((a, b), sign) in enumerate(zip(pairs.tolist(), signs.tolist(), strict=True)):
        v = X[a] - X[b]
        loss = 1 - sign * (threshold - v @ M @ v)
        if loss <= 0:
            continue
        steps[index] = step = loss / (1 + (v @ v) ** 2 + 1 / (2 * C))
        M -= sign * step * np.outer(v, v)
        threshold = max(threshold + sign * step, 1.0)
        if sign > 0:
            # Taking off a matrix of rank one leaves at most one negative eigenvalue.
            (value,), vector = eigh(M, subset_by_index=(0, 0), check_finite=False)
            M -= min(value, 0) * (vector @ vector.T)
    return float(threshold), steps


def refusal(program: POLAProblem) -> None:
    return None


def solve(problem: POLAProblem, start: Start, monitor: Monitor) -> Status | None:
    """One iteration is a pass in random order. A pair's weight is the sum of its steps."""
    from sklearn.utils import check_random_state

    random = check_random_state(start.random_state)
    axes = problem.axes
    K = start.L @ axes.directions
    M, threshold, weights = K.T @ K, start.threshold, start.weights.copy()
    step = int(np.clip(WORK_PER_CHECK / len(M) ** 3, 1, PAIRS_PER_CHECK))
    while not monitor.done:
        order = random.permutation(len(problem.pairs))
        for first in range(0, len(order), step):
            batch = order[first : first + step]
            pairs, signs = problem.pairs[batch], problem.signs[batch]
            threshold, steps = update(M, threshold, axes.rows, pairs, signs, problem.C)
            weights[batch] += steps
            if monitor.done:
                break
        primal = psd_factor(M, NEGLIGIBLE) @ axes.directions.T, threshold
        monitor.offer(primal)
        monitor.offer_dual(problem.best_multiple(weights))
        monitor.record()
    return None
