"""The clock, the best answer so far, the history, the progress display and Ctrl-C."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lmnn_sdp._validation import check_integer, check_real
from lmnn_sdp.result import Interrupted, Record, Result, Status, _relative_gap

R = TypeVar("R", bound=Result)

# Seconds before `verbose=None` shows progress: quick fits stay silent.
QUIET_SECONDS = 2.0

_ADVICE = {
    Status.MAX_ITER: "reached max_iter",
    Status.MAX_TIME: "reached max_time",
    Status.STALLED: "can make no more progress",
    Status.MEMORY_BUDGET: "has more active constraints than its memory budget holds, and stopped",
}


class Monitor:
    """Solvers report values computed by their problem; the monitor alone grants "optimal".

    The best primal point and the best dual point are kept apart, and may come from different
    iterations. Solvers must not change a point after offering it.
    """

    def __init__(
        self, tol: float, max_iter: int | None, max_time: float | None, verbose: bool | None
    ) -> None:
        self.tol = check_real("tol", tol, 0, ends="()")
        self.max_iter = np.inf if max_iter is None else check_integer("max_iter", max_iter, 0)
        self.max_time = (
            np.inf if max_time is None else check_real("max_time", max_time, 0, ends="[]")
        )
        self.verbose = verbose
        self.solver = ""
        self.objective, self.lower_bound = np.inf, -np.inf
        self.primal: Any = None
        self.dual: Any = None
        self.history: list[Record] = []
        self._started = time.perf_counter()
        self._bar: Any = None

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    @property
    def time_left(self) -> float:
        return self.max_time - self.elapsed

    @property
    def search_seconds(self) -> float:
        """How long a search may take. The first must finish, and one may just overrun."""
        return np.inf if self.primal is None else max(self.time_left, 0) + 0.05 * self.max_time

    @property
    def gap(self) -> float:
        return np.inf if self.primal is None else _relative_gap(self.objective, self.lower_bound)

    @property
    def done(self) -> bool:
        """Whether to stop. The first record is the start, and does not count as an iteration."""
        return self._limit() is not None

    def stage(self, tol: float, max_iter: float = np.inf) -> "Monitor":
        """A silent monitor, on the same clock, for a preliminary problem."""
        stage = Monitor(tol, None, None, False)
        stage.max_iter, stage.max_time = min(max_iter, self.max_iter), self.time_left
        return stage

    def offer_primal(self, objective: float, primal: Any) -> None:
        if objective < self.objective:
            self.objective, self.primal = float(objective), primal

    def offer_dual(self, lower_bound: float, dual: Any) -> None:
        if lower_bound > self.lower_bound:
            self.lower_bound, self.dual = float(lower_bound), dual

    def record(self) -> None:
        """End an iteration."""
        row = Record(len(self.history), self.elapsed, self.objective, self.lower_bound, self.gap)
        self.history.append(row)
        if self.verbose:
            self._print_row(row)
        elif self.verbose is None and row.time > QUIET_SECONDS:
            self._show_progress(row)

    def run(self, solver: str, solve: Callable[[], Status | None], build: Callable[..., R]) -> R:
        """Run `solve`, then make the result.

        `solve` may return why it gave up. `build(primal, dual, **fields)` turns the best points
        into a result, and is handed every field of `Result` but `L` and `dual`.
        """
        self.solver = solver
        try:
            reason = solve()
        except KeyboardInterrupt:
            if self.primal is None or self.dual is None:
                raise
            raise Interrupted(self._result(Status.INTERRUPTED, build)) from None
        finally:
            if self._bar is not None:
                self._bar.close()
        result = self._result(self._limit() or reason or Status.STALLED, build)
        if result.status in _ADVICE:
            from sklearn.exceptions import ConvergenceWarning

            warnings.warn(
                f"Solver {solver!r} {_ADVICE[result.status]} at gap {result.gap:.2g}, above "
                f"tol={self.tol:g}. The result is the best metric found.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return result

    def _limit(self) -> Status | None:
        if self.gap <= self.tol:
            return Status.OPTIMAL
        if len(self.history) > self.max_iter:
            return Status.MAX_ITER
        return Status.MAX_TIME if self.time_left <= 0 else None

    def _result(self, status: Status, build: Callable[..., R]) -> R:
        return build(
            self.primal,
            self.dual,
            objective=self.objective,
            lower_bound=self.lower_bound,
            status=Status.OPTIMAL if self.gap <= self.tol else status,
            solver=self.solver,
            tol=self.tol,
            time=self.elapsed,
            history=tuple(self.history),
        )

    def _print_row(self, row: Record) -> None:
        if row.iteration == 0:
            print(f"{'iter':>5} {'time':>8} {'objective':>16} {'lower bound':>16} {'gap':>9}")
        print(
            f"{row.iteration:5d} {row.time:8.2f} {row.objective:16.9g} {row.lower_bound:16.9g} "
            f"{row.gap:9.2e}",
            flush=True,
        )

    def _show_progress(self, row: Record) -> None:
        if self._bar is None:
            if not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
                return
            from tqdm import tqdm

            self._bar = tqdm(bar_format="{desc}", leave=False)
        self._bar.set_description_str(
            f"{self.solver}: {row.time:.0f} s, objective {row.objective:.6g}, "
            f"gap {row.gap:.1e} (tol {self.tol:g})"
        )
