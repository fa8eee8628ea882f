"""The batch program of POLA (Shalev-Shwartz, Singer & Ng, 2004, who give only its online form).

With y_p = +1 for a similar pair and -1 for a dissimilar one, C_p = (x_a - x_b)(x_a - x_b)' and
D_p = <C_p, M>, similar pairs should lie within b - 1 and dissimilar ones beyond b + 1:

    minimise  ½|M|² + ½(b - 1)² + C Σ_p max(0, 1 - y_p (b - D_p))     over M ⪰ 0, b >= 1

Any weights 0 <= α_p <= C prove a bound. With s = Σ α_p y_p and Π the projection on the PSD cone,

    optimum >= Σ α_p - s - ½ max(s, 0)² - ½ |Π(-Σ α_p y_p C_p)|²
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lmnn_sdp._limits import afford, check_memory
from lmnn_sdp._types import Floats
from lmnn_sdp.core.protocols import Answer, Scored
from lmnn_sdp.geometry.linalg import canonical, psd_factor
from lmnn_sdp.geometry.rounding import RESOLUTION, Centred, Rounded, gamma
from lmnn_sdp.geometry.scatter import Scatter
from lmnn_sdp.geometry.whitening import span_of

from .similarity import Pairs, fields_of, model_size_fault

if TYPE_CHECKING:
    from .models import Model

# Eigenvalues of a solver's metric below this share of the largest are left out of its map.
NEGLIGIBLE = 1e-11
# The proof holds a weight for every pair, and a solver some 120 bytes.
MAX_PAIRS = 15_000_000
# Numbers that a solver holds for each pair, and for each entry of the metric.
PER_PAIR, PER_ENTRY = 15, 40


class Start(NamedTuple):
    """Where a solver begins, and the seed of one that takes the pairs in random order."""

    L: Floats
    threshold: float
    weights: Floats
    random_state: Any


class Axes(NamedTuple):
    """Orthonormal `directions` (d, width), by the rising `variances` of the pairs' differences.

    `rows` are the coordinates, each within `errors`. A row lies within `outside` of their span.
    """

    variances: Floats
    directions: Floats
    rows: Floats
    errors: Floats
    outside: Floats


class POLAProblem:
    """A `Program`. Solvers offer (L, b) in the units of X, and a weight for each of `pairs`.

    Those list the similar pairs first, and `signs` holds their y_p.
    """

    name = "pola"

    def __init__(self, X: Floats, pairs: Pairs, C: float = 1.0) -> None:
        if sum(pairs.counts) > MAX_PAIRS:
            raise ValueError(
                f"POLA on {sum(pairs.counts):,} pairs is above the limit of {MAX_PAIRS:,}. Pass a "
                "sample as similar= and dissimilar=, or use the POLA estimator, which draws one."
            )
        self.rows, self.C, self._fields = Centred(X), C, fields_of(pairs)
        self.X, self._every = self.rows.values, pairs.scatter(similar_only=False)
        self.pairs = np.concatenate(pairs.listed())
        self.signs = np.repeat([1.0, -1.0], pairs.counts)

    @cached_property
    def axes(self) -> Axes:
        """A rotation leaves the program as it is, and keeps wide directions apart from faint."""
        n, d = self.X.shape
        entries = PER_PAIR * len(self.pairs) + PER_ENTRY * min(n, d) ** 2 + 10 * n * d
        check_memory(entries, f"POLA on {n:,} x {d:,}", "Take fewer pairs or features.")
        span = span_of(self.X) if d > n else None
        R = self._every.root(self.rows.X if span is None else self.X @ span.axes)
        afford(40 * len(R) ** 3 + 16 * n * d * len(R))
        _, values, turn = np.linalg.svd(R)
        directions = turn[::-1].T if span is None else span.axes @ turn[::-1].T
        outside = np.zeros(n) if span is None else span.outside
        rows = self.rows.times_with_errors(directions, tolerance=0.0, by_entry=True)
        return Axes(values[::-1] ** 2 / len(self.pairs), directions, *rows, outside)

    def score(self, primal: tuple[Floats, float], seconds: float) -> Scored:
        return Scored(self.objective(*primal), primal)

    def prove(self, weights: Floats | None) -> Scored:
        weights = np.zeros(len(self.pairs)) if weights is None else np.clip(weights, 0, self.C)
        return Scored(self.lower_bound(weights), weights)

    def check(self, primal: tuple[Floats, float], dual: Floats, seconds: float) -> Answer:
        L, threshold = canonical(primal[0], self.X), float(primal[1])
        fields = self._fields | {"L": L, "threshold": threshold, "dual": dual, "C": self.C}
        return Answer(self._checked_objective(L, threshold), self._checked_bound(dual), fields)

    def too_large(self) -> str | None:
        return model_size_fault(len(self.pairs), self.X.shape[1])

    def model(self, rows: Floats, ridge: Floats | float = 1.0) -> "Model":
        """On those `rows`, in which |M|² is the sum of `ridge` x M², entry by entry."""
        import cvxpy as cp

        from .models import Metric, Model

        metric, b = Metric(rows.shape[1]), cp.Variable(name="b")
        slack = cp.Variable(len(self.pairs), name="slack")
        distances = metric.distances(Scatter(*self.pairs.T).differences(rows))
        margins = cp.multiply(self.signs, b - distances) >= 1 - slack
        penalty = (cp.sum_squares(cp.multiply(np.sqrt(ridge), metric.M)) + cp.square(b - 1)) / 2
        constraints = [margins, slack >= 0, metric.cone, b >= 1]
        return Model(metric.M, penalty + self.C * cp.sum(slack), constraints, margins, threshold=b)

    def scaled_model(self) -> tuple["Model", Callable[[], tuple[Any, Any]]]:
        scaling = Scaling(self, self.C * len(self.pairs))
        model = self.model(scaling.rows, scaling.ridge)

        def read() -> tuple[Any, Floats]:
            L = psd_factor(np.asarray(model.M.value)) @ scaling.basis.T
            primal = self.rescaled(L, max(float(model.threshold.value), 1.0))
            return primal, self.best_multiple(model.margins.dual_value)

        return model, read

    def objective(self, L: Floats, threshold: float = 1.0) -> float:
        """The objective at M = L'L and b = `threshold`; infinite if b < 1."""
        if threshold < 1:
            return np.inf
        distances = Scatter(*self.pairs.T).distances(self.rows.times(L.T))
        return self._value(L, threshold, self.violations(distances, threshold))

    def _checked_objective(self, L: Floats, threshold: float) -> Rounded:
        mapped = self.rows.times_with_errors(L.T)
        distances, room = Scatter(*self.pairs.T).distances_with_errors(*mapped)
        violations = self.violations(distances, threshold)
        room += gamma(0) * (distances + threshold + 1)
        most = self._value(L, threshold, violations + room) + gamma(L.shape[1]) * np.sum(L**2) ** 2
        most *= 1 + gamma(64)
        return Rounded(float(most), float(most - self._value(L, threshold, violations)))

    def rescaled(self, L: Floats, threshold: float) -> tuple[Floats, float]:
        """The best multiple of (M, b): where C is large, a little more clears costly violations."""
        margins = 1 - self.violations(
            Scatter(*self.pairs.T).distances(self.rows.times(L.T)), threshold
        )
        curvature = np.sum((L @ L.T) ** 2) + threshold**2
        # The slope in the multiple t rises by C x margin at each kink t = 1 / margin.
        kinks = np.sort(margins[margins > 0])[::-1]
        pulls = threshold + self.C * (margins[margins < 0].sum() + np.cumsum(kinks[::-1])[::-1])
        candidates = np.minimum(pulls / curvature, 1 / kinks)
        free = (threshold + self.C * margins[margins < 0].sum()) / curvature
        multiple = candidates.max(initial=max(free, 1 / threshold))
        return np.sqrt(multiple) * L, max(multiple * threshold, 1.0)

    def lower_bound(self, weights: Floats) -> float:
        """The bound that `weights`, one a pair, prove once clipped to [0, C]."""
        total, s, curvature = self._dual_terms(np.clip(weights, 0, self.C))
        return total - s - curvature / 2

    def _checked_bound(self, weights: Floats) -> Rounded:
        """As `lower_bound`, less an allowance for rounding."""
        weights = np.clip(weights, 0, self.C)
        if not weights.any():
            return Rounded(0.0)
        total, s, H = self._sums(weights)
        plain = total - s - (max(s, 0) ** 2 + np.sum(_negative_part(H) ** 2)) / 2
        axes, both = self.axes, self._weighted(weights)
        # Entry (a, b) of H is within share x sizes[a] x sizes[b] of its exact value, so the exact
        # H is at least the computed one less a diagonal. The last size is for all outside the span.
        share = gamma(both.depth(axes.rows))
        sizes = np.append(np.sqrt(both.diagonal(axes.rows)), 0.0)
        sizes += np.sqrt(both.squared_errors(np.column_stack([axes.errors, axes.outside]))) / share
        margins = share * len(sizes) * sizes**2
        excess = _squared_negative_part(H - np.diag(margins[:-1]), sizes[:-1])
        excess += self.X.shape[1] * margins[-1] ** 2
        s += gamma(64) * total
        safe = total - s - (max(s, 0) ** 2 + excess) / 2 * (1 + gamma(4 * self.X.shape[1] * len(H)))
        safe = np.maximum(safe - gamma(64) * total, np.minimum(plain, 0))  # no loss is negative
        return Rounded(float(safe), float(max(plain - safe, 0.0)))

    def best_multiple(self, weights: Floats) -> Floats:
        """The multiple of `weights`, clipped to [0, C], that proves the most inside that box."""
        weights = np.clip(weights, 0, self.C)
        total, s, curvature = self._dual_terms(weights)
        if total == 0:
            return weights
        limit = self.C / weights.max()
        factor = limit if total - s >= limit * curvature else (total - s) / curvature
        return np.minimum(factor * weights, self.C)

    def violations(self, distances: Floats, threshold: float) -> Floats:
        """The argument of each hinge."""
        return 1 - self.signs * (threshold - distances)

    def _value(self, L: Floats, threshold: float, violations: Floats) -> float:
        penalty = (np.sum((L @ L.T) ** 2) + (threshold - 1) ** 2) / 2
        return penalty + self.C * np.maximum(violations, 0).sum()

    def _weighted(self, weights: Floats) -> Scatter:
        used = np.flatnonzero(weights)
        return Scatter(self.pairs[used, 0], self.pairs[used, 1], weights[used])

    def _sums(self, weights: Floats) -> tuple[float, float, Floats]:
        """Σ α, Σ α y, and Σ α y C along the axes."""
        similar, dissimilar = (
            self._weighted(weights * (self.signs == sign)).matrix(self.axes.rows)
            for sign in (1, -1)
        )
        return weights.sum(), np.sum(weights * self.signs), similar - dissimilar

    def _dual_terms(self, weights: Floats) -> tuple[float, float, float]:
        if not weights.any():
            return 0.0, 0.0, 0.0
        total, s, H = self._sums(weights)
        values = np.linalg.eigvalsh(H[::-1, ::-1])
        return total, s, max(s, 0) ** 2 + np.sum(np.minimum(values, 0) ** 2)


def _squared_negative_part(H: Floats, sizes: Floats) -> float:
    """Never below |Π(-H)|², which is the least |N|² with H + N ⪰ 0.

    An N is found with a little to spare, and then tested in units of the `sizes`, in which faint
    directions count as much as wide ones.
    """
    H, sizes = H[np.ix_(sizes > 0, sizes > 0)], sizes[sizes > 0]
    units, spare = np.outer(sizes, sizes), 4 * gamma(4 * len(H)) * np.sqrt(len(H))
    for _ in range(8):
        N = _negative_part(H - np.diag(spare * sizes**2))
        least = np.linalg.eigvalsh((H + N) / units).min(initial=np.inf)
        least -= gamma(4 * len(H)) * np.linalg.norm((np.abs(H) + np.abs(N)) / units)
        if least >= 0:
            return float(np.sum(N**2))
        spare = 4 * (spare - least)
    return np.inf


def _negative_part(H: Floats) -> Floats:
    """Π(-H). LAPACK keeps the most digits of the small eigenvalues if the large entries lead."""
    values, vectors = np.linalg.eigh(H[::-1, ::-1])
    V = vectors[::-1, values < 0] * np.sqrt(-values[values < 0])
    return V @ V.T


class Scaling:
    """Coordinates in which the pairs' differences are of like size, as far as that helps.

    With M = W N W' for the `basis` W, |M|² is the sum of `ridge` x N², entry by entry. `stiffness`
    is the loss's weight over all pairs: directions in which |M|² outweighs it are not stretched.
    """

    def __init__(self, problem: POLAProblem, stiffness: float) -> None:
        axes = problem.axes
        floor = max(stiffness**-0.5, RESOLUTION**2 * axes.variances[-1])
        self.stretch = 1 / (axes.variances + floor)
        self.basis = axes.directions * np.sqrt(self.stretch)
        self.ridge = np.outer(self.stretch, self.stretch)
        self.rows = axes.rows * np.sqrt(self.stretch)
