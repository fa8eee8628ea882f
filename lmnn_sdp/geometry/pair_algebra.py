"""Operations on lists of index pairs, compiled or in NumPy. Compiled, matrices come `padded`."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from lmnn_sdp._threads import n_threads, parallel_map, slices
from lmnn_sdp._types import Floats, Ints

from .linalg import squared_norms

# Entries of the differences that NumPy holds at a time: cache use against calls.
CHUNK_ENTRIES = 1 << 16


def pair_distances(A: Floats, B: Floats, a: Ints, b: Ints, compiled: bool = False) -> Floats:
    """|A[a] - B[b]|^2, from the differences, so with no cancellation."""
    out = np.empty(len(a), A.dtype)
    if compiled:
        from . import kernels

        kernels.pair_distances(A, B, a, b, out)
    else:
        for part in slices(len(a), 1 + len(a) * A.shape[1] // CHUNK_ENTRIES):
            V = A.take(a[part], axis=0)
            V -= B.take(b[part], axis=0)
            out[part] = squared_norms(V)
    return out


def add_laplacian_product(
    Y: Floats, Z: Floats, a: Ints, b: Ints, weights: Floats, compiled: bool
) -> None:
    """Add to Y the matrix for which Z'Y = sum of weight (Z[a] - Z[b])(Z[a] - Z[b])'."""
    if compiled:
        from . import kernels

        kernels.add_laplacian_product(Y, Z, a, b, weights)
    else:
        n = len(Z)
        edges = sparse.coo_array((weights, (a, b)), shape=(n, n))
        degrees = np.bincount(a, weights, n) + np.bincount(b, weights, n)
        Y += degrees[:, None] * Z - edges @ Z - edges.T @ Z


def laplacian_product(Z: Floats, a: Ints, b: Ints, weights: Floats, compiled: bool) -> Floats:
    """As `add_laplacian_product`, from zero and on all threads."""

    def share(part: slice) -> Floats:
        Y = np.zeros_like(Z)
        add_laplacian_product(Y, Z, a[part], b[part], weights[part], compiled)
        return Y

    Y, *others = parallel_map(share, slices(len(a), scatter_threads(len(a), Z) if compiled else 1))
    for other in others:
        Y += other
    return Y


def scatter_threads(n_pairs: int, Z: Floats) -> int:
    """Each thread fills a copy of Z, which pays only if it has more pairs than Z has rows."""
    return max(1, min(n_threads(), n_pairs // len(Z), n_pairs * Z.shape[1] // 200_000))


def group_by_row(
    chunks: Sequence[tuple[Ints, Ints]], n_rows: int, compiled: bool
) -> tuple[Ints, Ints]:
    """Chunks of (rows, values) as each row's start, and the values in order of row."""
    starts = np.zeros(n_rows + 1, np.int64)
    for rows, _ in chunks:
        np.add.at(starts[1:], rows, 1)
    np.cumsum(starts, out=starts)
    out = np.empty(starts[-1], np.int32)
    if compiled:
        from . import kernels

        cursors = starts.copy()
        for rows, values in chunks:
            kernels.group_by_row(rows, values, cursors, out)
    elif chunks:
        rows, values = (np.concatenate(column) for column in zip(*chunks, strict=True))
        out[:] = values[np.argsort(rows, kind="stable")]
    return starts, out


def row_of_each(starts: Ints) -> Ints:
    return np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
