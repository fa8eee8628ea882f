"""Exact nearest rows, by ball tree or brute force, with ties going to the lower row index."""

from collections.abc import Iterator

import numpy as np
from sklearn.neighbors import NearestNeighbors

from lmnn_sdp._threads import single_threaded_blas
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.geometry.linalg import squared_norms

SEARCHES = ("auto", "ball-tree", "brute")
# A tree prunes well only in few dimensions, and needs enough rows to repay building it.
TREE_MAX_FEATURES = 4
TREE_MIN_ROWS = 5_000
TREE_MIN_QUERIES = 500
# Entries of the differences held at once: memory against the number of calls.
BLOCK_ENTRIES = 4_000_000
# Up to this many entries, ranking every row is quicker than setting up an index.
DIRECT_ENTRIES = 300_000


def nearest_rows(pool: Floats, queries: Floats, k: int, search: str) -> tuple[Ints, Floats]:
    """The min(k, len(pool)) rows of `pool` nearest each query, and their squared distances."""
    n, d = pool.shape
    k = min(k, n)
    if search != "ball-tree" and len(queries) * n * d <= DIRECT_ENTRIES:
        distances = squared_norms(queries[:, None] - pool)
        rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
        return rows, np.take_along_axis(distances, rows, axis=1)

    if search == "auto":
        pays = d <= TREE_MAX_FEATURES and n >= TREE_MIN_ROWS and len(queries) >= TREE_MIN_QUERIES
        search = "ball-tree" if pays else "brute"
    centre = pool.mean(axis=0)
    centred = queries - centre
    index = NearestNeighbors(algorithm=search.replace("-", "_")).fit(pool - centre)
    rounding = 16 * (d + 2) * np.finfo(float).eps

    # The index only proposes candidates. A query is settled once its farthest candidate is clearly
    # beyond its k-th, since no row left out can then tie or win; the others ask for more.
    rows, distances = np.empty((len(queries), k), np.intp), np.empty((len(queries), k))
    unsettled, width = np.ones(len(queries), bool), 2 * k + 1
    while unsettled.any():
        width = min(width, n)
        pending, step = np.flatnonzero(unsettled), max(1, BLOCK_ENTRIES // (width * d))
        for start in range(0, len(pending), step):
            block = pending[start : start + step]
            with single_threaded_blas():
                found = index.kneighbors(centred[block], width, return_distance=False)
            exact = squared_norms(queries[block, None] - pool[found])
            order = np.lexsort((found, exact))[:, :k]
            rows[block] = np.take_along_axis(found, order, axis=1)
            distances[block] = np.take_along_axis(exact, order, axis=1)
            farthest = exact.max(axis=1)
            noise = rounding * (squared_norms(centred[block]) + farthest)
            unsettled[block] = (width < n) & (farthest <= distances[block, -1] + noise)
        width *= 4
    return rows, distances


def all_distances(queries: Floats, pool: Floats) -> Floats:
    """Squared distances by one product. The origin is a row, so whole numbers stay exact."""
    queries, pool = queries - pool[0], pool - pool[0]
    D = (-2 * queries) @ pool.T
    D += squared_norms(pool)
    D += squared_norms(queries)[:, None]
    return np.maximum(D, 0, out=D)


def strips(n_queries: int, width: int) -> list[slice]:
    """Blocks of queries, each of which needs `width` entries."""
    step = max(1, BLOCK_ENTRIES // width)
    return [slice(start, start + step) for start in range(0, n_queries, step)]


def ranked_blocks(
    queries: Floats, pool: Floats, k: int, groups: tuple[Ints, Ints] | None = None
) -> Iterator[tuple[slice, Ints]]:
    """Blocks of queries with their min(k, len(pool)) nearest rows, for a k of any size.

    With the `groups` of the queries and of the pool, a query skips its own, and -1 pads.
    """
    k = min(k, len(pool))
    for block in strips(len(queries), len(pool)):
        D = all_distances(queries[block], pool)
        if groups is not None:
            D[groups[0][block, None] == groups[1]] = np.inf
        last = np.partition(D, k - 1, axis=1)[:, k - 1, None]
        taken, tied = last > D, last == D
        taken |= tied & (tied.cumsum(axis=1) <= k - taken.sum(axis=1, keepdims=True))
        rows, distances = np.nonzero(taken)[1].reshape(-1, k), D[taken].reshape(-1, k)
        rows[np.isinf(distances)] = -1
        yield block, np.take_along_axis(rows, distances.argsort(axis=1, kind="stable"), axis=1)


def targets_apart(X: Floats, codes: Ints, groups: Ints, k: int) -> Ints:
    """Each row's k nearest classmates outside its group, padded with -1."""
    targets = np.full((len(X), k), -1)
    for members in np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1]):
        own = groups[members]
        for block, found in (
            ranked_blocks(X[members], X[members], k, (own, own)) if len(own) else ()
        ):
            targets[members[block], : found.shape[1]] = np.where(found >= 0, members[found], -1)
    return targets
