"""Local Fisher discriminant analysis (Sugiyama, 2007), as metric-learn computes it.

That departs from the paper in two ways, which are kept so that both give one metric. The rows'
local scales are their distances to one row of their class, in the order that `np.partition`
leaves them. And each eigenvalue is larger by 2.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import FAR_OUT, check_integer, check_training_rows, warn
from lmnn_sdp.geometry.linalg import squared_norms
from lmnn_sdp.geometry.rounding import BLOCK_ENTRIES

from ._base import RowLearner, check_rank, padded
from ._inputs import labelled
from ._whitening import covariance_whitening

EMBEDDINGS = ("weighted", "orthonormalized", "plain")
USUAL_K = 7
# The least local scatter of a direction, as a share of its whole scatter.
LEAST_SCATTER = 1e-12


@dataclass(repr=False, eq=False)
class LFDA(RowLearner):
    """The directions that part the classes most, relative to the scatter of nearby classmates.

    `k` sets the local scale, and is below the number of features. `embedding_type` is "weighted"
    (by the root of each eigenvalue), "orthonormalized" or "plain".
    """

    n_components: int | None = None
    k: int | None = None
    embedding_type: str = "weighted"
    preprocessor: Any = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """The label -1 marks a row as unlabelled."""
        if self.embedding_type not in EMBEDDINGS:
            raise ValueError(
                f"embedding_type must be one of {EMBEDDINGS}, not {self.embedding_type!r}."
            )
        X, codes = labelled(*self._rows_and(X, y))
        check_training_rows(X)
        rank, d = check_rank(self.n_components, X.shape[1]), X.shape[1]
        k = min(USUAL_K, d - 1) if self.k is None else check_integer("k", self.k, 0)
        if k >= d:
            warn(f"k={k} is lowered to {d - 1}, as X has {d} features.")
        values, L = _discriminants(X, codes, min(k, d - 1))
        if self.embedding_type == "weighted":
            L = np.sqrt(values)[:, None] * L
        L = padded(L[:rank], rank)
        self.components_ = np.linalg.qr(L.T)[0].T if self.embedding_type == EMBEDDINGS[1] else L
        return self


def _discriminants(X: Floats, codes: Ints, k: int) -> tuple[Floats, Floats]:
    """The falling eigenvalues, and their directions as rows."""
    n, white = len(X), covariance_whitening(X)
    Z = (X - X.mean(axis=0)) @ white.T
    between, within = Z.T @ Z, np.zeros((len(white),) * 2)
    for code in range(codes.max() + 1):
        rows, own = X[codes == code], Z[codes == code]
        k, own = min(k, len(own) - 1), own - own.mean(axis=0)
        local = _local_scatter(rows, own, k)
        between += (local - len(own) * own.T @ own) / n
        within += local / len(own)
    sizes, axes = np.linalg.eigh(within)
    W = axes / np.sqrt(np.maximum(sizes, LEAST_SCATTER * n))
    values, vectors = np.linalg.eigh(W.T @ (between + within) @ W)
    return np.maximum(values[::-1], 0), (W @ vectors).T[::-1] @ white


def _local_scatter(X: Floats, Z: Floats, k: int) -> Floats:
    """Σ affinity x (z - z')(z - z')' over the pairs of one class, with affinities from X."""
    # An offset would drown the distances. A small one stays, since rounding settles their ties.
    X = X - np.where(np.abs(X[0]) > FAR_OUT * np.ptp(X, axis=0), X[0], 0)
    norms, step = squared_norms(X), max(4 * BLOCK_ENTRIES // len(X), k + 1)
    scatter, scales = np.zeros((Z.shape[1],) * 2), np.zeros(0)
    for start in range(0, len(X), step):
        block = slice(start, start + step)
        D = np.maximum(-2 * (X[block] @ X.T) + norms[block, None] + norms, 0)
        np.fill_diagonal(D[:, block], 0)
        if start == 0:
            scales = np.sqrt(np.partition(D[:, k] if len(D) == len(X) else D[k], k))
        inverse = np.divide(1, scales, np.zeros(len(X)), where=scales > 0)
        D *= -inverse[block, None] * inverse
        A = np.exp(np.maximum(D, -100, out=D), out=D)
        A[:, scales == 0] = A[scales[block] == 0] = 0
        np.fill_diagonal(A[:, block], 0)
        scatter += Z[block].T @ (A.sum(axis=1)[:, None] * Z[block] - A @ Z)
    return scatter
