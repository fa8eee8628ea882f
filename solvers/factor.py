"""Keeps the factor L at the rank that the optimum needs, and preconditions steps in L.

S = I - G is the gradient with respect to M.
"""

from typing import NamedTuple

import numpy as np

from lmnn_sdp._threads import parallel_map
from lmnn_sdp._types import Floats
from lmnn_sdp.geometry.layout import LANES
from lmnn_sdp.geometry.linalg import squared_norms, stack_maps

from .curvature import Curvature

# A direction is dropped once a Newton step in M would remove it this many times over.
DROP = 10.0
# A new direction starts this many times short of its Newton step: a bolder one may overshoot.
SEED = 10.0
# The least curvature, relative to 1 / the size of L: with less, a few triplets steer the rank.
FLOOR = 0.1
# Added to the preconditioner's curvatures: it caps the step in directions that look flat.
DAMPING = 0.03


class _Axes(NamedTuple):
    """A basis that diagonalises L'L, with `sizes`, and nearly diagonalises S, with `slopes`."""

    basis: Floats
    sizes: Floats
    slopes: Floats
    wanted: int


class Factor:
    """L without its vanishing rows, and with new ones in the directions where S is negative.

    A row at zero has zero gradient, so without this a factored solver could never regain it.
    """

    def __init__(
        self, L: Floats, S: Floats, curvature: list[Curvature], tether: float, fixed_rank: bool
    ) -> None:
        parts = range(len(L))
        axes = parallel_map(lambda c: _axes(L[c], S[c], curvature[c]), parts)
        rank = L.shape[1] if fixed_rank else (max(a.wanted for a in axes) // LANES + 1) * LANES
        scaled = parallel_map(lambda c: _scaling(axes[c], rank, curvature[c], tether), parts)
        dtype = curvature[0].p.dtype
        self.L, self._basis, self._inverse = (
            np.stack(arrays, dtype=dtype) for arrays in zip(*scaled, strict=True)
        )

    def precondition(self, gradient: Floats) -> Floats:
        """Inverts the Hessian's main part, step -> 2 (left step right + step (|S| + tether))."""
        return (gradient @ self._basis.swapaxes(1, 2) * self._inverse) @ self._basis


def trimmed(L: Floats, S: Floats, curvature: list[Curvature]) -> Floats:
    """L without the rows that have all but vanished."""
    kept = [_lasting_rows(*args, 30 * DROP) for args in zip(L, S, curvature, strict=True)]
    return stack_maps([np.sqrt(sizes[:, None]) * axes for axes, sizes, _ in kept])


def _axes(L: Floats, S: Floats, curvature: Curvature) -> _Axes:
    axes, sizes, slopes = _lasting_rows(L, S, curvature, DROP)
    rest = np.linalg.qr(axes.T, "complete")[0][:, len(axes) :]
    others, turn = np.linalg.eigh(rest.T @ S @ rest)
    rest = (rest @ turn).T
    seeds = np.maximum(-others, 1e-3 * np.abs(slopes).max(initial=1e-6)).clip(max=1.0)
    seeds /= SEED * _stiffness(L, curvature, rest)
    wanted = len(axes) + int((others < 0).sum())
    return _Axes(
        np.vstack([axes, rest]), np.append(sizes, seeds), np.append(slopes, others), wanted
    )


def _scaling(
    axes: _Axes, rank: int, curvature: Curvature, tether: float
) -> tuple[Floats, Floats, Floats]:
    """L with rows that diagonalise `left`, a basis that does so for the rest, and the inverse."""
    L = np.sqrt(axes.sizes[:rank, None]) * axes.basis[:rank]
    left, right = curvature.kronecker(L)
    row_values, turn = np.linalg.eigh(left)
    flat = axes.basis / np.sqrt(np.abs(axes.slopes) + DAMPING + tether)[:, None]
    column_values, basis = np.linalg.eigh(flat @ right @ flat.T)
    inverse = 0.5 / (1 + np.outer(row_values.clip(0), column_values.clip(0)))
    return turn.T @ L, basis.T @ flat, inverse


def _lasting_rows(
    L: Floats, S: Floats, curvature: Curvature, patience: float
) -> tuple[Floats, Floats, Floats]:
    """The eigenvectors of L'L whose eigenvalues outweigh their slopes, with both of those."""
    sizes, turn = np.linalg.eigh(L @ L.T)
    real = np.flatnonzero(sizes > 1e-13 * sizes.max(initial=0.0))[::-1][: L.shape[1]]
    sizes, axes = sizes[real], turn[:, real].T @ L / np.sqrt(sizes[real, None])
    slopes = np.sum(axes @ S * axes, axis=1)
    kept = patience * _stiffness(L, curvature, axes) * sizes > slopes
    return axes[kept], sizes[kept], slopes[kept]


def _stiffness(L: Floats, curvature: Curvature, axes: Floats) -> Floats:
    """With few triplets on the corner, the size of L must stand in for the curvature.

    Any size but 0 counts as it is: separable classes need a tiny L, whose rows must not be dropped.
    """
    return np.maximum(curvature.along(axes), FLOOR / (squared_norms(L).mean() or 1e-3))
