"""A vote whose weights are solved for: kernel ridge regression of the labels on the neighbours.

With K the similarities among the voters and s a query's similarities to them, the voters' weights
are (K + ridge I)^-1 s. So a crowd of near copies shares one vote, and what the weights lack of 1
goes by the classes' sizes.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from lmnn_sdp._types import Floats, Ints

from ._nearest import all_distances, ranked_blocks, strips
from .votes import LEAST_EXPONENT

# Up to this many training rows all vote, at a cost cubic in them. Beyond, each query's nearest do.
ALL_ROWS = 4_000
NEAREST_ROWS = 100


class RidgeVote:
    """Rows are in the learned space. Distances and similarities are kept between calls."""

    def __init__(self, Z: Floats, codes: Ints, n_classes: int, local: bool) -> None:
        self.Z, self.local = Z, local
        labels = np.equal.outer(codes, np.arange(n_classes))
        self.sizes = labels.mean(axis=0)
        self.labels = labels - self.sizes

    def coefficients(self, bandwidth: float, ridge: float) -> Floats:
        """What each training row adds to the shares, for each unit of its similarity."""
        return _solved(similarity(all_distances(self.Z, self.Z), bandwidth), ridge, self.labels)

    def shares_by(self, queries: Floats, bandwidth: float, coefficients: Floats) -> Floats:
        blocks = (all_distances(queries[b], self.Z) for b in strips(len(queries), len(self.Z)))
        return self._bounded(np.vstack([similarity(D, bandwidth) @ coefficients for D in blocks]))

    def local_shares(self, queries: Floats, bandwidth: float, ridge: float) -> Floats:
        found = np.vstack([rows for _, rows in ranked_blocks(queries, self.Z, NEAREST_ROWS)])
        k, sums = found.shape[1], []
        for block in strips(len(queries), k * (k + self.Z.shape[1] + len(self.sizes))):
            V = self.Z[found[block]] - queries[block, None]
            products = V @ V.mT
            own = np.einsum("qii->qi", products)
            D = np.maximum(own[:, None] + own[..., None] - 2 * products, 0)
            K = similarity(D, bandwidth) + ridge * np.eye(k)
            weights = np.linalg.solve(K, similarity(own, bandwidth)[..., None])
            sums.append((weights.mT @ self.labels[found[block]])[:, 0])
        return self._bounded(np.vstack(sums))

    def _bounded(self, sums: Floats) -> Floats:
        """The nearest probabilities, since weights may be negative."""
        shares = self.sizes + sums
        ordered = -np.sort(-shares, axis=1)
        cuts = (ordered.cumsum(axis=1) - 1) / np.arange(1, shares.shape[1] + 1)
        return np.maximum(shares - cuts.max(axis=1, keepdims=True), 0)


def similarity(distances: Floats, bandwidth: float) -> Floats:
    """The mean of a Gaussian and a Laplace kernel: smooth trends, and sharp local detail."""
    scaled = distances / bandwidth
    sharp = np.exp(np.maximum(np.sqrt(scaled) / -2, LEAST_EXPONENT))
    return (np.exp(np.maximum(-scaled, LEAST_EXPONENT)) + sharp) / 2


def _solved(K: Floats, ridge: float, labels: Floats) -> Floats:
    K.flat[:: len(K) + 1] += ridge
    return cho_solve(cho_factor(K.T, overwrite_a=True, check_finite=False), labels)
