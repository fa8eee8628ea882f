"""Keeps the factor L at the rank that the optimum needs, and preconditions steps in L.

S = I - G is the gradient with respect to M, and `curvature` the Hessian's mean eigenvalue.
"""

from dataclasses import dataclass

import numpy as np

from lmnn_sdp._threads import parallel_map
from lmnn_sdp._types import Floats
from lmnn_sdp.neighbors.layout import LANES

# A direction is dropped once a gradient step in M would remove it this many times over.
DROP = 10.0
# Added to the preconditioner's curvatures: it caps the step in directions that look flat.
DAMPING = 0.03


@dataclass(frozen=True)
class Factor:
    """L with orthogonal rows of squared length `sizes`, and a basis that nearly diagonalises S."""

    L: Floats
    sizes: Floats
    basis: Floats
    slopes: Floats


def refit(L: Floats, S: Floats, curvature: Floats, fixed_rank: bool) -> Factor:
    """Drop the rows of L that are vanishing, and add the directions in which S is negative.

    A row at zero has zero gradient, so without this a factored solver could never regain it.
    """

    def directions(part: int) -> tuple[Floats, Floats, Floats, int]:
        sizes, axes = _lasting_rows(L[part], S[part], DROP * curvature[part])
        slopes = np.sum(axes @ S[part] * axes, axis=1)
        rest = np.linalg.qr(axes.T, "complete")[0][:, len(axes) :]
        others, turn = np.linalg.eigh(rest.T @ S[part] @ rest)
        seeds = np.maximum(-others, 1e-3 * np.abs(slopes).max(initial=1e-6)).clip(max=1.0)
        return (
            np.append(sizes, seeds / (DROP * curvature[part])),
            np.vstack([axes, (rest @ turn).T]),
            np.append(slopes, others),
            len(axes) + int((others < 0).sum()),
        )

    *arrays, wanted = zip(*parallel_map(directions, range(len(L))), strict=True)
    sizes, basis, slopes = map(np.stack, arrays)
    rank = L.shape[1] if fixed_rank else (max(wanted) // LANES + 1) * LANES
    sizes = sizes[:, :rank, None]
    return Factor(np.sqrt(sizes) * basis[:, :rank], sizes, basis, slopes[:, None, :])


def trimmed(L: Floats, S: Floats, curvature: Floats) -> Floats:
    """L without the rows that have all but vanished."""
    kept = [_lasting_rows(*args) for args in zip(L, S, 30 * DROP * curvature, strict=True)]
    return stack_maps([np.sqrt(sizes[:, None]) * axes for sizes, axes in kept])


def stack_maps(maps: list[Floats]) -> Floats:
    """One map a part, padded with rows of zeros to a common rank of at least 1."""
    rank = max(1, *map(len, maps))
    return np.stack([np.pad(L, [(0, rank - len(L)), (0, 0)]) for L in maps])


class Preconditioner:
    """Inverts the Hessian's main part, step -> 2 (curvature LL' step + step |S| + pull step)."""

    def __init__(self, factor: Factor, curvature: Floats, pull: float, dtype: np.dtype) -> None:
        diagonal = curvature[:, None, None] * factor.sizes + np.abs(factor.slopes) + DAMPING + pull
        self._basis, self._inverse = factor.basis.astype(dtype), (0.5 / diagonal).astype(dtype)

    def __call__(self, gradient: Floats) -> Floats:
        return (gradient @ self._basis.swapaxes(1, 2) * self._inverse) @ self._basis


def _lasting_rows(L: Floats, S: Floats, stiffness: float) -> tuple[Floats, Floats]:
    """The eigenvalues of L'L that outweigh their slope, and their eigenvectors as rows."""
    sizes, turn = np.linalg.eigh(L @ L.T)
    real = np.flatnonzero(sizes > 1e-13 * sizes.max(initial=0.0))[::-1][: L.shape[1]]
    sizes, axes = sizes[real], turn[:, real].T @ L / np.sqrt(sizes[real, None])
    kept = stiffness * sizes > np.sum(axes @ S * axes, axis=1)
    return sizes[kept], axes[kept]
