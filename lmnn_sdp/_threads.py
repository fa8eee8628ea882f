"""One thread pool for all kernels, and a way to keep BLAS's own pool out of its way."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


class _ProcessState:
    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lmnn-sdp")
        self.lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


@cache
def _state(pid: int) -> _ProcessState:
    """Keyed by process, since neither threads nor locks survive a fork."""
    return _ProcessState()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def n_threads() -> int:
    """The cores that this process may use, capped by OMP_NUM_THREADS (which joblib sets)."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(cap))) if cap.isdigit() else cores or 1


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`function` of each item, in order. The caller works too, so Ctrl-C waits for one item."""
    pending = list(items)
    results: list[Any] = [None] * len(pending)
    queue = iter(range(len(pending)))

    def work() -> None:
        try:
            for index in queue:
                results[index] = function(pending[index])
        finally:
            for _ in queue:  # after a failure, leave nothing for the other threads to start
                pass

    pool = _state(os.getpid()).pool
    helpers = [pool.submit(work) for _ in range(min(n_threads(), len(pending)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results


def slices(length: int, count: int) -> list[slice]:
    """`count` nearly equal slices that cover `length` items."""
    edges = [length * part // count for part in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS threads spin while they wait, and would take the cores from our own."""
    state = _state(os.getpid())
    with state.lock:
        if state.blas_users == 0:
            state.blas_limit = _controller().limit(limits=1, user_api="blas")
        state.blas_users += 1
    try:
        yield
    finally:
        with state.lock:
            state.blas_users -= 1
            if state.blas_users == 0:
                state.blas_limit.restore_original_limits()
