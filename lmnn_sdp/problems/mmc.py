"""MMC (Xing, Ng, Jordan & Russell, 2002).

With C_p = (x_a - x_b)(x_a - x_b)' for a pair p = (a, b), and D_p = <C_p, M>:

    maximise    f(M) = Σ_dissimilar √D_p
    subject to  <S, M> <= 1,  M ⪰ 0

S = Σ_similar C_p, plus `regularization` times its mean diagonal entry times I. Results minimise,
so they report -f.

For any s_p > 0, Cauchy-Schwarz gives f(M)² <= (Σ s_p) <H, M> with H = Σ C_p / s_p, and <H, M> is at
most λ, the largest eigenvalue of H relative to S. So the optimum is at most √(λ Σ s_p), which is
tight when s_p = √D_p at the optimum. The dual is therefore stored as one more linear map K, with
s_p = |K (x_a - x_b)| raised to a tiny floor. For diagonal M, only the diagonals of H and S count.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lmnn_sdp._types import Floats
from lmnn_sdp.linalg import NULL_RATIO, canonical, squared_norms, whiten

from .pair_sweep import Sweep, sweep
from .pairs import Pairs, centred, differences, outer_products

if TYPE_CHECKING:
    import cvxpy as cp

# Where similar pairs do not differ, dissimilar ones may by this share of their own squared size:
# above the rounding of a collinear column, below any real signal.
LEAK_RATIO = 1e-9
# Rows of L below this share of the largest move no squared distance beyond rounding.
NEGLIGIBLE = 1e-8


class UnboundedError(ValueError):
    """No metric is best, since some direction can be stretched at no cost."""


class Evaluation(NamedTuple):
    """What one whitened map proves. `gain` is H / f, which is 1 on the range of an optimal M."""

    objective: float
    lower_bound: float
    gain: Floats


class MMCProblem:
    """The program on rows X. Solvers work in `whitened`, the coordinates in which S = I."""

    def __init__(
        self, X: Floats, pairs: Pairs, diagonal: bool = False, regularization: float = 0.0
    ) -> None:
        self.X, self.pairs, self.diagonal = centred(X), pairs, diagonal
        S, T = pairs.scatters(self.X)
        if not T.any():
            raise ValueError("Every dissimilar pair joins two equal rows: no metric can part them.")
        if not S.any():
            raise UnboundedError(
                "MMC is unbounded: every similar pair joins two equal rows, so nothing limits the "
                "metric, whatever the regularization."
            )
        self._ridge = regularization * np.trace(S) / len(S)
        self.S = S + self._ridge * np.eye(len(S))
        self.basis = _whitening(*(np.diag(np.diag(A)) if diagonal else A for A in (self.S, T)))
        if diagonal:
            spread = np.sqrt(np.diag(self.S))
            self.basis = np.eye(len(S))[:, spread > 0] / spread[spread > 0]
        self.whitened = self.X @ self.basis

    def objective(self, L: Floats) -> float:
        """-f at L'L, once that is scaled to <S, M> = 1. L is in the units of X."""
        if self.diagonal and (np.count_nonzero(L, axis=1) > 1).any():
            raise ValueError("The program is diagonal, but a row of L mixes features.")
        Z = self.X @ L.T
        size = np.trace(self.pairs.scatters(Z)[0]) + self._ridge * squared_norms(L).sum()
        total = sweep(self.whitened[:, :0], Z, self.pairs).distance_sum
        return -total / np.sqrt(size) if size > 0 else 0.0

    def lower_bound(self, dual: Floats) -> float:
        """The bound that the map `dual`, in the units of X, proves."""
        return self._bound(sweep(self.whitened, self.X @ dual.T, self.pairs))

    def evaluate(self, K: Floats) -> Evaluation:
        """Both values from one pass, for a whitened map of unit Frobenius norm."""
        sums = sweep(self.whitened, self.whitened @ K.T, self.pairs)
        H = np.diag(np.diag(sums.H)) if self.diagonal else sums.H
        return Evaluation(-sums.distance_sum, self._bound(sums), H / sums.floored_sum)

    def to_whitened(self, L: Floats) -> Floats:
        """The whitened map that gives the distances of L; if diagonal, of its diagonal."""
        if self.diagonal:
            return np.diag(np.sqrt(squared_norms(L.T) * np.diag(self.S)) @ (self.basis > 0))
        return np.linalg.lstsq(self.whitened, self.X @ L.T)[0].T

    def to_original(self, K: Floats) -> Floats:
        """A whitened map in the units of X, with rows in falling order of output variance."""
        if not self.diagonal:
            _, sizes, axes = np.linalg.svd(K, full_matrices=False)
            kept = sizes > NEGLIGIBLE * sizes[0]
            return canonical(sizes[kept, None] * axes[kept] @ self.basis.T, self.X)
        weights = np.sqrt(squared_norms(self.basis @ K.T))
        order = np.argsort(-weights * self.X.std(axis=0), kind="stable")
        return np.diag(weights)[order[weights[order] > 0]]

    def _bound(self, sums: Sweep) -> float:
        largest = np.diag(sums.H).max() if self.diagonal else np.linalg.eigvalsh(sums.H)[-1]
        return -np.sqrt(sums.floored_sum * largest)


def _whitening(S: Floats, T: Floats) -> Floats:
    """W with W'SW = I, or an error if the dissimilar pairs' scatter T reaches beyond S."""
    scale = np.sqrt(np.diag(S) + NULL_RATIO * np.diag(T))
    # A constant column would be a null direction in which rounding alone makes T leak.
    varying = np.flatnonzero(scale)
    basis = np.eye(len(S))[:, varying]
    scale, S, T = scale[varying], S[varying][:, varying], T[varying][:, varying]
    W, null = (part / scale[:, None] for part in whiten(S / np.outer(scale, scale)))
    free = np.einsum("dk,dk->k", null, T @ null) > LEAK_RATIO * (np.diag(T) @ null**2)
    if free.any():
        raise UnboundedError(
            "MMC is unbounded: dissimilar pairs differ in a direction in which no similar pair "
            "does, as with more features than rows, or a column that is constant within each "
            "class. Raise regularization, for example to 0.1."
        )
    return basis @ W


@dataclass(frozen=True, eq=False)
class MMCModel:
    """MMC in cvxpy: minimise `loss`, which is -f(M), subject to `constraints`."""

    M: "cp.Expression"
    loss: "cp.Expression"
    constraints: "list[cp.Constraint]"

    def problem(self) -> "cp.Problem":
        import cvxpy as cp

        return cp.Problem(cp.Minimize(self.loss), self.constraints)


def build_model(X: Floats, pairs: Pairs, S: Floats, diagonal: bool) -> MMCModel:
    import cvxpy as cp

    V, d = differences(X, pairs.listed().dissimilar), X.shape[1]
    # √0 is constant, and a cone with no interior would only trouble the solver.
    V = V[V.any(axis=1)]
    M: cp.Expression
    if diagonal:
        weights = cp.Variable(d, name="weights")
        M, cone, distances = cp.diag(weights), weights >= 0, V**2 @ weights
    else:
        M = cp.Variable((d, d), symmetric=True, name="M")
        cone, distances = M >> 0, outer_products(V) @ cp.vec(M, order="C")
    return MMCModel(M, -cp.sum(cp.sqrt(distances)), [cp.sum(cp.multiply(S, M)) <= 1, cone])
