"""POLA's bound from the best mix of some dual points.

The bound squares the error in stationarity in the units of X, where it can be huge. A mix takes the
similar and the dissimilar weights apart, and may add a little to every similar pair, so it can
remove that error at a cost that is only linear.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import block_diag

from lmnn_sdp._types import Floats
from lmnn_sdp.programs.pola import POLAProblem, Scaling
from lmnn_sdp.programs.pola_pairs import Dual, Sums

from .mixing import Bundle, best_mix


def mixed(
    problem: POLAProblem, duals: Iterable[Dual], scaling: Scaling, size: float, allowance: float
) -> Dual:
    """`size` is the trace of a good metric in that `scaling`. b - 1 joins M as a last dimension."""
    duals = list(duals)
    duals.append(problem.pull(max(dual.sums.totals.max() for dual in duals)))
    totals, heights, H = (np.array(own) for own in zip(*(d.sums for d in duals), strict=True))
    used, units = np.nonzero(totals > 0), np.sqrt(scaling.ridge)
    if not len(kinds := used[1]):
        return duals[0]
    signs, d = 1 - 2 * kinds, len(units)
    blocks = zip(signs, H[used], totals[used], strict=True)
    S = np.array([[sign * block_diag(own * units, -total)] for sign, own, total in blocks])
    limits = heights[used] / problem.C * (kinds == [[0], [1]])
    bend = np.diag(np.append(scaling.stretch, 1.0))[None]
    bundle = Bundle(2 * kinds * totals[used], S, limits, np.zeros_like(bend), bend)
    shares: Floats = np.zeros(totals.shape)
    guess = np.diag(np.append(np.full(d, (size or 1.0) / d), 1.0))[None]
    shares[used] = best_mix(bundle, guess, allowance)
    sums = Sums(*(np.einsum("pk,pk...->k...", shares, own) for own in (totals, heights, H)))
    parts = [
        (share * factors, part)
        for share, dual in zip(shares, duals, strict=True)
        for factors, part in dual.parts
    ]
    return Dual(sums, tuple(parts))
