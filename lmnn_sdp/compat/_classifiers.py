"""Predictions on tuples: whether a pair is similar, and whether a comparison holds."""

from __future__ import annotations

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import roc_auc_score

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_real

from ._base import Learner
from ._inputs import flattened, read_signs

STRATEGIES = ("accuracy", "f_beta", "max_tpr", "max_tnr")


class PairClassifier(ClassifierMixin, Learner):
    """A pair is similar (1) if its distance is at most `threshold_`, else dissimilar (-1)."""

    classes_ = np.array([-1, 1])
    threshold_: float
    _learn: Any

    def fit(
        self, pairs: ArrayLike, y: ArrayLike, calibration_params: dict[str, Any] | None = None
    ) -> Self:
        """Learn from pairs labelled 1 or -1, then call `calibrate_threshold` on them."""
        return self._fit_pairs(pairs, y, calibration_params)

    def decision_function(self, pairs: ArrayLike) -> Floats:
        """The same as `pair_score`."""
        return self.pair_score(pairs)

    def predict(self, pairs: ArrayLike) -> Ints:
        """1 or -1 for each pair."""
        return np.where(-self.decision_function(pairs) <= self.threshold_, 1, -1)

    def score(self, pairs: ArrayLike, y: ArrayLike) -> float:
        """The area under the ROC curve, which needs no threshold."""
        return float(roc_auc_score(y, self.decision_function(pairs)))

    def set_threshold(self, threshold: float) -> Self:
        """Set `threshold_`, a distance."""
        _ = self._map
        if not isinstance(threshold, Real | np.bool_) or threshold != threshold:
            raise ValueError(f"threshold must be a real number, not {threshold!r}.")
        self.threshold_ = float(threshold)
        return self

    def calibrate_threshold(
        self,
        pairs_valid: ArrayLike,
        y_valid: ArrayLike,
        strategy: str = "accuracy",
        min_rate: float | None = None,
        beta: float = 1.0,
    ) -> Self:
        """Set the threshold that does best on these pairs.

        `strategy` says at what: "accuracy"; "f_beta", the F-score with that `beta`; "max_tpr", the
        true positive rate, with a true negative rate of at least `min_rate`; or "max_tnr", the
        reverse.
        """
        distances = -self.decision_function(pairs_valid)
        _check_calibration(strategy, min_rate, beta)
        similar = read_signs(y_valid, len(distances))
        return self.set_threshold(_best_threshold(distances, similar, strategy, min_rate, beta))

    def _fit_pairs(self, pairs: Any, y: Any, calibration: Any, **settings: Any) -> Self:
        _check_calibration(**(calibration or {}))
        formed = self._tuples(pairs, 2)
        (X, listed), similar = flattened(formed), read_signs(y, len(formed))
        self._learn(X, listed[similar], listed[~similar], **settings)
        return self.calibrate_threshold(formed, y, **(calibration or {}))


class TripletClassifier(Learner):
    """A triplet (a, b, c) is in order (1) if a is nearer to b than to c, else not (-1)."""

    classes_ = np.array([-1, 1])

    def decision_function(self, triplets: ArrayLike) -> Floats:
        """The distance from a to c, less that from a to b."""
        return np.subtract(*self._distances(triplets, 3, [(0, 2), (0, 1)]))

    def predict(self, triplets: ArrayLike) -> Ints:
        return np.where(self.decision_function(triplets) > 0, 1, -1)

    def score(self, triplets: ArrayLike, y: None = None) -> float:
        """The share that are in order."""
        return float(np.mean(self.predict(triplets) == 1))


class QuadrupletClassifier(Learner):
    """(a, b, c, d) is in order (1) if a is nearer to b than c is to d. A tie is 0."""

    classes_ = np.array([-1, 1])

    def decision_function(self, quadruplets: ArrayLike) -> Floats:
        """The distance from c to d, less that from a to b."""
        return np.subtract(*self._distances(quadruplets, 4, [(2, 3), (0, 1)]))

    def predict(self, quadruplets: ArrayLike) -> Floats:
        return np.sign(self.decision_function(quadruplets))

    def score(self, quadruplets: ArrayLike, y: None = None) -> float:
        """The share that are in order, where a tie counts half."""
        return float(np.mean(self.predict(quadruplets)) / 2 + 0.5)


def _check_calibration(strategy: Any = "accuracy", min_rate: Any = None, beta: Any = 1.0) -> None:
    if strategy not in STRATEGIES:
        raise ValueError(f"strategy must be one of {STRATEGIES}, not {strategy!r}.")
    if strategy == "f_beta":
        check_real("beta", beta, -np.inf, ends="()")
    elif strategy != "accuracy":
        check_real("min_rate", min_rate, 0, 1, "[]")


def _best_threshold(
    distances: Floats, similar: np.ndarray, strategy: str, min_rate: Any, beta: float
) -> float:
    """Among the distances themselves, and one value below them all."""
    cuts = np.append(min(distances.min(), 0) - 1, np.unique(distances))
    hits, false_alarms = (
        np.searchsorted(np.sort(distances[kind]), cuts, "right") for kind in (similar, ~similar)
    )
    positives, negatives = hits[-1], false_alarms[-1]
    if strategy == "accuracy":
        return cuts[np.argmax(hits - false_alarms)]
    if strategy == "f_beta":
        merit = hits / np.maximum(beta**2 * positives + hits + false_alarms, 1)
        return cuts[::-1][np.argmax(merit[::-1])]
    rates = hits / max(positives, 1), (negatives - false_alarms) / max(negatives, 1)
    sought, held = rates if strategy == "max_tpr" else rates[::-1]
    return cuts[np.argmax(np.where(held >= min_rate, sought, -1))]
