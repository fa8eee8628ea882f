"""Choosing a setting by the nearest-neighbour error on held-out training rows."""

import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
from sklearn.utils import check_random_state

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_real
from lmnn_sdp.classify._reference import Reference

T = TypeVar("T")

N_FOLDS = 5
# Folds are used until this many rows have been held out: less noise against more solves.
ENOUGH_HELD_OUT = 1_000
# Neighbours searched beyond k, to find how narrowly a vote was won or lost.
EXTRA_NEIGHBORS = 12
# The relative difference in squared distance over which an error fades from 1 to 0. Wider is less
# noisy, and further from the error itself.
SOFTNESS = 0.1


class Clock:
    """Shares `max_time` out over a fit: the choice of a setting may take half."""

    def __init__(self, max_time: float | None) -> None:
        self._started = time.perf_counter()
        self._seconds = np.inf
        if max_time is not None:
            self._seconds = check_real("max_time", max_time, 0, ends="[]")

    def left(self, trial: bool = False) -> float:
        seconds = self._seconds / 2 if trial else self._seconds
        return max(seconds - (time.perf_counter() - self._started), 0.0)


def held_out_folds(codes: Ints, random_state: Any) -> list[tuple[Ints, Ints]]:
    """Stratified (training, held-out) rows: every fold of small data, and one of large.

    Classes of one or two rows are never held out, so that each keeps a pair to learn from. The
    list is empty if no class is larger.
    """
    order = check_random_state(random_state).permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    order = order[np.bincount(codes)[codes[order]] > 2]
    folds, held_out = [], 0
    for fold in range(min(N_FOLDS, len(order))):
        held = np.sort(order[fold::N_FOLDS])
        folds.append((np.setdiff1d(np.arange(len(codes)), held), held))
        held_out += len(held)
        if held_out >= ENOUGH_HELD_OUT:
            break
    return folds


def soft_errors(
    X: Floats,
    codes: Ints,
    fold: tuple[Ints, Ints],
    L: Floats,
    n_neighbors: int = 3,
    partition: Ints | None = None,
) -> Floats:
    """Each held-out row's kNN error, smoothed so that near misses and narrow wins count in part.

    A vote among k is won when the own class supplies its majority before any other class does,
    so the score compares the distances at which each gets there.
    """
    train, held = fold
    reference = Reference(X[train], L, partition, "auto")
    rows, distances = reference.nearest(X[held], n_neighbors + EXTRA_NEIGHBORS)
    labels = codes[train][rows]
    same = labels[:, :, None] == labels[:, None, :]
    has_majority = np.tril(same).sum(axis=2) > n_neighbors // 2
    is_own = labels == codes[held, None]
    farthest = distances[:, -1:]
    own = np.where(has_majority & is_own, distances, np.inf).min(axis=1)
    rival = np.where(has_majority & ~is_own, distances, np.inf).min(axis=1)
    # Where neither gets there, or both at once, the nearest row decides, as in the vote.
    undecided = own == rival
    own, rival = np.minimum(own, 2 * farthest[:, 0]), np.minimum(rival, 2 * farthest[:, 0])
    lead = (own - rival) / np.maximum(own + rival, np.finfo(float).tiny)
    return np.where(undecided, ~is_own[:, 0], (1 + np.tanh(lead / SOFTNESS)) / 2)


class _Silence:
    """Warning filters belong to the process, so the first thread in sets them and the last out
    restores them. Nested `catch_warnings` in two threads could leave them set for good.
    """

    lock = threading.Lock()
    users = 0
    stack = ExitStack()


@contextmanager
def quiet_trials() -> Iterator[None]:
    """Silence the warnings of trial fits: the final fit gives those that concern the caller."""
    with _Silence.lock:
        if _Silence.users == 0:
            _Silence.stack.enter_context(
                warnings.catch_warnings(action="ignore", category=UserWarning)
            )
        _Silence.users += 1
    try:
        yield
    finally:
        with _Silence.lock:
            _Silence.users -= 1
            if _Silence.users == 0:
                _Silence.stack.close()


def choose(
    candidates: Sequence[T],
    learn: Callable[[Floats, Ints], Iterable[Floats]],
    X: Floats,
    codes: Ints,
    *,
    n_neighbors: int = 3,
    random_state: Any = None,
) -> T:
    """The candidate of least held-out error; the first wins a tie, or if no row can be held out.

    ``learn(X, codes)`` yields one L for each candidate in turn, so it can warm-start along them.
    """
    totals = np.zeros(len(candidates))
    with quiet_trials():
        for fold in held_out_folds(codes, random_state):
            maps = learn(X[fold[0]], codes[fold[0]])
            totals += [soft_errors(X, codes, fold, L, n_neighbors).sum() for L in maps]
    return candidates[int(totals.argmin())]
