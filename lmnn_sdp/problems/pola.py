"""The batch program of POLA (Shalev-Shwartz, Singer & Ng, 2004, who give only its online form).

With y_p = +1 for a similar pair and -1 for a dissimilar one, C_p = (x_a - x_b)(x_a - x_b)' and
D_p = <C_p, M>, similar pairs should lie within b - 1 and dissimilar ones beyond b + 1:

    minimise  ½|M|² + ½(b - 1)² + C Σ_p max(0, 1 - y_p (b - D_p))     over M ⪰ 0, b >= 1

Any weights 0 <= α_p <= C prove a bound. With s = Σ α_p y_p and Π the projection on the PSD cone,

    optimum >= Σ α_p - s - ½ max(s, 0)² - ½ |Π(-Σ α_p y_p C_p)|²
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lmnn_sdp._types import Floats

from .pairs import Pairs, centred, differences, outer_products, pair_distances, pair_scatter

if TYPE_CHECKING:
    import cvxpy as cp

# The proof holds a weight for every pair, and a solver some 120 bytes.
MAX_PAIRS = 15_000_000


class POLAProblem:
    """The program on rows X. `pairs` lists the similar pairs first; `signs` holds their y_p."""

    def __init__(self, X: Floats, pairs: Pairs, C: float = 1.0) -> None:
        if sum(pairs.counts) > MAX_PAIRS:
            raise ValueError(
                f"POLA on {sum(pairs.counts):,} pairs is above the limit of {MAX_PAIRS:,}. Pass a "
                "sample as similar= and dissimilar=, or use the POLA estimator, which draws one."
            )
        self.X, self.C = centred(X), C
        self.pairs = np.concatenate(pairs.listed())
        self.signs = np.repeat([1.0, -1.0], pairs.counts)

    @cached_property
    def principal_axes(self) -> tuple[Floats, Floats]:
        """The rising variances of the pairs' differences, and their directions as columns."""
        variances, axes = np.linalg.eigh(pair_scatter(self.X, self.pairs) / len(self.pairs))
        return np.maximum(variances, 0), axes

    def objective(self, L: Floats, threshold: float) -> float:
        """The objective at M = L'L and b = `threshold`; infinite if b < 1."""
        if threshold < 1:
            return np.inf
        violations = self.violations(pair_distances(self.X @ L.T, self.pairs), threshold)
        penalty = (np.sum((L @ L.T) ** 2) + (threshold - 1) ** 2) / 2
        return penalty + self.C * np.maximum(violations, 0).sum()

    def rescaled(self, L: Floats, threshold: float) -> tuple[Floats, float]:
        """The best multiple of (M, b): where C is large, a little more clears costly violations."""
        margins = 1 - self.violations(pair_distances(self.X @ L.T, self.pairs), threshold)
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

    def _dual_terms(self, weights: Floats) -> tuple[float, float, float]:
        used = np.flatnonzero(weights)
        signed = weights[used] * self.signs[used]
        values = np.linalg.eigvalsh(pair_scatter(self.X, self.pairs[used], signed))
        s = signed.sum()
        return weights.sum(), s, max(s, 0) ** 2 + np.sum(np.minimum(values, 0) ** 2)


class Whitening:
    """Coordinates in which the pairs' differences are of like size, as far as that helps.

    With M = W N W' for the `basis` W, |M|² is the sum of `ridge` x N², entry by entry. `stiffness`
    is the loss's weight over all pairs: directions in which |M|² outweighs it are not stretched.
    """

    def __init__(self, problem: POLAProblem, stiffness: float) -> None:
        variances, axes = problem.principal_axes
        floor = max(stiffness**-0.5, np.finfo(float).eps * variances[-1])
        self.stretch = 1 / (variances + floor)
        self.basis = axes * np.sqrt(self.stretch)
        self.ridge = np.outer(self.stretch, self.stretch)
        self.rows = problem.X @ self.basis


@dataclass(frozen=True, eq=False)
class POLAModel:
    """POLA in cvxpy: minimise `loss` over `M` and `threshold` (b), subject to `constraints`.

    The first constraint holds the margins, and its duals are the weights α.
    """

    M: "cp.Variable"
    threshold: "cp.Variable"
    loss: "cp.Expression"
    constraints: "list[cp.Constraint]"

    def problem(self) -> "cp.Problem":
        import cvxpy as cp

        return cp.Problem(cp.Minimize(self.loss), self.constraints)


def build_model(problem: POLAProblem, whitening: Whitening | None = None) -> POLAModel:
    """The model in the units of X or, with a `whitening`, in its coordinates."""
    import cvxpy as cp

    rows, ridge = (problem.X, 1.0) if whitening is None else (whitening.rows, whitening.ridge)
    M = cp.Variable((rows.shape[1],) * 2, symmetric=True, name="M")
    b, slack = cp.Variable(name="b"), cp.Variable(len(problem.pairs), name="slack")
    distances = outer_products(differences(rows, problem.pairs)) @ cp.vec(M, order="C")
    margins = cp.multiply(problem.signs, b - distances) >= 1 - slack
    penalty = (cp.sum_squares(cp.multiply(np.sqrt(ridge), M)) + cp.square(b - 1)) / 2
    loss = penalty + problem.C * cp.sum(slack)
    return POLAModel(M, b, loss, [margins, slack >= 0, M >> 0, b >= 1])
