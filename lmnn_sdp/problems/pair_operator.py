"""The linear map from a matrix to the squared distances of listed pairs, and its adjoint."""

from collections.abc import Iterable

import numpy as np

from lmnn_sdp._types import Floats, Ints

from .pairs import chunks, differences

# The most entries kept of the pairs' differences, or of a matrix over all rows: 100 MB.
STORED_ENTRIES = 12_500_000
# Fetching one entry costs as much as this many multiply-adds inside a matrix product.
FETCH_COST = 30


class DifferenceOperator:
    """Works on the differences x_a - x_b, at d² a pair."""

    def __init__(self, X: Floats, pairs: Ints) -> None:
        self.X, self.pairs = X, pairs
        self._stored: list[tuple[slice, Floats]] | None = None

    def distances(self, M: Floats) -> Floats:
        """<C_p, M> for each pair; M is symmetric but need not be PSD."""
        distances = np.empty(len(self.pairs))
        for part, V in self._blocks():
            distances[part] = np.einsum("pd,pd->p", V @ M, V)
        return distances

    def scatter(self, weights: Floats) -> Floats:
        """Σ weights_p C_p."""
        total = np.zeros((self.X.shape[1],) * 2)
        for part, V in self._blocks():
            total += V.T @ (weights[part, None] * V)
        return total

    def curvature(self) -> Floats:
        """Σ C_p², entry by entry: the diagonal of `scatter` after `distances`."""
        total = np.zeros((self.X.shape[1],) * 2)
        for _, V in self._blocks():
            squares = V**2
            total += squares.T @ squares
        return total

    def _blocks(self) -> Iterable[tuple[slice, Floats]]:
        n_pairs, d = len(self.pairs), self.X.shape[1]
        blocks = ((part, differences(self.X, self.pairs[part])) for part in chunks(n_pairs, d))
        if self._stored is None and n_pairs * d <= STORED_ENTRIES:
            self._stored = list(blocks)
        return self._stored or blocks


class GramOperator(DifferenceOperator):
    """Works on all n² inner products, at d each: cheaper where many pairs share few rows."""

    def __init__(self, X: Floats, pairs: Ints) -> None:
        super().__init__(X, pairs)
        self._first, self._second = np.ascontiguousarray(pairs.T)
        self._cells = self._first * len(X) + self._second

    def distances(self, M: Floats) -> Floats:
        gram = self.X @ M @ self.X.T
        norms = gram.diagonal().copy()
        return norms[self._first] + norms[self._second] - 2 * gram.take(self._cells)

    def scatter(self, weights: Floats) -> Floats:
        n = len(self.X)
        W = np.bincount(self._cells, weights, n * n).reshape(n, n)
        degrees = W.sum(axis=0) + W.sum(axis=1)
        half = self.X.T @ (degrees[:, None] / 2 * self.X - W @ self.X)
        return half + half.T


def pair_operator(X: Floats, pairs: Ints) -> DifferenceOperator:
    """The cheaper of the two."""
    (n, d), m = X.shape, len(pairs)
    gram_cost = n * n * (d + FETCH_COST) + n * d * d + 4 * FETCH_COST * m
    if n * n <= max(STORED_ENTRIES, 3 * m) and gram_cost < m * d * (d + FETCH_COST):
        return GramOperator(X, pairs)
    return DifferenceOperator(X, pairs)
