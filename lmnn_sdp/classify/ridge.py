"""A vote whose weights are solved for: kernel ridge regression of the labels on the neighbours.

With K the similarities among the voters and s a query's similarities to them, the voters' weights
are (K + ridge I)^-1 s. So a crowd of near copies shares one vote, and what the weights lack of 1
goes by the classes' sizes.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from lmnn_sdp._types import Floats, Ints

from ._nearest import all_distances, ranked_blocks, strips
from .votes import DOUBT, LEAST_EXPONENT

# Up to this many training rows all vote, at a cost cubic in them. Beyond, each query's nearest do.
ALL_ROWS = 7_000
NEAREST_ROWS = 100
# Blocks this many times smaller than usual stay in the cache.
IN_CACHE = 128


class Similarity(NamedTuple):
    """The mean of a Gaussian and a Laplace kernel: smooth trends, and sharp local detail.

    If `smooth`, a Gaussian alone. It is twice as wide, to make up for the other's long reach.
    """

    bandwidth: float
    smooth: bool = False

    def __call__(self, distances: Floats) -> Floats:
        if self.smooth:
            return _decay(distances / (2 * self.bandwidth))
        both = _decay(distances / self.bandwidth)
        both += _decay(np.sqrt(distances / (4 * self.bandwidth)))
        return np.divide(both, 2, out=both)


def _decay(A: Floats) -> Floats:
    return np.exp(np.maximum(np.negative(A, out=A), LEAST_EXPONENT, out=A), out=A)


class RidgeVote:
    """Rows are in the learned space. Each method gives scores, of which `shares` makes a vote."""

    def __init__(self, Z: Floats, codes: Ints, n_classes: int) -> None:
        self.Z = Z
        labels = np.equal.outer(codes, np.arange(n_classes))
        self.sizes = labels.mean(axis=0)
        self.labels = labels - self.sizes
        self._kept: tuple[Similarity, Floats] | None = None

    def coefficients(self, alike: Similarity, ridge: float) -> Floats:
        """What each training row adds to the scores, for each unit of its similarity."""
        if self._kept is None or self._kept[0] != alike:
            self._kept = alike, self._similarities(self.Z, alike)
        K = self._kept[1].copy()
        K.flat[:: len(K) + 1] += ridge
        return cho_solve(cho_factor(K.T, overwrite_a=True, check_finite=False), self.labels)

    def scores(self, queries: Floats, alike: Similarity, coefficients: Floats) -> Floats:
        blocks = (queries[block] for block in strips(len(queries), len(self.Z)))
        return np.vstack([self._similarities(rows, alike) @ coefficients for rows in blocks])

    def voters(self, queries: Floats) -> Ints:
        return np.vstack([rows for _, rows in ranked_blocks(queries, self.Z, NEAREST_ROWS)])

    def local_scores(
        self, queries: Floats, voters: Ints, alike: Similarity, ridge: float
    ) -> Floats:
        k, scores = voters.shape[1], []
        for block in strips(len(queries), IN_CACHE * k * (k + self.Z.shape[1] + len(self.sizes))):
            V = self.Z[voters[block]] - queries[block, None]
            products = V @ V.mT
            own = np.einsum("qii->qi", products)
            D = np.maximum(own[:, None] + own[..., None] - 2 * products, 0)
            K = alike(D) + ridge * np.eye(k)
            weights = np.linalg.solve(K, alike(own)[..., None])
            scores.append((weights.mT @ self.labels[voters[block]])[:, 0])
        return np.vstack(scores)

    def shares(self, scores: Floats) -> Floats:
        """The nearest probabilities, since weights may be negative. None is quite 0."""
        shares = self.sizes + scores
        ordered = -np.sort(-shares, axis=1)
        cuts = (ordered.cumsum(axis=1) - 1) / np.arange(1, shares.shape[1] + 1)
        nearest = np.maximum(shares - cuts.max(axis=1, keepdims=True), 0)
        return (1 - DOUBT) * nearest + DOUBT * self.sizes

    def _similarities(self, rows: Floats, alike: Similarity) -> Floats:
        S = all_distances(rows, self.Z)
        for block in strips(len(rows), IN_CACHE * len(self.Z)):
            S[block] = alike(S[block])
        return S
