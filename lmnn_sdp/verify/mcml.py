"""The softmax loss and a penalty. With l running over its targets T and the other classes, row i
costs its weight times

    the mean of D_ij over j in T  +  log sum_l exp(-D_il)  -  log |T|.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import entr

from lmnn_sdp._types import Floats, Ints

from .checks import check_map, check_weights
from .numerics import Image, strips
from .penalties import penalized

# The solver takes all its distances from products of rows, and allows for their rounding.
EXPANDED = True


def recheck(result: Any, X: Floats, codes: Ints) -> tuple[float, float]:
    """The objective, and the bound from the softmax q under the map `result.dual`."""
    n, d = X.shape
    check_map(result.L, d, getattr(result, "diagonal", False))
    check_map(result.dual, d, name="The proof")
    weights, rows = check_weights(result, "sample_weight", n), np.arange(n)
    Z, K = (Image(X, np.asarray(A, float).T) for A in (result.L, result.dual))
    U = Image(X, None)

    loss, c, S, degrees = 0.0, 0.0, np.zeros((d, d)), np.zeros(n)
    for a, is_target in _anchors(result.targets, codes, weights):
        counted, count = is_target | (codes[a, None] != codes), is_target.sum(axis=1)
        D = _beyond_nearest(Z.distances(a, rows, counted), counted)
        terms = D.sum(axis=1, where=is_target) / count + np.log(np.exp(-D).sum(axis=1) / count)
        loss += weights[a] @ terms

        D = K.distances(a, rows, counted)
        q = np.exp(-_beyond_nearest(D, counted))
        q /= q.sum(axis=1, keepdims=True)
        c += weights[a] @ (entr(q).sum(axis=1) - np.log(count))
        W = weights[a, None] * (is_target / count[:, None] - q)
        # Expanding the outer products would cancel for pairs that are close for their norms.
        i, l = np.nonzero(counted & K.too_close(a, D))
        S += U.scatter(a[i], l, W[i, l])
        W[i, l] = 0
        cross = U.Z[a].T @ (W @ U.Z)
        S -= cross + cross.T
        degrees += W.sum(axis=0)
        degrees[a] += W.sum(axis=1)
    return penalized(result, loss, c, S + U.Z.T @ (degrees[:, None] * U.Z))


def _beyond_nearest(D: Floats, counted: Any) -> Floats:
    """Each row less its least distance, which changes no term; inf for pairs that take no part."""
    D = np.where(counted, D, np.inf)
    return D - D.min(axis=1, keepdims=True)


def _anchors(targets: Ints | None, codes: Ints, weights: Floats) -> Iterator[tuple[Ints, Any]]:
    """Strips of the rows that have targets and weight, and for each which rows are its targets."""
    n = len(codes)
    if targets is not None:
        if targets.ndim != 2 or len(targets) != n or targets.dtype.kind not in "iu":
            raise ValueError(f"The targets must be row numbers, in an array of shape ({n}, k).")
        if targets.size and not -1 <= targets.min() <= targets.max() < n:
            raise ValueError("A target is a row that does not exist.")
    for a in strips(n):
        is_target = (codes[a, None] == codes) & (a[:, None] != np.arange(n))
        if targets is not None:
            i, slots = np.nonzero(targets[a] >= 0)
            listed = np.zeros_like(is_target)
            listed[i, targets[a][i, slots]] = True
            is_target &= listed
            if is_target.sum() < len(i):
                raise ValueError("A row's targets must be other rows of its class, each once.")
        kept = is_target.any(axis=1) & (weights[a] > 0)
        yield a[kept], is_target[kept]
