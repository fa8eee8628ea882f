"""The maps that undo a covariance.

Nothing is proved with them, so they spare the error bounds, and the time, of `geometry.whitening`.
"""

import numpy as np

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.geometry.linalg import triangle
from lmnn_sdp.geometry.rounding import RESOLUTION

# With a unit diagonal, a covariance whose eigenvalues exceed this keeps ten digits in its inverse.
WELL_POSED = 1e-6


def deviations(X: Floats, codes: Ints) -> Floats:
    """Each row less the mean of its group. A column constant in a group gives exact zeros."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    D = X - X[order[starts]][codes]
    return D - (np.add.reduceat(D[order], starts) / sizes[:, None])[codes]


def whitening(D: Floats, X: Floats) -> Floats:
    """An L of shape (rank, d) for which L'L is the pseudo-inverse of D'D.

    D holds differences of the rows X, and a direction that is only their rounding does not count.
    """
    C = D.T @ D
    used = C.diagonal() > 0
    if not used.any():
        return np.zeros((0, len(C)))
    units = np.sqrt(C.diagonal()[used])
    values, axes = np.linalg.eigh(C[used][:, used] / units / units[:, None])
    if values[0] < WELL_POSED:
        units = np.abs(X[:, used]).max(axis=0) * np.sqrt(len(D))
        _, sizes, right = np.linalg.svd(triangle(D[:, used] / units), full_matrices=False)
        kept = sizes > RESOLUTION / 100 * np.sqrt(len(units))
        values, axes = sizes[kept] ** 2, right[kept].T
    W = axes / np.sqrt(values) / units[:, None]
    if len(values) < len(units):
        span = np.linalg.qr(axes * units[:, None])[0]
        W = span @ (span.T @ W)
    L = np.zeros((len(values), len(C)))
    L[:, used] = W.T
    return L


def covariance_whitening(X: Floats) -> Floats:
    D = X - X[0]
    return whitening(D - D.mean(axis=0), X) * np.sqrt(len(X) - 1)
