"""Which algorithm runs for a `solver=` name, from which start, and up to what size."""

from contextlib import suppress
from functools import partial

import numpy as np

from lmnn_sdp._limits import OutOfTime
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.losses.lmnn import LMNNProblem
from lmnn_sdp.result import Status

from .alm import Start, solve_alm
from .rounds import solve_in_rounds
from .start import first_metric, rescaled
from .subgradient import solve_subgradient

OWN_SOLVERS = ("auto", "alm", "interior-point", "subgradient")
# Past this width, the d(d+1)/2 columns of a restriction no longer fit in memory.
MAX_WIDTH = 80
# Conic solvers factor those dense columns as if they were sparse, which costs far more.
MAX_CONIC_WIDTH = 50
# "auto" uses the interior-point method up to these widths: to finish on small data, and for the
# digits past HIGH_ACCURACY or where `alm` slows down.
NARROW, MODERATE = 16, 50
HIGH_ACCURACY = 1e-5
# The gap to which `alm` brings a problem before the interior-point method takes over. From far
# away that method needs many more triplets stated singly, and three times the steps.
HANDOVER_GAP = 5e-3
HANDOVER_PATIENCE = 3
# Triplets stated one by one in a first restriction: more save rounds, and make each dearer.
INTERIOR_PER_ROW = 4
INTERIOR_ENTRIES = 2_000_000
CONIC_TRIPLETS = 2_000
# A restriction grows up to this many entries: its triplets times the unknowns of one metric.
MAX_ENTRIES, MAX_CONIC_ENTRIES = 40_000_000, 8_000_000
# Rows whose triplets stand in for all, in a first solve of a very tall problem.
PILOT_ROWS = 8_000
# Limits of the full program: its triplets, and the entries of its constraint matrix.
FULL_TRIPLETS = 2_000_000
FULL_ENTRIES = 50_000_000


def check_solver(solver: str) -> str:
    name = solver.lower() if isinstance(solver, str) else solver
    if name not in OWN_SOLVERS:
        from .conic_backend import conic_solvers

        if name not in conic_solvers():
            allowed = [*OWN_SOLVERS, *conic_solvers()]
            raise ValueError(f"solver must be one of {allowed}, not {solver!r}.")
    return name


def check_full_size(codes: np.ndarray, k: int, width: int) -> None:
    """Refuse to state every triplet of a large problem."""
    triplets = k * (len(codes) ** 2 - int(np.sum(np.bincount(codes) ** 2)))
    limit = min(FULL_TRIPLETS, FULL_ENTRIES // (width * (width + 1) // 2))
    if triplets > limit:
        raise ValueError(
            f"The full program has {triplets:,} triplets, above the limit of {limit:,} for "
            f"{width} features. Use solve_lmnn with working_set=True."
        )


def check_size(problem: LMNNProblem, solver: str) -> None:
    parts, _, width = problem.W.shape
    own = solver == "interior-point"
    limit = int(MAX_WIDTH / parts**0.5 if own else MAX_CONIC_WIDTH / parts**0.25)
    if solver not in ("auto", "alm", "subgradient") and width > limit:
        raise ValueError(
            f"The problem has {width} dimensions, above the limit of {limit} for "
            f"solver={solver!r}. Use solver='alm', or reduce the features with PCA."
        )


def run_solver(
    problem: LMNNProblem, solver: str, start: Start | None, monitor: Monitor
) -> Status | None:
    """Offers maps in the units of X, and proofs, to the monitor."""
    monitor.offer_dual(0.0, None)
    parts, _, width = problem.W.shape
    if problem.mu == 0:
        start = Start(np.zeros((parts, 1, width)))
    elif start is not None:
        start.L = rescaled(problem, start.L, monitor)
    start = start or _cold_start(problem, solver, monitor)
    if solver == "auto":
        return _solve_auto(problem, start, monitor)
    if solver == "alm":
        return solve_alm(problem, start, monitor)
    if solver == "subgradient":
        return solve_subgradient(problem, start.L, monitor)
    if solver == "interior-point":
        return _solve_interior(problem, start, monitor)
    from .conic import solve_restriction

    solve = partial(solve_restriction, monitor=monitor)
    capacities = _capacities(problem, CONIC_TRIPLETS, MAX_CONIC_ENTRIES)
    return solve_in_rounds(problem, start.L, monitor, solve, *capacities)


def _solve_auto(problem: LMNNProblem, start: Start, monitor: Monitor) -> Status | None:
    width = _joint_width(problem)
    monitor.solver = "alm"
    if width > MODERATE:
        return solve_alm(problem, start, monitor)
    if monitor.tol > HIGH_ACCURACY and (problem.rows.compiled or width > NARROW):
        solve_alm(problem, start, monitor, patience=HANDOVER_PATIENCE)
        if monitor.done:
            return None
        start = _best_so_far(problem, monitor)
    monitor.solver = "interior-point"
    reason = _solve_interior(problem, start, monitor)
    if reason is Status.MEMORY_BUDGET and not monitor.done:
        # Far fewer triplets are active near the optimum, so there they may fit after all.
        monitor.solver = "alm"
        reason = solve_alm(problem, _best_so_far(problem, monitor), monitor, until_level=True)
        if reason is not None or monitor.done:
            return reason
        monitor.solver = "interior-point"
        reason = _solve_interior(problem, _best_so_far(problem, monitor), monitor)
    if monitor.done:
        return reason
    monitor.solver = "alm"
    return solve_alm(problem, _best_so_far(problem, monitor), monitor)


def _joint_width(problem: LMNNProblem) -> int:
    """The width of one metric with about as many unknowns as all of them."""
    return round(problem.W.shape[2] * len(problem.W) ** 0.5)


def _best_so_far(problem: LMNNProblem, monitor: Monitor) -> Start:
    return Start(problem.whitened(monitor.primal))


def _solve_interior(problem: LMNNProblem, start: Start, monitor: Monitor) -> Status | None:
    from .interior_point import solve_restriction

    L, width = start.L, _joint_width(problem)
    if not monitor.history and problem.all_pairs is None:
        solve_alm(problem, start, monitor, goal=HANDOVER_GAP, patience=HANDOVER_PATIENCE)
        if monitor.done:
            return None
        L = _best_so_far(problem, monitor).L
    usual = min(INTERIOR_PER_ROW * len(problem.rows), INTERIOR_ENTRIES // max(width**2 // 2, 40))
    solve, entries = partial(solve_restriction, monitor=monitor), MAX_ENTRIES // len(L)
    return solve_in_rounds(problem, L, monitor, solve, *_capacities(problem, usual, entries))


def _capacities(problem: LMNNProblem, usual: int, entries: int) -> tuple[float, float]:
    """Single triplets in the first restriction and in the largest: at least 3 an unknown."""
    if problem.all_pairs is not None:
        return np.inf, np.inf
    parts, _, width = problem.W.shape
    columns = width * (width + 1) // 2
    first = max(usual, 3 * parts * columns)
    return first, max(first, entries // max(columns, 100))


def _cold_start(problem: LMNNProblem, solver: str, monitor: Monitor) -> Start:
    L, width = first_metric(problem), problem.W.shape[2]
    step = len(problem.rows) // max(PILOT_ROWS, 20 * width**2)
    if step < 5 or len(L) > 1 or solver == "subgradient":
        return Start(L)
    pilot, stage = problem.sampled(step), monitor.stage(tol=2e-3, max_iter=12)
    stage.offer_dual(0.0, None)
    with suppress(OutOfTime):
        solve_alm(pilot, Start(L / np.sqrt(step)), stage)
    if stage.primal is None:
        return Start(L)
    problem.last_tried = stage.primal
    counts = pilot.survey(pilot.whitened(stage.primal), 0.15, seconds=monitor.search_seconds).counts
    typical = np.full(len(counts), int(counts[::step].mean()))
    return Start(problem.whitened(stage.primal), counts=typical)
