"""Solves beside other threads and processes, and on a cluster."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lmnn_reference import blobs, confirm

from lmnn_sdp import solve_lmnn, solve_multi_metric_lmnn
from lmnn_sdp.solvers.monitor import Monitor

# Large enough for the compiled kernels and the thread pool.
X, y = blobs(2000, d=6, classes=4)


def objective(_=None):
    return solve_lmnn(X, y).objective


def python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_from_two_threads():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(objective, range(2))) == [objective()] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_fork():
    expected = objective()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(objective).get(timeout=120) == expected


def test_a_small_solve_loads_no_heavy_library():
    code = """
import sys, numpy as np, lmnn_sdp
lmnn_sdp.solve_lmnn(np.random.default_rng(0).normal(size=(150, 4)), np.arange(150) % 3)
print([name for name in ("numba", "cvxpy", "sklearn", "pandas") if name in sys.modules])
"""
    assert python(code).communicate()[0].strip() == "[]"


def test_with_no_writable_cache_folder():
    # Permissions do not bind root, so the refusal is made where the cache tests a folder.
    code = """
import tempfile, numpy as np, lmnn_sdp
def refuse(*args, **kwargs): raise PermissionError("read-only")
tempfile.TemporaryFile = refuse
X = np.random.default_rng(0).normal(size=(1500, 3))
print(lmnn_sdp.solve_lmnn(X, X[:, 0] > 0).status)
from lmnn_sdp.neighbors.kernels import collect
print(collect.stats.cache_path)
"""
    assert python(code).communicate()[0].split() == ["optimal", "None"]


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_a_real_ctrl_c():
    code = """
import signal, numpy as np, lmnn_sdp
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(4000, 20))
try:
    lmnn_sdp.solve_lmnn(X, X[:, :3].argmax(axis=1), solver="alm", tol=1e-14, verbose=True)
except lmnn_sdp.Interrupted as stop:
    print(stop.result.status, np.isfinite(stop.result.objective))
"""
    with python(code) as child:
        for _ in range(3):
            child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.stdout.read().split()[-2:] == ["interrupted", "True"]


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **local,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("solve", [solve_lmnn, solve_multi_metric_lmnn])
def test_a_cluster_gives_the_same_answer(client, solve):
    from distributed import get_task_stream

    with get_task_stream(client) as stream:
        spread = confirm(X, y, solve(X, y, client=client))
    local = solve(X, y)
    np.testing.assert_array_equal(spread.targets, local.targets)
    assert spread.status == "optimal"
    assert spread.objective == pytest.approx(local.objective, rel=1e-9)
    assert len({task["worker"] for task in stream.data}) == 2
    held = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in held.values() for name in names if name.startswith("lmnn")]


def test_a_worker_may_die_mid_run(client, monkeypatch):
    expected, record = objective(), Monitor.record
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one(monitor):
        record(monitor)
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(Monitor, "record", kill_one)
    result = confirm(X, y, solve_lmnn(X, y, client=client))
    assert not victims and result.status == "optimal"
    assert result.objective == pytest.approx(expected, rel=1e-9)
