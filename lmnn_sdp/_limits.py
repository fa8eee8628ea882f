"""What this machine can do in the time and the memory that are left.

A factorisation cannot be interrupted, so its time is foreseen from its count of operations.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import numpy as np

from ._threads import single_threaded_blas

P = ParamSpec("P")
R = TypeVar("R")

# Work and memory below these are no trouble anywhere, and are not worth a measurement.
SMALL_WORK, SMALL_BYTES = 2e9, 2e8
# Seconds by which a step may end after the limit, so that a short limit still gets an answer.
GRACE_SECONDS = 2.0

_time_left: ContextVar[Callable[[], float]] = ContextVar("time_left")


class OutOfTime(Exception):
    """A step was abandoned at its deadline, or would not have met it."""


@contextmanager
def time_limit(time_left: Callable[[], float]) -> Iterator[None]:
    """While open, `afford` in this thread goes by that clock."""
    token = _time_left.set(time_left)
    try:
        yield
    finally:
        _time_left.reset(token)


def afford(work: float) -> None:
    """Call before that many operations that cannot be interrupted."""
    left = _time_left.get(lambda: np.inf)()
    if left < np.inf and seconds_for(work) > left + GRACE_SECONDS:
        raise OutOfTime


def seconds_for(work: float) -> float:
    """The time of that many operations at the pace of a matrix product on one core."""
    return 0.0 if work < SMALL_WORK else work / _operations_a_second()


@cache
def _operations_a_second() -> float:
    A, times = np.ones((400, 400)), []
    with single_threaded_blas():
        for _ in range(5):
            started = time.perf_counter()
            A @ A
            times.append(time.perf_counter() - started)
    return 2 * 400**3 / float(np.median(times))


def check_memory(entries: float, what: str, advice: str) -> None:
    """Refuse `what` if its float64 `entries` do not fit, before the system kills the process."""
    if 8 * entries > SMALL_BYTES and 8 * entries > (free := _free_bytes()):
        raise ValueError(
            f"{what} would take about {8 * entries / 1e9:,.1f} GB, above the limit of "
            f"{free / 1e9:,.1f} GB that is free. {advice}"
        )


def _free_bytes() -> float:
    import psutil

    free, held = [psutil.virtual_memory().available], psutil.Process().memory_info()
    with suppress(OSError, ValueError):  # a container's limit, where there is one
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - held.rss)
    if os.name == "posix":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            free.append(limit - held.vms)
    return max(min(free), 0)


def within_memory(function: Callable[P, R]) -> Callable[P, R]:
    """Turns an allocation that no estimate foresaw into an error that says what to do."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except MemoryError as error:
            raise ValueError(
                f"The problem is above the limit of this machine's memory ({error}). "
                "Take fewer rows, or reduce the features with PCA or TruncatedSVD."
            ) from None

    return guarded
