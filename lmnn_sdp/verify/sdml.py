"""SDML: signed pairs and the sizes of the entries off the diagonal, near a prior."""

from typing import Any

import numpy as np

from lmnn_sdp._types import Floats, Ints

from .numerics import lengths
from .volumes import Volumes, proof, signed_pairs


def recheck(result: Any, X: Floats, codes: Ints | None = None) -> tuple[float, float]:
    """The objective and the bound. The program has no labels, so `codes` is not read."""
    volumes, (a, b, signs) = Volumes(result, X), signed_pairs(result, len(X))
    L, sparsity, slopes = result.L, result.sparsity, result.balance * signs
    if not 0 <= sparsity < np.inf:
        raise ValueError(f"sparsity must be finite and not negative, not {sparsity}.")
    price = slopes @ lengths(X, a, b, L.T) + 2 * sparsity * np.abs(np.triu(L.T @ L, 1)).sum()
    U = np.triu(proof(result, (X.shape[1],) * 2), 1).clip(-sparsity, sparsity)
    return float(volumes.value + price), volumes.least(a, b, slopes, U + U.T)
