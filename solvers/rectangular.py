"""LMNN over maps with few rows: solve the SDP, truncate its L, and descend from there."""

import numpy as np

from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.geometry.linalg import canonical
from lmnn_sdp.losses.lmnn import LMNNProblem
from lmnn_sdp.result import Status

from .alm import Start, solve_alm
from .choice import run_solver


def solve_rectangular(
    problem: LMNNProblem, solver: str, start: Start | None, monitor: Monitor, rank: int
) -> Status | None:
    """The SDP's bound holds for maps of any rank, so it is this program's bound too."""
    square, X = monitor.stage(monitor.tol, share=1.0), problem.rows.centred
    square.solver = solver
    try:
        reason = run_solver(problem, solver, start, square)
    finally:  # after Ctrl-C too, the best answer must respect the rank
        if square.primal is not None:
            L = canonical(square.primal[0], X.values)[:rank]
            monitor.solver = square.solver
            monitor.offer_dual(square.lower_bound, square.dual)
            problem.last_tried = L[None]
            seconds = monitor.search_seconds
            monitor.offer_primal(problem.checked_objective(L, seconds=seconds).value, L[None])
    if monitor.done or square.primal[0].any(axis=1).sum() <= rank:
        monitor.record()
        return Status.MAX_ITER if len(square.history) > square.max_iter else reason
    free = problem.with_null_space()
    first = np.linalg.lstsq(X.times(free.W[0]), X.times(L.T))[0].T
    reason = solve_alm(free, Start(first[None]), monitor, fixed_rank=True, patience=6)
    return Status.STATIONARY if reason is Status.STALLED else reason
