"""Relevant component analysis (Bar-Hillel, Hertz, Shental & Weinshall, 2005): a baseline."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_real, check_width, encode_labels
from lmnn_sdp.linalg import NULL_RATIO, column_spread, squared_norms, whiten
from lmnn_sdp.problems.pairs import centred, class_deviations

from ._base import MetricTransformer
from ._selection import choose

# What "auto" tries; the first is the fallback.
STRENGTHS = (0.0, 0.001, 0.01, 0.1, 1.0, 10.0)


class RCA(MetricTransformer):
    """Whiten the covariance within chunklets: sets of rows known to share a class.

    Parameters
    ----------
    n_components : int, optional
        Keep this many outputs: those that vary most over all rows, relative to within chunklets.
    regularization : float or "auto", default="auto"
        This multiple of its mean diagonal entry is added to the covariance's diagonal; 0 is plain
        RCA. "auto" chooses it on held-out rows. Even at 0 the metric is finite: a direction in
        which no chunklet varies gets the largest weight that any other has.
    random_state : int, RandomState or None, default=0
        Decides which rows are held out.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, in the units of X, by falling output variance and with fixed signs.
    regularization_ : float
        The strength used.

    Examples
    --------
    >>> X = [[0, 0], [0, 4], [1, 1], [1.1, 5], [7, 7]]
    >>> RCA().fit(X, chunks=[0, 0, 1, 1, -1]).transform(X).shape
    (5, 2)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        regularization: float | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.regularization = regularization
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, *, chunks: ArrayLike | None = None
    ) -> Self:
        """Learn from class labels `y`, each class being one chunklet, or from `chunks`.

        `chunks` holds each row's chunklet as an integer, negative for a row in none. A negative
        label in `y` is a class like any other.
        """
        if chunks is None:
            X, _, codes = self._check_training(X, y)
            rows = X
        elif y is None:
            X = self._check_rows(X, reset=True)
            rows, codes = _in_chunklets(X, chunks)
        else:
            raise ValueError("Pass either the labels y or chunks=, not both.")
        check_width(X)
        self._check_n_components(X.shape[1])
        strength = self.regularization
        if strength == "auto":
            strength = choose(STRENGTHS, _path, rows, codes, random_state=self.random_state)
        self.regularization_ = check_real("regularization", strength, 0)
        self._set_components(_whitening(X, _covariance(rows, codes), self.regularization_), X)
        return self


def _in_chunklets(X: Floats, chunks: ArrayLike) -> tuple[Floats, Ints]:
    names, codes = encode_labels(chunks, len(X), "chunks")
    if names.dtype.kind not in "iuf":
        raise ValueError("chunks must be integers, negative for a row in no chunklet.")
    kept = ((names >= 0) & (np.bincount(codes) > 1))[codes]
    if not kept.any():
        raise ValueError("No chunklet has two rows, so there is nothing to learn from.")
    return X[kept], np.unique(codes[kept], return_inverse=True)[1]


def _covariance(X: Floats, codes: Ints) -> Floats:
    deviations = class_deviations(X, codes)
    return deviations.T @ deviations / np.count_nonzero(np.bincount(codes)[codes] > 1)


def _path(X: Floats, codes: Ints) -> Iterator[Floats]:
    covariance = _covariance(X, codes)
    return (_whitening(X, covariance, strength) for strength in STRENGTHS)


def _whitening(X: Floats, covariance: Floats, strength: float) -> Floats:
    X = centred(X)
    covariance = covariance + strength * np.diag(covariance).mean() * np.eye(len(covariance))
    scale = np.where(covariance.diagonal() > 0, np.sqrt(covariance.diagonal()), column_spread(X))
    W, null = whiten(covariance / np.outer(scale, scale))
    # Of the directions in which no chunklet varies, keep those in which the rows do.
    _, sizes, axes = np.linalg.svd((X / scale) @ null, full_matrices=False)
    varying = null @ axes[sizes**2 > NULL_RATIO * len(X)].T
    largest = np.sqrt(squared_norms(W.T).max(initial=0.0)) or 1.0
    return np.hstack([W, largest * varying]).T / scale
