"""Small dense linear algebra shared by all programs."""

import numpy as np

from ._types import Floats

# Eigenvalues below this share of the largest are rounding noise, once columns share a scale.
NULL_RATIO = 1e-11


def squared_norms(V: Floats) -> Floats:
    return np.einsum("...d,...d->...", V, V)


def psd_factor(M: Floats, floor: float = 0.0) -> Floats:
    """L with L'L the projection of M on the PSD cone, less eigenvalues below `floor` x the top."""
    values, vectors = np.linalg.eigh((M + M.T) / 2)
    kept = np.flatnonzero(values > floor * values.max(initial=0.0))[::-1]
    return (vectors[:, kept] * np.sqrt(values[kept])).T


def column_spread(X: Floats) -> Floats:
    """Each column's standard deviation, or 1 for a constant column."""
    return np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)


def whiten(P: Floats) -> tuple[Floats, Floats]:
    """W with W'PW = I on the range of the PSD matrix P, and an orthonormal basis of the rest."""
    values, vectors = np.linalg.eigh(P)
    kept = values > NULL_RATIO * values.max(initial=0.0)
    return vectors[:, kept] / np.sqrt(values[kept]), vectors[:, ~kept]


def canonical(L: Floats, X: Floats) -> Floats:
    """The map with the metric of L whose outputs on X are uncorrelated, by falling variance.

    Each output's most extreme value on X is positive, which fixes its sign. The zero metric is
    one row of zeros, so that a transform always has a column.
    """
    if len(L) == 0:
        return np.zeros((1, L.shape[1]))
    Z = (X - X.mean(axis=0)) @ L.T
    rotation = np.linalg.eigh(Z.T @ Z)[1][:, ::-1]
    Z = Z @ rotation
    signs = np.where(Z.max(axis=0) >= -Z.min(axis=0), 1.0, -1.0)
    return (rotation * signs).T @ L


class Svec:
    """Symmetric matrices as vectors of their upper triangles, scaled to keep inner products."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.rows, self.columns = np.triu_indices(width)
        self.scale = np.where(self.rows == self.columns, 1.0, np.sqrt(2))

    def pack(self, A: Floats) -> Floats:
        return A[..., self.rows, self.columns] * self.scale

    def unpack(self, a: Floats) -> Floats:
        A = np.empty((self.width, self.width))
        A[self.rows, self.columns] = A[self.columns, self.rows] = a / self.scale
        return A

    def outer(self, V: Floats) -> Floats:
        """v v' for each row v."""
        return V[:, self.rows] * V[:, self.columns] * self.scale

    def congruence(self, R: Floats) -> Floats:
        """The matrix of A -> R A R'."""
        top, bottom = R[self.rows], R[self.columns]
        T = (
            top[:, self.rows] * bottom[:, self.columns]
            + top[:, self.columns] * bottom[:, self.rows]
        )
        return T * np.outer(self.scale, self.scale / 2)
