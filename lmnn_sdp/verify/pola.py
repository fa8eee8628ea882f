"""POLA, from labels or from listed pairs."""

from typing import Any

import numpy as np

from lmnn_sdp._types import Floats, Ints

from .numerics import EPS, Image, blocked_svd, lengths, listed_root, negative_eigenvalues


def recheck(result: Any, X: Floats, codes: Ints | None) -> tuple[float, float]:
    """The objective and the bound."""
    (n, d), L, threshold = X.shape, result.L, result.threshold
    count = len(result.similar) + len(result.dissimilar) if codes is None else n * (n - 1) // 2
    if len(result.dual) != count:
        raise ValueError(f"The proof has {len(result.dual):,} pairs, not {count:,}.")
    if codes is None:
        (a, b), alike = np.vstack([result.similar, result.dissimilar]).T, len(result.similar)
    else:
        a, b = np.triu_indices(n, 1)
        order = np.argsort(codes[a] != codes[b], kind="stable")
        a, b, alike = a[order], b[order], int(np.sum(codes[a] == codes[b]))
    signs = np.where(np.arange(count) < alike, 1.0, -1.0)
    hinges = np.maximum(1 - signs * (threshold - lengths(X, a, b, L.T)), 0)
    objective = (np.sum((L @ L.T) ** 2) + (threshold - 1) ** 2) / 2 + result.C * hinges.sum()

    used = np.flatnonzero(weights := np.clip(result.dual, 0, result.C))
    a, b, signs, weights = a[used], b[used], signs[used], weights[used]
    # Principal axes keep a sentinel's huge entries apart from the others.
    sizes, axes = blocked_svd(listed_root(X, a, b, weights)(None), d)
    G = Image(X, axes.T).scatter(a, b, signs * weights) - np.diag(EPS * sizes**2)
    s, negative = signs @ weights, negative_eigenvalues(G)
    bound = weights.sum() - s - (max(s, 0) ** 2 + negative @ negative) / 2
    return float(objective) if threshold >= 1 else np.inf, float(np.maximum(bound, 0))
