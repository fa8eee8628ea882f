"""The shapes in which the compiled kernels want their arrays, and when to use them at all."""

from typing import Any

import numpy as np

from lmnn_sdp._types import Floats

LANES = 8
# 6 x 16 sums fill twelve of the sixteen AVX2 registers.
TILE_ROWS = 6
TILE_COLUMNS = 16
# Below this much work NumPy finishes before the kernels could be loaded, let alone compiled.
SMALL_WORK = 13_000_000
# Past this many columns, finding their leading axes costs a search more than it saves.
ROTATED_WIDTH = 1_000


def worth_compiling(n_pairs: int, n_features: int) -> bool:
    return n_pairs * (n_features + LANES) > SMALL_WORK


def padded(Z: Floats, dtype: Any = np.float64) -> Floats:
    """A copy of Z with zero columns up to a multiple of LANES."""
    result = np.zeros((*Z.shape[:-1], -(-max(Z.shape[-1], 1) // LANES) * LANES), dtype)
    result[..., : Z.shape[-1]] = Z
    return result
