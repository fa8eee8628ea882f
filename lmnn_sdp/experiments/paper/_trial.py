"""One split of one data set, with the work that its methods share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from time import process_time
from typing import Any, TypeVar

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split

import lmnn_sdp
from lmnn_sdp.geometry.targets import find_targets

from ..._types import Floats, Ints
from ...classify import knn_predict
from ...result import LMNNResult
from ...selection.errors import soft_errors
from ..datasets import Split, _mapped, _reduced, load_split

T = TypeVar("T")

# Where the paper stops one-metric training early, we choose `regularization` on the same share.
STOPPED_EARLY = ("yale", "olivetti", "iris")
VALIDATION_SHARE = 0.3
# Strongest first: each solve starts from the last, and the weak end is the slow one.
REGULARIZATIONS = (10.0, 1.0, 0.1, 0.01, 0.0)
# A validation search only ranks settings: a looser gap and fewer rows trade noise for time.
SEARCH_TOL = 2e-2
SEARCH_ROWS = 15_000


@dataclass
class Outcome:
    """What one method gave on one split. Errors are in %; `active` counts positive dual weights."""

    error: float
    settings: dict[str, Any] = field(default_factory=dict)
    training_error: float | None = None
    status: str | None = None
    gap: float | None = None
    solve_seconds: float | None = None
    active: int | None = None


@dataclass
class Solved:
    """The final LMNN solve of a method, and the CPU time that it alone took."""

    result: Any
    seconds: float

    def outcome(self, error: float, **settings: Any) -> Outcome:
        result = self.result
        return Outcome(
            error,
            {"regularization": result.regularization, **settings},
            status=str(result.status),
            gap=result.gap,
            solve_seconds=self.seconds,
            active=int(np.count_nonzero(result.dual.weights)),
        )


def timed(solve: Callable[..., LMNNResult], X: Floats, y: Ints, **settings: Any) -> Solved:
    start = process_time()
    result = solve(X, y, verbose=False, **settings)
    return Solved(result, process_time() - start)


def percent_wrong(predicted: np.ndarray, y: Ints) -> float:
    return 100 * float(np.mean(predicted != y))


def knn_error(data: Split, **metric: Any) -> float:
    return percent_wrong(knn_predict(*data[:3], **metric), data.y_test)


def training_error(data: Split, **metric: Any) -> float:
    """Leave-one-out."""
    return percent_wrong(knn_predict(data.X_train, data.y_train, **metric), data.y_train)


def subsample(data: Split, rows: int) -> tuple[Floats, Ints]:
    """At most `rows` training rows, with the classes in proportion."""
    X, y = data.X_train, data.y_train
    if len(y) <= rows:
        return X, y
    X, _, y, _ = train_test_split(X, y, train_size=rows, stratify=y, random_state=0)
    return X, y


class Validation:
    """Training rows divided into those to fit on (`X`, `y`) and those to judge a setting by."""

    def __init__(self, data: Split) -> None:
        self._rows = X, y = subsample(data, SEARCH_ROWS)
        fit, held = train_test_split(
            np.arange(len(y)), test_size=VALIDATION_SHARE, stratify=y, random_state=0
        )
        self._fold = fit, held
        self.X, self.y = X[fit], y[fit]

    def best(self, path: Iterable[tuple[T, Floats]], patience: int = 1) -> T:
        """The best of a lazy path of (setting, L), left after `patience` steps without a gain."""
        settings, errors = [], []
        for setting, L in path:
            partition = self.y if L.ndim == 3 else None
            settings.append(setting)
            errors.append(soft_errors(*self._rows, self._fold, L, partition=partition).mean())
            if len(errors) - 1 - np.argmin(errors) >= patience:
                break
        return settings[np.argmin(errors)]

    def regularization(self) -> float:
        def path() -> Iterator[tuple[float, Floats]]:
            result = None
            for strength in REGULARIZATIONS:
                result = self.solve(lmnn_sdp.solve_lmnn, regularization=strength, warm_start=result)
                yield strength, result.L

        return self.best(path(), patience=2)

    def solve(self, solve: Callable[..., Any], **settings: Any) -> Any:
        return solve(self.X, self.y, tol=SEARCH_TOL, verbose=False, **settings)


def passes(X: Floats, y: Ints, first: LMNNResult, limit: int) -> Iterator[LMNNResult]:
    """Up to `limit` passes from `first` on, each with targets picked by the last one's metric."""

    def endless(result: LMNNResult) -> Iterator[LMNNResult]:
        while True:
            yield result
            result = lmnn_sdp.solve_lmnn(
                X,
                y,
                targets=find_targets(result.transform(X), y, result.targets.shape[1]),
                regularization=first.regularization,
                tol=first.tol,
                warm_start=result,
                verbose=False,
            )

    return islice(endless(first), limit)


class Trial:
    """Each property is computed by the first method that needs it."""

    def __init__(self, dataset: str, split: int) -> None:
        self.dataset, self.split = dataset, split

    @cached_property
    def unreduced(self) -> Split:
        return load_split(self.dataset, self.split, pca=False)

    @cached_property
    def data(self) -> Split:
        return _reduced(self.dataset, self.unreduced)

    @cached_property
    def after_lda(self) -> Split:
        lda = LinearDiscriminantAnalysis().fit(self.data.X_train, self.data.y_train)
        return _mapped(self.data, lda.transform)

    @cached_property
    def validation(self) -> Validation:
        return Validation(self.data)

    @cached_property
    def regularization(self) -> float:
        return self.validation.regularization() if self.dataset in STOPPED_EARLY else 0.0

    @cached_property
    def lmnn(self) -> Solved:
        return timed(lmnn_sdp.solve_lmnn, *self.data[:2], regularization=self.regularization)

    @cached_property
    def validation_lmnn(self) -> LMNNResult:
        return self.validation.solve(lmnn_sdp.solve_lmnn, regularization=self.regularization)
