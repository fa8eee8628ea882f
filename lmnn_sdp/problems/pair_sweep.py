"""One pass over the dissimilar pairs: all that MMC's objective, gradient and bound need."""

from typing import NamedTuple

import numpy as np

from lmnn_sdp._threads import parallel_map
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.linalg import squared_norms

from .pairs import ClassPairs, Pairs, pair_distances, pair_scatter

# A tile of pairs: small enough to stay in cache between its passes, large enough for BLAS.
TILE_ROWS, TILE_COLUMNS = 128, 512
# The work is cut the same way on any number of threads, so sums are rounded the same way.
N_TASKS = 16
# Below this many rows, threads cost more than they save.
ROWS_FOR_THREADS = 1_000
# The least s_p, relative to the spread of the rows. Lower tightens the bound where rows coincide;
# higher keeps 1 / s_p from magnifying rounding.
FLOOR = 1e-7


class Sweep(NamedTuple):
    """With r_p = |z_a - z_b| and s_p = max(r_p, floor): Σ r_p, Σ s_p and H = Σ C_p / s_p."""

    distance_sum: float
    floored_sum: float
    H: Floats


def sweep(X: Floats, Z: Floats, pairs: Pairs) -> Sweep:
    """Distances come from the rows of Z and the outer products C_p from X. Both are centred."""
    floor = FLOOR * (np.sqrt(squared_norms(Z).mean()) or 1.0)
    if isinstance(pairs, ClassPairs):
        order, class_ends = pairs.by_class
        return _sweep_classes(X[order], Z[order], class_ends, floor)
    distances = np.sqrt(pair_distances(Z, pairs.dissimilar))
    floored = np.maximum(distances, floor)
    return Sweep(distances.sum(), floored.sum(), pair_scatter(X, pairs.dissimilar, 1 / floored))


def _sweep_classes(X: Floats, Z: Floats, class_ends: Ints, floor: float) -> Sweep:
    """Pair each row with the rows of all later classes, a tile at a time.

    H is X'(degrees - W - W')X for the weights W = 1 / s, so only WX and the degrees are kept.
    """
    n = len(X)
    norms, ones = squared_norms(Z)[:, None], np.ones((n, 1))
    # With these columns added, one product gives squared distances, and another WX and row sums.
    left, right = np.hstack([-2 * Z, norms, ones]), np.hstack([Z, ones, norms])
    extended = np.hstack([X, ones])
    products = np.zeros_like(extended)

    def run(starts: range) -> tuple[float, float, Floats]:
        floored_sum, raised_by, column_sums = 0.0, 0.0, np.zeros(n)
        for start in starts:
            rows = slice(start, start + TILE_ROWS)
            ends = class_ends[rows, None]
            for first in range(ends[0, 0], n, TILE_COLUMNS):
                columns = slice(first, first + TILE_COLUMNS)
                tile = left[rows] @ right[columns].T
                excluded = np.arange(n)[columns] < ends if first < ends[-1, 0] else None
                if excluded is not None:
                    tile[excluded] = np.inf
                if tile.min() < floor**2:
                    close = tile < floor**2
                    raised_by += (floor - np.sqrt(np.maximum(tile[close], 0))).sum()
                    tile[close] = floor**2
                np.sqrt(tile, out=tile)
                floored_sum += tile.sum(where=True if excluded is None else ~excluded)
                np.divide(1.0, tile, out=tile)
                products[rows] += tile @ extended[columns]
                column_sums[columns] += ones[rows, 0] @ tile
        return floored_sum, raised_by, column_sums

    starts = range(0, n, TILE_ROWS)
    if n < ROWS_FOR_THREADS:
        parts = [run(starts)]
    else:
        parts = list(parallel_map(run, [starts[task::N_TASKS] for task in range(N_TASKS)]))
    floored_sum, raised_by, column_sums = (sum(values) for values in zip(*parts, strict=True))
    degrees = products[:, -1] + column_sums
    half = X.T @ (degrees[:, None] / 2 * X - products[:, :-1])
    return Sweep(floored_sum - raised_by, floored_sum, half + half.T)
