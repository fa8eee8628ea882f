"""The curvature of the smoothed loss, estimated from a sample of triplets on the rounded corner.

Only those triplets bend the loss: its Hessian in M is sigma times the sum of A_t (x) A_t over them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lmnn_sdp._threads import parallel_map
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.geometry.linalg import squared_norms

from .smoothed import SmoothedLoss

# Terms sampled for each part, fixed and per dimension: more cost more, and save steps.
SAMPLE, SAMPLE_PER_WIDTH = 1_000, 4


@dataclass(frozen=True)
class Curvature:
    """One part's Hessian, as the sum of A (x) A over A = (p q' + q p') / 2 for rows of p and q.

    The penalty adds `bend` (x) `bend`.
    """

    p: Floats
    q: Floats
    bend: Floats | None

    @classmethod
    def of(cls, far: Floats, near: Floats, bend: Floats | None) -> Self:
        """An outlier's far and near differences nearly cancel, which this form of A respects."""
        return cls(far + near, far - near, bend)

    def along(self, axes: Floats) -> Floats:
        """The second derivative in the direction e e', for each row e."""
        own = 0.0 if self.bend is None else np.sum(axes @ self.bend * axes, axis=1) ** 2
        axes = axes.astype(self.p.dtype)
        return squared_norms((axes @ self.p.T) * (axes @ self.q.T)).astype(np.float64) + own

    def on_diagonal(self) -> Floats:
        """The Hessian with respect to the diagonal of M."""
        A = (self.p * self.q).astype(np.float64)
        return A.T @ A + (0.0 if self.bend is None else np.diag(np.diag(self.bend) ** 2))

    def kronecker(self, L: Floats) -> tuple[Floats, Floats]:
        """Factors of step -> left @ step @ right, which approximates half the Hessian in L."""
        inputs = np.vstack([self.p, self.q])
        outputs = np.vstack([self.q, self.p]) @ L.T.astype(inputs.dtype)
        in_norms, out_norms = (np.sqrt(squared_norms(V))[:, None] for V in (inputs, outputs))
        left, right = outputs * in_norms, inputs * out_norms
        left, right = ((V.T @ V).astype(np.float64) for V in (left, right))
        return left / max(2 * np.trace(right), 1e-300), right


def estimate_curvature(loss: SmoothedLoss, L: Floats) -> list[Curvature]:
    """For each part, at the last point, which is L. Large terms are sampled more often."""
    pairs, weights, bend = loss.set, loss.weights, loss.charge.bend(L)
    points, size = pairs.points, SAMPLE + SAMPLE_PER_WIDTH * pairs.points.width
    corner = np.flatnonzero((weights > 0) & (weights < pairs.limits.astype(weights.dtype)))
    rows = pairs.anchors.take(corner // weights.shape[1])
    stiffness, sizes = pairs.caps * loss.strides / loss.widths, pairs.sizes
    chosen, copies = _drawn((stiffness * sizes).take(rows), size * len(points.blocks))
    (pair, slot), rows = np.divmod(corner[chosen], weights.shape[1]), rows[chosen]
    far, near = np.stack([end[pair] for end in pairs.far]), pairs.near[:, rows, slot]
    far_parts, near_parts = points.part_of(far[1]), points.part_of(near[1])
    X, scales = points.of_type(weights.dtype)[:, : points.width], (copies * stiffness[rows]) ** 0.25

    def of_part(part: int) -> Curvature:
        own = np.flatnonzero((far_parts == part) | (near_parts == part))
        f, n = (
            (X[a[own]] - X[b[own]]) * (scales[own] * (parts[own] == part)).astype(X.dtype)[:, None]
            for (a, b), parts in ((far, far_parts), (near, near_parts))
        )
        return Curvature.of(f, n, bend)

    return parallel_map(of_part, range(len(points.blocks)))


def _drawn(sizes: Floats, count: int) -> tuple[Ints, Floats]:
    """About `count` items, evenly along their running total, and how many each stands for."""
    if len(sizes) <= count:
        return np.arange(len(sizes)), np.ones(len(sizes))
    step = sizes.sum() / count
    for _ in range(3):  # an item that is sure to be drawn takes only one place
        step = np.minimum(sizes, step).sum() / count
    chances = np.minimum(sizes / step, 1)
    chosen = np.flatnonzero(np.diff(np.cumsum(chances).astype(np.int64), prepend=0))
    return chosen, 1 / chances[chosen]
