"""What the estimators that learn from pairs share: their input, and their choice of a setting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score
from sklearn.utils import check_random_state

from lmnn_sdp._types import Floats
from lmnn_sdp._validation import check_width
from lmnn_sdp.geometry.scatter import Scatter
from lmnn_sdp.programs.similarity import (
    ClassPairs,
    ListedPairs,
    Pairs,
    check_not_pairs,
    read_pairs,
)

from ._base import MetricTransformer
from ._selection import N_FOLDS, choose, quiet_trials


class PairLearner(MetricTransformer):
    def _check_pairs(
        self, X: ArrayLike, y: ArrayLike | None, similar: Any, dissimilar: Any
    ) -> tuple[Floats, Pairs]:
        check_not_pairs(X, y)
        check_width(X)
        if similar is None and dissimilar is None:
            rows, _, codes = self._check_training(X, y)
            return rows, ClassPairs(codes)
        rows = self._check_rows(X, reset=True)
        return rows, read_pairs(len(rows), y, similar, dissimilar)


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
            roc_auc_score(is_dissimilar, Scatter(*np.concatenate(held).T).distances(X @ L.T))
            for L in learn(X, training)
        ]
    return candidates[int(np.argmax(scores))]
