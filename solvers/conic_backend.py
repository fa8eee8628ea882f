"""Runs a cvxpy problem on a conic solver, with one meaning for accuracy, time and Ctrl-C."""

import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

if TYPE_CHECKING:
    import cvxpy as cp

# Seconds between two claims on the Ctrl-C handler, which native code may have replaced.
POLL_SECONDS = 0.002
# SCS reads a time limit of 0 as no limit.
SHORTEST_TIME_LIMIT = 1e-3
# Neither solver looks at the clock as it sets up: this long after the limit, stop waiting for it.
GRACE_SECONDS = 1.0
# Asked for more digits than this, SCS runs to its iteration limit.
SCS_FINEST = 1e-9


def conic_solvers() -> list[str]:
    """The lower-case names of the installed cvxpy solvers that take semidefinite constraints."""
    import cvxpy as cp
    from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

    return sorted(
        name.lower()
        for name in cp.installed_solvers()
        if name in SOLVER_MAP_CONIC
        and any("PSD" in cone.__name__ for cone in SOLVER_MAP_CONIC[name].SUPPORTED_CONSTRAINTS)
    )


def solve_conic(problem: "cp.Problem", solver: str, accuracy: float, time_left: float) -> bool:
    """Solve `problem` in place, and say whether its variables now hold values.

    The values may be rough or slightly infeasible: the caller scores them by its own proof.
    SCS resumes from its last answer to the same `problem`.
    Solvers other than SCS and Clarabel run with their default accuracy and no time limit.
    """
    import cvxpy as cp

    deadline = time.perf_counter() + time_left
    options = {"accept_unknown": True} if solver == "clarabel" else {}
    try:
        data, chain, inverse = problem.get_problem_data(solver.upper(), solver_opts=options)
        seconds = max(deadline - time.perf_counter(), SHORTEST_TIME_LIMIT)
        if solver == "clarabel":
            solution = _run_clarabel(data, accuracy, seconds)
        elif solver == "scs":
            solution = _run_scs(problem, data, accuracy, seconds)
        else:
            solution = chain.solve_via_data(problem, data)
        # cvxpy evaluates the objective, perhaps a rounding error outside its domain.
        with warnings.catch_warnings(), np.errstate(invalid="ignore"):
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.unpack_results(solution, chain, inverse)
    except cp.SolverError:
        return False
    return problem.status in cp.settings.SOLUTION_PRESENT and all(
        _is_finite(variable.value) for variable in problem.variables()
    )


def _is_finite(value: Any) -> bool:
    return value is not None and bool(np.isfinite(value).all())


def _run_scs(problem: "cp.Problem", data: Any, accuracy: float, seconds: float) -> Any:
    """SCS takes over Ctrl-C: it forgets one during set-up, and reports a later one as a status."""
    import scs
    from cvxpy.reductions.solvers.conic_solvers.scs_conif import dims_to_solver_dict
    from cvxpy.settings import SOLUTION_PRESENT

    arrays = {key: data[key] for key in ("P", "A", "b", "c") if key in data}
    settings = dict.fromkeys(("eps_abs", "eps_rel"), max(accuracy, SCS_FINEST))
    if np.isfinite(seconds):
        settings["time_limit_secs"] = seconds
    cones = dims_to_solver_dict(data["dims"])
    solver = _interruptibly(lambda: scs.SCS(arrays, cones, verbose=False, **settings), seconds)
    stats = problem.solver_stats
    solved = problem.status in SOLUTION_PRESENT and stats.solver_name == "SCS"
    last = stats.extra_stats if solved else None
    solution = solver.solve(**({key: last[key] for key in "xys"} if last else {}))
    if solution["info"]["status_val"] == scs.SIGINT:
        raise KeyboardInterrupt
    return solution


def _run_clarabel(data: Any, accuracy: float, seconds: float) -> Any:
    """Clarabel never looks for signals; cvxpy offers no way to reach the callback that stops it."""
    import clarabel
    from cvxpy import SolverError
    from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones

    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.time_limit = seconds
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = accuracy
    size = len(data["c"])
    quadratic = sparse.triu(data.get("P", sparse.csc_array((size, size))), format="csc")
    cones = dims_to_solver_cones(data["dims"])
    abandoned = threading.Event()

    def solve() -> Any:
        solver = clarabel.DefaultSolver(quadratic, data["c"], data["A"], data["b"], cones, settings)
        solver.set_termination_callback(lambda info: abandoned.is_set())
        return solver.solve()

    try:
        return _interruptibly(solve, seconds)
    except BaseException as error:
        abandoned.set()
        # A numerical failure inside Clarabel arrives as a Rust panic, which has no importable type.
        if type(error).__name__ == "PanicException":
            raise SolverError(str(error)) from error
        raise


def _interruptibly(native_call: Callable[[], Any], seconds: float) -> Any:
    """Run a long native call in a thread, so that this one stays free to receive Ctrl-C."""
    from cvxpy import SolverError

    deadline = time.perf_counter() + 1.1 * seconds + GRACE_SECONDS
    in_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if in_main_thread else None
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(native_call)
        while not wait([future], POLL_SECONDS).done:
            if handler is not None:
                signal.signal(signal.SIGINT, handler)
            if time.perf_counter() > deadline:
                raise SolverError("out of time")
        return future.result()
    finally:
        pool.shutdown(wait=False)
