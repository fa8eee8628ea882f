"""The steps that single- and multi-metric LMNN share, from arguments to result fields."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import call
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._limits import GRACE_SECONDS, OutOfTime
from lmnn_sdp._threads import parallel_map, single_threaded_blas
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import (
    check_classes,
    check_integer,
    check_real,
    check_training_rows,
    warn_of_small_classes,
)
from lmnn_sdp.core.monitor import Answer, Monitor
from lmnn_sdp.geometry.impostors import SEARCHES
from lmnn_sdp.geometry.linalg import canonical, triangle, widest_columns
from lmnn_sdp.geometry.rounding import Rounded
from lmnn_sdp.geometry.rows import Rows
from lmnn_sdp.geometry.targets import targets_of
from lmnn_sdp.losses.lmnn import LMNNProblem, Proof
from lmnn_sdp.result import LMNNResult, Result
from lmnn_sdp.solvers.alm import Start
from lmnn_sdp.solvers.choice import check_size
from lmnn_sdp.solvers.factor import stack_maps

R = TypeVar("R", bound=Result)


class Inputs:
    """The checked data and settings of one LMNN program."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        n_neighbors: int,
        mu: float,
        regularization: float,
        targets: ArrayLike | None,
    ) -> None:
        self.X = check_training_rows(X)
        self.classes, self.codes = check_classes(y, len(self.X))
        self.k = check_integer("n_neighbors", n_neighbors, 1)
        # At mu = 1 nothing pulls, and the infimum need not be attained.
        self.mu = check_real("mu", mu, 0, 1)
        self.regularization = check_real("regularization", regularization, 0)
        self._targets = None if targets is None else _check_targets(targets, self.codes)
        if self._targets is not None:
            self.k = self._targets.shape[1]

    def targets(self, rows: Rows) -> Ints:
        if self._targets is None:
            warn_of_small_classes(self.classes, self.codes, self.k)
            self._targets = targets_of(rows, self.k)
        return self._targets

    @contextmanager
    def rows(self, search: str, client: Any) -> Iterator[Rows]:
        if search not in SEARCHES:
            raise ValueError(f"search must be one of {list(SEARCHES)}, not {search!r}.")
        with single_threaded_blas():
            rows = Rows(self.X, self.codes)
            if client is None:
                yield rows
            else:
                from lmnn_sdp.geometry.cluster import spread_over

                with spread_over(rows, client):
                    yield rows


def check_warm_start(problem: LMNNProblem, warm_start: Result | ArrayLike) -> Floats:
    """The maps of a result, or maps given as such: one for all parts, or one a part."""
    parts, d = len(problem.pull_term), problem.rows.X.shape[1]
    L = np.asarray(warm_start.L if isinstance(warm_start, Result) else warm_start, np.float64)
    shapes_fit = L.ndim >= 2 and L.shape[-1] == d and L.shape[:-2] in ((), (parts,))
    if not (shapes_fit and L.size and np.isfinite(L).all()):
        raise ValueError(
            f"warm_start must be a result or a finite L of shape (rank, {d}) for these data, "
            f"not of shape {L.shape}."
        )
    problem.last_tried = np.broadcast_to(L, (parts, *L.shape[-2:]))
    return L


def prepare(problem: LMNNProblem, solver: str, working_set: bool, monitor: Monitor) -> None:
    """The set-up that takes time, and so runs on the monitor's clock."""
    (n, d), parts = problem.rows.X.shape, len(problem.pull_term)
    width = min(n, d)
    monitor.reserve(width * (8 * n * d + (10 * n + 20 * parts * width) * width))
    check_size(problem, solver)
    if not working_set:
        problem.hold_all_pairs()


def warm(problem: LMNNProblem, L: Floats, warm_start: Result | ArrayLike | None) -> Start:
    parts = len(problem.W)
    start = Start(problem.whitened(L))
    if start.L.shape[1] > start.L.shape[2]:
        start.L = triangle(start.L)
    if (
        isinstance(warm_start, LMNNResult)
        and (L.ndim == 3 or parts == 1)
        and warm_start.dual._is_built
        and np.array_equal(warm_start.targets, problem.named_targets)
    ):
        start.dual = warm_start.dual
    return start


def checked(
    problem: LMNNProblem,
    monitor: Monitor,
    maps: Floats | None,
    proof: Proof | None,
    build: Callable[..., R],
    rank: int | None = None,
) -> Answer[R]:
    """The last check. `build` gets `L` with one map a part, of `rank` rows if that is given."""
    X = problem.rows.X
    sample = X if len(problem.pull_term) == 1 else X[:: 1 + len(X) // 2000]

    def padded(L: Floats) -> Floats:
        return np.pad(L[:, :rank], [(0, 0), (0, max((rank or 0) - L.shape[1], 0)), (0, 0)])

    def primal() -> tuple[Floats, Rounded]:
        if maps is not None:
            L = padded(stack_maps([canonical(own[own.any(axis=1)], sample) for own in maps]))
            with suppress(OutOfTime):
                seconds = max(monitor.time_left, 0) + GRACE_SECONDS
                return L, problem.checked_objective(L, maps, seconds)
        tried = problem.last_tried if maps is None else maps
        if tried is None:
            tried = np.tile(widest_columns(X), (len(problem.pull_term), 1, 1))
        return problem.unsolved(padded(tried))

    halves: list[Callable[[], Any]] = [primal, partial(problem.dual, proof)]
    (L, objective), (dual, bound) = parallel_map(call, halves)
    if bound.value > objective.value and problem.frames.blurred:
        bound = Rounded(0.0, bound.value)
    return Answer(objective, bound, partial(build, L=L, dual=dual))


def warn_if_memorised(problem: LMNNProblem, result: Result, advice: str) -> None:
    if problem.mu > 0 and result.objective < 1e-6 and problem.N.size:
        warnings.warn(
            "The optimum is 0: the data have enough features for the metric to memorise them, "
            f"and it may do poorly on new rows. {advice}",
            stacklevel=4,
        )


def _check_targets(targets: ArrayLike, codes: Ints) -> Ints:
    array, n = np.asarray(targets), len(codes)
    if array.ndim != 2 or len(array) != n or array.size == 0 or array.dtype.kind not in "iu":
        raise ValueError(
            f"targets must be integers of shape ({n}, k), padded with -1, "
            f"not {array.dtype} of shape {array.shape}."
        )
    array = array.astype(np.int64)
    ordered, given = np.sort(array, axis=1), array >= 0
    faults = {
        "a row that does not exist": (array < -1) | (array >= n),
        "the row itself": array == np.arange(n)[:, None],
        "a row of another class": given & (codes[array.clip(0, n - 1)] != codes[:, None]),
        "a row twice": (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0),
    }
    for fault, where in faults.items():
        if where.any():
            row = where.any(axis=1).argmax()
            raise ValueError(f"The targets of row {row}, {array[row].tolist()}, name {fault}.")
    if not given.any():
        raise ValueError("targets name no row at all: every row, from row 0, has only -1.")
    return array
