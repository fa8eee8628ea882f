"""`solve_mmc` and the cvxpy model of its program."""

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
from lmnn_sdp.geometry.rounding import Rounded
from lmnn_sdp.programs.mmc import MMCModel, MMCProblem, build_model
from lmnn_sdp.programs.mmc_sweep import sweep_work
from lmnn_sdp.programs.similarity import check_not_pairs, read_pairs
from lmnn_sdp.result import Result, Status
from lmnn_sdp.solvers import mmc_power, pairs_conic

from ._similarity_steps import PairResult, check_model_size, check_solver, pair_fields, starting_map


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MMCResult(PairResult):
    """A `Result` of MMC, whose `objective` and `lower_bound` are negated sums of distances.

    Attributes
    ----------
    dual : ndarray of shape (rank, d)
        A linear map in the units of X, whose distances are the s_p that prove the bound.
    similar, dissimilar : ndarray of shape (pairs, 2) or None
        The pairs given, or None if labels implied them.
    diagonal, regularization
        The program's settings.
    """

    diagonal: bool
    regularization: float


@within_memory
def solve_mmc(
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    similar: ArrayLike | None = None,
    dissimilar: ArrayLike | None = None,
    diagonal: bool = False,
    regularization: float = 0.0,
    solver: str = "auto",
    tol: float = 1e-3,
    max_iter: int | None = None,
    max_time: float | None = None,
    warm_start: Result | ArrayLike | None = None,
    verbose: bool | None = None,
) -> MMCResult:
    """Spread the dissimilar pairs as far as a fixed budget for the similar pairs allows.

    Maximises the sum of the dissimilar pairs' distances, subject to the similar pairs' squared
    distances summing to at most 1.

    Parameters
    ----------
    X : array-like of shape (n, d)
    y : array-like of shape (n,), optional
        Class labels. Every unordered pair of rows is then used, and none is stored.
    similar, dissimilar : array-like of shape (pairs, 2), optional
        Row indices, in place of `y`.
    diagonal : bool
        Learn one weight a feature.
    regularization : float
        A unit-free charge on the trace of M, within the budget. The program is unbounded without
        it if there is a direction in which only dissimilar pairs differ.
    solver : str
        ``"power"`` (which ``"auto"`` means), ``"scs"``, ``"clarabel"``, or another installed SDP
        solver of cvxpy.
    tol : float
        The gap at which the answer is ``"optimal"``: relative, or for an objective near 0 absolute.
    max_iter, max_time : optional
        Limits on iterations and seconds. The best metric so far is returned, with a warning.
    warm_start : Result or array-like of shape (rank, d), optional
        A metric to start from.
    verbose : bool, optional
        True prints every iteration and False nothing. By default a slow run shows its progress.

    Returns
    -------
    MMCResult

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> result = solve_mmc(*load_iris(return_X_y=True), tol=1e-6)
    >>> print(result.status, round(result.objective, 2))
    optimal -781.17
    """
    monitor = Monitor(tol, max_iter, max_time, verbose)
    solver = check_solver(solver, ("power",))
    problem = _problem(X, y, similar, dissimilar, diagonal, regularization, solver != "power")
    d = problem.X.shape[1]
    given = None if warm_start is None else starting_map(warm_start, d)

    def solve() -> Status | None:
        width = problem.frame.width
        monitor.reserve(2 * sweep_work(problem.pairs, width, width) + 60 * width**3)
        start = None if given is None else problem.to_whitened(given)
        mmc_power.offer(
            problem, monitor, np.eye(width) if start is None or not start.any() else start
        )
        monitor.record()
        return (mmc_power.solve if solver == "power" else pairs_conic.solve_mmc)(problem, monitor)

    def check(K: Floats | None, proof: Floats | None) -> Answer[MMCResult]:
        L: Floats = np.zeros((1, d))
        dual = L
        values = Rounded(0.0), Rounded(-np.inf)
        if K is not None and proof is not None:
            L = problem.to_original(K)
            dual = L if proof is K else proof @ problem.frame.W.T
            values = problem.checked(L, dual)
        settings = {"diagonal": problem.diagonal, "regularization": float(regularization)}
        fields: dict[str, Any] = settings | pair_fields(problem.pairs)
        return Answer(*values, partial(MMCResult, L=L, dual=dual.copy(), **fields))

    with single_threaded_blas():
        return monitor.run(solver, solve, check)


def mmc_model(
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    similar: ArrayLike | None = None,
    dissimilar: ArrayLike | None = None,
    diagonal: bool = False,
    regularization: float = 0.0,
) -> MMCModel:
    """The program of `solve_mmc` in cvxpy, in the units of X, to be changed and solved.

    Returns
    -------
    model
        With the matrix `M`, the `loss` to minimise, the `constraints`, and `problem()`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = mmc_model(X[::5], y[::5])
    >>> model.constraints.append(model.M[0, 0] == model.M[1, 1])
    >>> problem = model.problem()
    >>> _ = problem.solve(solver="CLARABEL")
    >>> problem.status
    'optimal'
    """
    problem = _problem(X, y, similar, dissimilar, diagonal, regularization, explicit=True)
    _ = problem.frame  # raises if the program is unbounded
    return build_model(problem.X, problem.pairs, problem.S, problem.diagonal)


def _problem(
    X: Any, y: Any, similar: Any, dissimilar: Any, diagonal: Any, strength: Any, explicit: bool
) -> MMCProblem:
    check_not_pairs(X, y)
    X = check_training_rows(X)
    pairs = read_pairs(len(X), y, similar, dissimilar)
    if not isinstance(diagonal, bool | np.bool_):
        raise ValueError(f"diagonal must be True or False, not {diagonal!r}.")
    if explicit:
        check_model_size(pairs.counts[1], X.shape[1], bool(diagonal))
    return MMCProblem(X, pairs, bool(diagonal), check_real("regularization", strength, 0))
