"""LMNN with one metric for each part of the training rows."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from lmnn_sdp._limits import OutOfTime, within_memory
from lmnn_sdp._threads import single_threaded_blas
from lmnn_sdp._types import Ints
from lmnn_sdp._validation import check_integer, check_real, encode_labels
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.losses.lmnn import LMNNProblem
from lmnn_sdp.result import MultiMetricResult, Result
from lmnn_sdp.solvers.choice import check_full_size, check_solver, run_solver

from ._lmnn_steps import Inputs, check_warm_start, checked, prepare, warm, warn_if_memorised

if TYPE_CHECKING:
    from distributed import Client

# Entries of all the metrics together; the solver holds some fifty arrays of that size.
MAX_ENTRIES = 20_000_000
# The single metric is only a start, so a rough one will do.
START_TOL = 0.1


@within_memory
def solve_multi_metric_lmnn(
    X: ArrayLike,
    y: ArrayLike,
    *,
    partition: str | int | ArrayLike = "classes",
    pooling: float = 0.0,
    n_neighbors: int = 3,
    mu: float = 0.5,
    regularization: float = 0.0,
    targets: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-3,
    max_iter: int | None = None,
    max_time: float | None = None,
    warm_start: Result | ArrayLike | None = None,
    working_set: bool = True,
    verbose: bool | None = None,
    random_state: int | None = 0,
    search: str = "auto",
    client: Client | None = None,
) -> MultiMetricResult:
    """Learn one metric a part in a single SDP. A distance uses its second row's metric.

    Parameters
    ----------
    partition : "classes", int or array-like of shape (n,)
        The classes, that many k-means parts, or each row's part. Parts are numbered in the
        sorted order of their labels.
    pooling : float in [0, 1]
        How far each part's pull matrix is blended toward the single metric's. 0 gives the
        paper's program, which overfits when a part has few rows a dimension.
    random_state : int, optional
        Seeds k-means.

    The other arguments are those of `solve_lmnn`; a `warm_start` may have one metric or many.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> result = solve_multi_metric_lmnn(*load_iris(return_X_y=True), pooling=0.5)
    >>> print(result.status, result.M.shape)
    optimal (3, 4, 4)
    """
    monitor = Monitor(tol, max_iter, max_time, verbose)
    inputs = Inputs(X, y, n_neighbors, mu, regularization, targets)
    solver = check_solver(solver)
    pooling = check_real("pooling", pooling, 0, 1, "[]")
    parts = check_partition(inputs, partition, random_state)
    if not working_set:
        check_full_size(inputs.codes, inputs.k, inputs.X.shape[1])

    with inputs.rows(search, client) as rows:
        chosen = inputs.targets(rows)
        program = rows, inputs.codes, chosen, inputs.mu, inputs.regularization
        problem = LMNNProblem(*program, parts, pooling, search)
        L = None if warm_start is None else check_warm_start(problem, warm_start)

        def solve() -> Any:
            prepare(problem, solver, working_set, monitor)
            if L is not None:
                return run_solver(problem, solver, warm(problem, L, warm_start), monitor)
            single, start = monitor.stage(START_TOL, max_iter=8), None
            with suppress(OutOfTime):
                run_solver(LMNNProblem(*program, search=search), "alm", None, single)
            if single.primal is not None:
                start = warm(problem, check_warm_start(problem, single.primal[0]), None)
            return run_solver(problem, solver, start, monitor)

        def build(**fields: Any) -> MultiMetricResult:
            return MultiMetricResult(
                targets=chosen,
                mu=inputs.mu,
                regularization=inputs.regularization,
                partition=parts,
                pooling=pooling,
                **fields,
            )

        result = monitor.run(solver, solve, partial(checked, problem, monitor, build=build))
    warn_if_memorised(problem, result, "Set pooling or regularization above 0.")
    return result


def check_partition(inputs: Inputs, partition: Any, random_state: int | None) -> Ints:
    """Each row's part, numbered from 0."""
    n, d = inputs.X.shape
    if isinstance(partition, str):
        if partition != "classes":
            raise ValueError(
                f"partition must be 'classes', a number of parts or an array, not {partition!r}."
            )
        partition = inputs.codes
    elif isinstance(partition, Integral):
        from sklearn.cluster import KMeans

        count = check_integer("partition", partition, 1, n)
        with single_threaded_blas():
            partition = KMeans(count, n_init=3, random_state=random_state).fit_predict(inputs.X)
    labels, parts = encode_labels(partition, n, "partition")
    if len(labels) * max(d * d, n // 10) > MAX_ENTRIES:
        raise ValueError(
            f"{len(labels):,} metrics of {d} dimensions on {n:,} rows are above the limit of "
            f"{MAX_ENTRIES // max(d * d, n // 10):,}. Use fewer parts, or reduce the features."
        )
    return parts
