"""`solve_pola` and the cvxpy model of its program."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._limits import within_memory
from lmnn_sdp._threads import single_threaded_blas
from lmnn_sdp._types import Floats
from lmnn_sdp._validation import check_real, check_training_rows
from lmnn_sdp.core.monitor import Answer, Monitor
from lmnn_sdp.geometry.linalg import canonical
from lmnn_sdp.programs.pola import POLAModel, POLAProblem, build_model
from lmnn_sdp.programs.similarity import Pairs, check_not_pairs, read_pairs
from lmnn_sdp.result import Result, Status
from lmnn_sdp.solvers import pairs_conic, pola_alm, pola_online

from ._similarity_steps import PairResult, check_model_size, check_solver, pair_fields, starting_map

_OWN_SOLVERS = ("alm", "online")
# The bound holds fourth powers of the differences.
_LARGEST_RANGE = 1e60


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class POLAResult(PairResult):
    """A `Result` of POLA.

    Attributes
    ----------
    threshold : float
        b: a pair whose squared distance is below it is predicted to be similar.
    dual : ndarray of shape (pairs,)
        Each pair's weight in [0, C], the similar pairs first. Pairs (a, b) that labels imply have
        a < b, and are ordered within each kind by a and then b.
    similar, dissimilar : ndarray of shape (pairs, 2) or None
        The pairs given, or None if labels implied them.
    C : float
        The weight of the hinge loss.
    """

    threshold: float
    C: float


@within_memory
def solve_pola(
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    similar: ArrayLike | None = None,
    dissimilar: ArrayLike | None = None,
    C: float = 1.0,
    solver: str = "auto",
    tol: float = 1e-3,
    max_iter: int | None = None,
    max_time: float | None = None,
    warm_start: Result | ArrayLike | None = None,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> POLAResult:
    """Learn a metric and a threshold b that part similar from dissimilar pairs by a margin.

    Minimises ½|M|² + ½(b - 1)² + C x the hinge losses of similar pairs beyond a squared distance
    of b - 1 and of dissimilar pairs within b + 1. The answer depends on the units of X.

    Parameters
    ----------
    X : array-like of shape (n, d)
    y : array-like of shape (n,), optional
        Class labels. Every unordered pair of rows is then used.
    similar, dissimilar : array-like of shape (pairs, 2), optional
        Row indices, in place of `y`.
    C : float
        The weight of the hinge losses; smaller values regularise more.
    solver : str
        ``"alm"`` (which ``"auto"`` means), ``"scs"``, ``"clarabel"``, another installed SDP solver
        of cvxpy, or ``"online"``. The last is the authors' algorithm: it makes `max_iter` passes
        (10 by default), returns the best, and does not converge to this program's optimum.
    tol : float
        The gap at which the answer is ``"optimal"``: relative, or below an objective of 1 absolute.
    max_iter, max_time : optional
        Limits on iterations and seconds. The best metric so far is returned, with a warning.
    warm_start : Result or array-like of shape (rank, d), optional
        A metric to start from. A `POLAResult` also lends its threshold and weights.
    random_state : int, RandomState or None
        The order in which ``"online"`` takes the pairs.
    verbose : bool, optional
        True prints every iteration and False nothing. By default a slow run shows its progress.

    Returns
    -------
    POLAResult

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> result = solve_pola(*load_iris(return_X_y=True), tol=1e-6)
    >>> print(result.status, round(result.objective, 1), round(result.threshold, 1))
    optimal 1612.9 1.7
    """
    if solver == "online" and max_iter is None:
        max_iter = pola_online.DEFAULT_PASSES
    monitor = Monitor(tol, max_iter, max_time, verbose)
    solver = check_solver(solver, _OWN_SOLVERS)
    problem, pairs = _problem(X, y, similar, dissimilar, C, solver not in _OWN_SOLVERS)
    start = L, threshold, weights = _start(problem, warm_start)

    def solve() -> Status | None:
        monitor.offer_primal(problem.objective(L, threshold), (L, threshold))
        monitor.offer_dual(0.0, np.zeros_like(weights))
        width = len(problem.axes.variances)
        monitor.reserve(len(weights) * (width**2 + 300 * width + 3_000) + 80 * width**3)
        monitor.offer_dual(problem.lower_bound(weights), weights)
        monitor.record()
        if solver == "alm":
            return pola_alm.solve(problem, monitor, start)
        if solver == "online":
            from sklearn.utils import check_random_state

            return pola_online.solve(problem, monitor, start, check_random_state(random_state))
        return pairs_conic.solve_pola(problem, monitor)

    def check(primal: tuple[Floats, float], dual: Floats) -> Answer[POLAResult]:
        L, threshold = canonical(primal[0], problem.X), float(primal[1])
        fields: dict[str, Any] = pair_fields(pairs) | {
            "threshold": threshold,
            "dual": dual,
            "C": problem.C,
        }
        values = problem.checked_objective(L, threshold), problem.checked_bound(dual)
        return Answer(*values, partial(POLAResult, L=L, **fields))

    with single_threaded_blas():
        return monitor.run(solver, solve, check)


def pola_model(
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    similar: ArrayLike | None = None,
    dissimilar: ArrayLike | None = None,
    C: float = 1.0,
) -> POLAModel:
    """The program of `solve_pola` in cvxpy, in the units of X, to be changed and solved.

    Returns
    -------
    model
        With the variables `M` and `threshold`, the `loss` to minimise, the `constraints`, and
        `problem()`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = pola_model(X[::5], y[::5])
    >>> model.constraints.append(model.threshold == 3)
    >>> _ = model.problem().solve(solver="CLARABEL")
    >>> print(model.threshold.value.round(3))
    3.0
    """
    return build_model(_problem(X, y, similar, dissimilar, C, explicit=True)[0])


def _problem(
    X: Any, y: Any, similar: Any, dissimilar: Any, C: Any, explicit: bool
) -> tuple[POLAProblem, Pairs]:
    check_not_pairs(X, y)
    X = check_training_rows(X, _LARGEST_RANGE)
    pairs = read_pairs(len(X), y, similar, dissimilar)
    if explicit:
        check_model_size(sum(pairs.counts), X.shape[1])
    return POLAProblem(X, pairs, check_real("C", C, 0, ends="()")), pairs


def _start(problem: POLAProblem, warm_start: Any) -> tuple[Floats, float, Floats]:
    """L, the threshold and the weights."""
    d, weights = problem.X.shape[1], np.zeros(len(problem.pairs))
    if warm_start is None:
        return np.zeros((1, d)), 1.0, weights
    L = starting_map(warm_start, d)
    if not isinstance(warm_start, POLAResult):
        return L, 1.0, weights
    if len(warm_start.dual) == len(weights):
        weights = np.minimum(warm_start.dual, problem.C)
    return L, warm_start.threshold, weights
