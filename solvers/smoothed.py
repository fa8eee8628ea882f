"""The augmented Lagrangian of a hinge program on a working set, as a smooth function of L.

    f(L) = charge(L'L) + sum_t max over 0 <= a <= cap of  a z_t - (a - centre_t)^2 / (2 sigma)

with slack z_t = 1 - <A_t, L'L> and sigma = cap / smoothing. The maximiser is
a_t = clip(centre_t + sigma z_t, 0, cap), and the gradient of the sum is -2 L G(a).

The sampled pairs of a crowded row stand for `stride` pairs each. A linear term makes up the
difference to the survey's exact G, so the sample lends only curvature, and a point at which the
solver rests is a minimum over all triplets.
"""

import numpy as np

from lmnn_sdp._threads import parallel_map
from lmnn_sdp._types import Floats
from lmnn_sdp.geometry.pair_algebra import scatter_threads
from lmnn_sdp.losses.hinge import Survey
from lmnn_sdp.programs.charge import Charge


class SmoothedLoss:
    """Call it for (value, gradient). That sets `weights`, the a_t, and the unsmoothed `push`."""

    def __init__(self, charge: Charge, survey: Survey, centres: Floats, L: Floats) -> None:
        """`L` is the point of the survey; `centres` set the precision of the arithmetic."""
        self.charge, self.set, self.strides = charge, survey.working_set, survey.strides
        self.softness, self.crowded = survey.softness, survey.crowded
        self.widths = survey.smoothing * survey.softness
        self.centres, self.weights = centres, np.empty_like(centres)
        self.push = np.inf
        self._copies = self._correction = None
        if survey.crowd:
            self._copies = self.strides.take(self.set.anchors).astype(centres.dtype)[:, None]
            np.copyto(self.centres, self.set.limits / 2, "same_kind", self._copies > 1)
            self(L.astype(centres.dtype))
            sample = self.weights * np.where(self._copies > 1, self._copies, 0)
            self._correction = survey.crowd.gram - self.set.gram(sample.astype(np.float64))
        self(L.astype(centres.dtype))

    def __call__(self, L: Floats) -> tuple[float, Floats]:
        Z, (charged, gradient) = self.set.points.mapped(L), self.charge(L)
        value, self.push, Y = self._fused(Z) if self.set.compiled else self._plain(Z)
        if self._correction is not None:
            linear = (L @ self._correction).astype(L.dtype)
            shift, gradient = float(np.sum(linear * L, dtype=np.float64)), gradient - 2 * linear
            value, self.push = value - shift, self.push - shift
        return charged + value, gradient - 2 * self.set.points.moments(Y)[:, : L.shape[1]]

    def gram(self) -> Floats:
        """G at the last point, as this model sees it."""
        if self._copies is None or self._correction is None:
            return self.set.gram(self.weights)
        return self.set.gram(self.weights * self._copies) + self._correction

    def total_weight(self) -> float:
        weights = self.weights if self._copies is None else self.weights * self._copies
        return float(weights.sum(dtype=np.float64))

    def recentre(self) -> None:
        """The multiplier update. Crowded rows have no multipliers."""
        whole = True if self._copies is None else self._copies == 1
        np.copyto(self.centres, self.weights, where=whole)

    def _fused(self, Z: Floats) -> tuple[float, float, Floats]:
        from . import kernels

        pairs = self.set
        # Rows are shared out by their work: their pairs, and their targets.
        work = pairs.starts + 2 * pairs.shape[1] * np.arange(len(pairs.starts))
        lanes = scatter_threads(int(work[-1]), Z)
        edges = np.searchsorted(work, np.linspace(0, work[-1], lanes + 1))

        def run(lane: int) -> tuple[float, float, Floats]:
            Y, scratch = np.zeros_like(Z), np.empty((2, pairs.shape[1] + 16), Z.dtype)
            value, hinge = kernels.smoothed_hinge(
                *(Z, pairs.near, pairs.starts, *pairs.far, self.strides, self.centres),
                *(
                    self.widths,
                    pairs.caps,
                    edges[lane],
                    edges[lane + 1],
                    scratch,
                    self.weights,
                    Y,
                ),
            )
            return value, hinge, Y

        values, hinges, (Y, *others) = zip(*parallel_map(run, range(lanes)), strict=True)
        for other in others:
            Y += other
        return sum(values), sum(hinges), Y

    def _plain(self, Z: Floats) -> tuple[float, float, Floats]:
        slacks = np.maximum(self.set.slacks(Z), -1e20)
        limits = self.set.limits
        sigma = limits / self.widths.take(self.set.anchors)[:, None]
        weights = np.clip(self.centres + sigma * slacks, 0, limits, out=self.weights)
        values = weights * slacks - (weights - self.centres) ** 2 / (2 * sigma)
        hinges = limits * slacks.clip(0)
        if self._copies is not None:
            values, hinges, weights = (x * self._copies for x in (values, hinges, weights))
        return float(values.sum()), float(hinges.sum()), self.set.pushed(Z, weights)
