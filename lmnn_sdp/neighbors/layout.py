"""The shapes in which the compiled kernels want their arrays, and when to use them at all."""

from typing import Any

import numpy as np

from lmnn_sdp._threads import n_threads, parallel_map, slices
from lmnn_sdp._types import Floats

LANES = 8
# 6 x 16 sums fill twelve of the sixteen AVX2 registers.
TILE_ROWS = 6
TILE_COLUMNS = 16
# Below this much work NumPy finishes before the kernels could be loaded, let alone compiled.
SMALL_WORK = 13_000_000
# Multiplications below which a product is quicker than waking a thread.
SMALL_PRODUCT = 2_000_000


def worth_compiling(n_pairs: int, n_features: int) -> bool:
    return n_pairs * (n_features + LANES) > SMALL_WORK


def padded(Z: Floats, dtype: Any = np.float64) -> Floats:
    """A copy of Z with zero columns up to a multiple of LANES."""
    result = np.zeros((*Z.shape[:-1], -(-max(Z.shape[-1], 1) // LANES) * LANES), dtype)
    result[..., : Z.shape[-1]] = Z
    return result


def product(X: Floats, B: Floats) -> Floats:
    """X @ B for a tall X, on all threads."""
    if X.size * B.shape[1] < SMALL_PRODUCT:
        return X @ B
    Z = np.empty((len(X), B.shape[1]), np.result_type(X, B))
    parallel_map(lambda rows: np.matmul(X[rows], B, out=Z[rows]), slices(len(X), n_threads()))
    return Z


def cross_product(A: Floats, B: Floats) -> Floats:
    """A' @ B for tall A and B, on all threads."""
    if A.size * B.shape[1] < SMALL_PRODUCT:
        return A.T @ B
    return np.sum(parallel_map(lambda rows: A[rows].T @ B[rows], slices(len(A), n_threads())), 0)
