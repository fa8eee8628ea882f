"""The one door to cvxpy's solvers."""

import signal
import subprocess
import sys
import threading
import time

import cvxpy as cp
import numpy as np
import pytest

from lmnn_sdp.solvers import conic_backend
from lmnn_sdp.solvers.conic_backend import conic_solvers, solve_conic

both = pytest.mark.parametrize("solver", ["scs", "clarabel"])


def least_eigenvalue(trace=1.0):
    M = cp.Variable((2, 2), symmetric=True)
    loss = cp.trace(np.array([[2.0, 1], [1, 2]]) @ M)
    return cp.Problem(cp.Minimize(loss), [cp.trace(M) == trace, M >> 0])


def test_only_semidefinite_solvers_are_listed():
    assert {"scs", "clarabel"} <= set(conic_solvers())
    assert "scipy" not in conic_solvers()


@both
def test_values_and_duals_come_back(solver):
    problem = least_eigenvalue()
    assert solve_conic(problem, solver, 1e-9, np.inf)
    assert (problem.value, problem.constraints[0].dual_value) == pytest.approx((1, -1))


@both
@pytest.mark.filterwarnings("error")
def test_a_spent_clock_is_not_read_as_no_limit_and_gives_no_warning(solver):
    M = cp.Variable((25, 25), symmetric=True)
    target = np.random.default_rng(0).normal(size=(25, 25))
    problem = cp.Problem(cp.Minimize(cp.sum(cp.abs(M - target))), [M >> 0])
    solve_conic(problem, solver, 1e-6, -1.0)
    assert problem.status != "optimal"


def test_a_set_up_that_outlasts_the_limit_is_abandoned(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(conic_backend, "GRACE_SECONDS", 0)
    monkeypatch.setattr("scs.SCS", lambda *args, **settings: release.wait(60))
    try:
        assert not solve_conic(least_eigenvalue(), "scs", 1e-6, 0.0)
    finally:
        release.set()


def test_failure_is_false():
    for solver in ("scs", "clarabel", "scipy"):
        assert not solve_conic(least_eigenvalue(trace=-1), solver, 1e-6, np.inf)


ENDLESS = """
import signal, sys, cvxpy as cp, numpy as np
from lmnn_sdp.solvers import conic_backend as backend
signal.signal(signal.SIGINT, signal.default_int_handler)
M = cp.Variable((45, 45), symmetric=True)
target = np.random.default_rng(0).normal(size=(45, 45))
problem = cp.Problem(cp.Minimize(cp.sum(cp.abs(M - target))), [M >> 0])
backend.SCS_FINEST = 0.0  # so that the signal meets one long solve, not the start of the next
run = backend._interruptibly
backend._interruptibly = lambda *args: print(flush=True) or run(*args)
try:
    while True:
        backend.solve_conic(problem, sys.argv[1], 1e-30, np.inf)
except KeyboardInterrupt:
    sys.exit(42)
"""


@both
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_during_the_native_solve(solver):
    with subprocess.Popen([sys.executable, "-c", ENDLESS, solver], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.wait(timeout=300) == 42
        finally:
            child.kill()
