"""Coordinates in which the pull term <P, M> is the trace of M.

Given the targets, LMNN is affine-invariant, so this loses nothing and makes units irrelevant.
"""

from dataclasses import dataclass

import numpy as np

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.linalg import NULL_RATIO, column_spread, squared_norms, whiten
from lmnn_sdp.neighbors.layout import cross_product, product

# Squared distance in the null space, in units of the columns' spread, that counts as zero.
SAME_POINT = 1e-14


@dataclass(frozen=True)
class Whitening:
    """Per part: `W` (d, width) with W'PW = I, and `N`, directions in which P does not charge.

    Both are padded with zero columns. `N` is scaled so that two rows that differ in it at all
    are at least 1 apart.
    """

    W: Floats
    N: Floats


def pull_matrices(
    X: Floats, targets: Ints, parts: Ints, mu: float, regularization: float, pooling: float
) -> Floats:
    """P for each part; a pair belongs to the part of its target."""
    rows, slots = np.nonzero(targets >= 0)
    ends = targets[rows, slots]
    sizes, d = np.bincount(parts), X.shape[1]
    C = np.zeros((len(sizes), d, d))
    step = 1 + 2_000_000 // d
    for part, block in enumerate(C):
        pairs = np.flatnonzero(parts[ends] == part)
        for chunk in np.split(pairs, range(step, len(pairs), step)):
            V = X[rows[chunk]] - X[ends[chunk]]
            block += cross_product(V, V)
        block[np.diag_indices(d)] += regularization * np.trace(block) / d
    if pooling:
        C = (1 - pooling) * C + pooling * (sizes / len(X))[:, None, None] * C.sum(axis=0)
    return (1 - mu) * C


def whitening(X: Floats, P: Floats, parts: Ints, regularized: bool) -> Whitening:
    """`X` is centred."""
    spread = column_spread(X)
    ranges, nulls = [], []
    for part, block in enumerate(P):
        # A penalty makes P definite, and may dwarf a column's own spread.
        scale = np.sqrt(np.diag(block)) if regularized and block.any() else spread
        W, N = (basis / scale[:, None] for basis in whiten(block / np.outer(scale, scale)))
        if W.shape[1] > len(X):  # the optimum lies in the span of the rows
            W = W @ np.linalg.qr((X @ W).T)[0]
        ranges.append(W)
        nulls.append(_separating(X, N, parts == part))
    return Whitening(_stack(ranges, 1), _stack(nulls, 0))


def _separating(X: Floats, N: Floats, members: np.ndarray) -> Floats:
    """The directions of N in which the data vary, scaled as `Whitening` says."""
    if N.shape[1] == 0:
        return N
    Z = product(X, N)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(Z.T)))
    axes = axes[:, variances > NULL_RATIO]
    if axes.shape[1] == 0:
        return N[:, :0]
    Z = Z @ axes
    _, distinct = np.unique(Z.round(9) + 0.0, axis=0, return_index=True)
    _, own = np.unique(Z[members].round(9) + 0.0, axis=0, return_index=True)
    return N @ axes / np.sqrt(_least_separation(Z[distinct], Z[members][own]))


def _least_separation(A: Floats, B: Floats) -> float:
    least = np.inf
    for point in B:
        distances = squared_norms(A - point)
        least = distances[distances > SAME_POINT].min(initial=least)
    return least if np.isfinite(least) else 1.0


def _stack(bases: list[Floats], least_width: int) -> Floats:
    width = max(least_width, *(basis.shape[1] for basis in bases))
    return np.stack([np.pad(basis, [(0, 0), (0, width - basis.shape[1])]) for basis in bases])
