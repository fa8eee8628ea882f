"""Relevant component analysis (Bar-Hillel, Hertz, Shental & Weinshall, 2005)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_training_rows, warn

from ._base import RowLearner, check_rank, padded
from ._inputs import read_labels
from ._whitening import deviations, whitening
from .constraints import OLD, Constraints


@dataclass(repr=False, eq=False)
class RCA(RowLearner):
    """Whiten the covariance within chunks: sets of rows known to share a class.

    `n_components` keeps the outputs that vary most between chunks.

    Examples
    --------
    >>> X = [[0, 0], [0, 4], [1, 1], [3, 1], [7, 7]]
    >>> RCA().fit(X, [0, 0, 1, 1, -1]).get_mahalanobis_matrix().diagonal().round(6)
    array([2. , 0.5])
    """

    n_components: int | None = None
    preprocessor: Any = None

    def fit(self, X: ArrayLike, chunks: ArrayLike) -> Self:
        """`chunks` holds each row's chunk, or -1 for a row in none."""
        X, chunks = self._rows_and(X, chunks)
        self.components_ = _relevant(X, read_labels(chunks, len(X), "chunks"), self.n_components)
        return self


@dataclass(repr=False, eq=False)
class RCA_Supervised(RowLearner):
    """`RCA` on `n_chunks` random chunks, each of `chunk_size` rows of one class."""

    n_components: int | None = None
    n_chunks: int = 100
    chunk_size: int = 2
    preprocessor: Any = None
    random_state: Any = None
    num_chunks: Any = OLD

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """A negative label marks a row as unlabelled."""
        X, y = self._rows_and(X, y)
        if len(X) < 2:
            raise ValueError("X has 1 sample, and a chunk needs two.")
        constraints = Constraints(read_labels(y, len(X)))
        chunks = constraints.chunks(self._setting("num_chunks"), self.chunk_size, self.random_state)
        self.components_ = _relevant(X, chunks, self.n_components)
        return self


def _relevant(X: Floats, chunks: Ints, n_components: Any) -> Floats:
    rank, d = check_rank(n_components, X.shape[1]), X.shape[1]
    X, chunks = check_training_rows(X)[chunks >= 0], chunks[chunks >= 0]
    L = whitening(deviations(X, chunks), X) * np.sqrt(len(X)) if len(X) else X
    if len(L) == 0:
        raise ValueError("No chunk has two different rows, so there is nothing to learn from.")
    if len(L) < d:
        warn(
            f"The chunks vary in only {len(L)} of {d} dimensions, and the metric ignores the "
            "others. Give more or larger chunks, or reduce the features with PCA."
        )
    if rank < d:
        Z = (X - X.mean(axis=0)) @ L.T
        return padded(np.linalg.eigh(Z.T @ Z)[1].T[::-1][:rank] @ L, rank)
    left, _, right = np.linalg.svd(L, full_matrices=False)
    return right.T @ left.T @ L  # the symmetric map with that metric
