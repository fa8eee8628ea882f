"""What a result must satisfy before its numbers mean anything."""

from typing import Any

import numpy as np

from lmnn_sdp._types import Floats


def check_map(L: Floats, d: int, diagonal: bool = False, name: str = "L") -> None:
    if L.ndim < 2 or L.shape[-1] != d:
        raise ValueError(f"{name} has shape {L.shape}, but the rows have {d:,} features.")
    if diagonal and (np.count_nonzero(L, axis=-1) > 1).any():
        raise ValueError("The program is diagonal, but a row of L mixes features.")


def check_weights(result: Any, name: str, count: int) -> Floats:
    """The field `name` of the result, where None stands for ones."""
    if (given := getattr(result, name, None)) is None:
        return np.ones(count)
    weights = np.asarray(given, float)
    if weights.shape != (count,):
        raise ValueError(f"{name} has shape {weights.shape}, not ({count},).")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative.")
    return weights
