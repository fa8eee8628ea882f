"""What the estimators that learn from pairs share: their input, and their choice of a setting."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score
from sklearn.utils import check_random_state

from lmnn_sdp._types import Floats
from lmnn_sdp._validation import check_real
from lmnn_sdp.problems.pairs import ClassPairs, ListedPairs, Pairs, pair_distances, read_pairs

from ._base import MetricTransformer
from ._selection import N_FOLDS, choose, quiet_trials


class PairLearner(MetricTransformer):
    def _check_pairs(
        self, X: ArrayLike, y: ArrayLike | None, similar: Any, dissimilar: Any
    ) -> tuple[Floats, Pairs]:
        if similar is None and dissimilar is None:
            rows, _, codes = self._check_training(X, y)
            return rows, ClassPairs(codes)
        rows = self._check_rows(X, reset=True)
        return rows, read_pairs(len(rows), y, similar, dissimilar)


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


def as_arguments(pairs: Pairs) -> dict[str, Any]:
    """The keywords that hand `pairs` to a `solve_*` function."""
    return {"y": pairs.codes} if isinstance(pairs, ClassPairs) else pairs._asdict()


def choose_on_pairs(
    candidates: Sequence[float],
    learn: Callable[[Floats, Pairs], Iterable[Floats]],
    X: Floats,
    pairs: Pairs,
    random_state: Any,
) -> float:
    """As `choose`. Listed pairs have no labels to vote with, so a share of them is held out, and
    the best candidate most often ranks a dissimilar pair as farther than a similar one.
    """
    if isinstance(pairs, ClassPairs):
        return choose(
            candidates,
            lambda rows, codes: learn(rows, ClassPairs(codes)),
            X,
            pairs.codes,
            random_state=random_state,
        )
    if min(pairs.counts) < N_FOLDS:
        return candidates[0]
    random = check_random_state(random_state)
    shuffled = [random.permutation(kind) for kind in pairs]
    held = ListedPairs(*(kind[: len(kind) // N_FOLDS] for kind in shuffled))
    training = ListedPairs(*(kind[len(kind) // N_FOLDS :] for kind in shuffled))
    is_dissimilar = np.repeat([False, True], held.counts)
    with quiet_trials():
        scores = [
            roc_auc_score(is_dissimilar, pair_distances(X @ L.T, np.concatenate(held)))
            for L in learn(X, training)
        ]
    return candidates[int(np.argmax(scores))]
