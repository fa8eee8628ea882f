"""One split of one data set, with the work that its methods share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from time import process_time
from typing import Any, TypeVar

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

import lmnn_sdp
from lmnn_sdp.geometry.targets import find_targets

from ..._types import Floats, Ints
from ...classify import knn_predict
from ...result import LMNNResult
from ...selection.errors import soft_errors
from ...selection.search import Search, Setting
from ..datasets import (
    _COMPONENTS,
    Split,
    _mapped,
    _raw_split,
    _reduced,
    _speaker_parts,
    _weighted_words,
    load_split,
)

T = TypeVar("T")

# Where the paper stops one-metric training early, we choose `regularization` on the same share.
STOPPED_EARLY = ("yale", "olivetti", "iris")
VALIDATION_SHARE = 0.3
# Strongest first: each solve starts from the last, and the weak end is the slow one.
REGULARIZATIONS = (10.0, 1.0, 0.1, 0.01, 0.0)
# A validation search only ranks settings: a looser gap and fewer rows trade noise for time.
SEARCH_TOL = 2e-2
SEARCH_ROWS = 15_000
# The weightings of 20news, as `_weighted_words` reads them.
IDF_POWERS = (0, 1, 2, 3, 4)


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


def drawn_rows(y: Ints, count: int) -> Ints:
    """At most `count` rows, with the classes in proportion."""
    rows = np.arange(len(y))
    if len(y) <= count:
        return rows
    return train_test_split(rows, train_size=count, stratify=y, random_state=0)[0]


def subsample(data: Split, count: int) -> tuple[Floats, Ints]:
    rows = drawn_rows(data.y_train, count)
    return data.X_train[rows], data.y_train[rows]


def validation_fold(y: Ints, parts: Ints | None = None) -> tuple[Ints, Ints]:
    """The rows to fit on, and those to judge a setting by: the last part, if there are parts."""
    if parts is not None:
        return np.flatnonzero(parts < parts.max()), np.flatnonzero(parts == parts.max())
    return train_test_split(
        np.arange(len(y)), test_size=VALIDATION_SHARE, stratify=y, random_state=0
    )


class Validation:
    """Training rows divided by `validation_fold`. `X` and `y` are those to fit on."""

    def __init__(self, data: Split, parts: Ints | None = None) -> None:
        rows = drawn_rows(data.y_train, SEARCH_ROWS)
        self._rows = X, y = data.X_train[rows], data.y_train[rows]
        self._fold = fit, _ = validation_fold(y, None if parts is None else parts[rows])
        self.X, self.y = X[fit], y[fit]

    def best(self, path: Iterable[tuple[T, Floats]], patience: int = 1) -> T:
        """The best of a lazy path of (setting, L), left after `patience` steps without a gain."""
        maps: dict[T, Floats] = {}

        def settings() -> Iterator[Setting]:
            for value, L in path:
                maps[value] = L
                yield {"value": value}

        search = Search(1, lambda setting, _: self.errors(maps[setting["value"]]))
        return search.least(settings(), patience)["value"]

    def errors(self, L: Floats) -> Floats:
        return soft_errors(*self._rows, self._fold, L, partition=self.y if L.ndim == 3 else None)

    def regularization(self, patience: int = 2) -> float:
        def path() -> Iterator[tuple[float, Floats]]:
            sure, rest = REGULARIZATIONS[: patience + 1], REGULARIZATIONS[patience + 1 :]
            result = None
            for values in sure, *zip(rest):
                solve = partial(lmnn_sdp.regularization_path, lmnn_sdp.solve_lmnn, values=values)
                results = self.solve(solve, warm_start=result)
                for result in results:
                    yield result.regularization, result.L

        return self.best(path(), patience)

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


def choose_weighting(counts: Split) -> int:
    """The word weighting under which validation rows, after a rough PCA, are labelled best."""
    X, y = counts.X_train, counts.y_train
    fit, held = validation_fold(y)

    def trial(setting: Setting, fold: int) -> Floats:
        data = _weighted_words(Split(X[fit], y[fit], X[held], y[held]), setting["idf_power"])
        data = _mapped(data, lambda rows: rows.astype(np.float32))
        rough = TruncatedSVD(_COMPONENTS["20news"], n_iter=4, random_state=0).fit(data.X_train)
        data = _mapped(data, rough.transform)
        centre = data.X_train.mean(axis=0)
        data = _mapped(data, lambda rows: normalize(rows - centre))
        return (knn_predict(*data[:3]) != data.y_test).astype(float)

    return Search(1, trial).least(({"idf_power": p} for p in IDF_POWERS), 1)["idf_power"]


class Trial:
    """Each property is computed by the first method that needs it."""

    def __init__(self, dataset: str, split: int) -> None:
        self.dataset, self.split = dataset, split
        # What was chosen for the data, and so for every method.
        self.settings: dict[str, Any] = {}

    @cached_property
    def unreduced(self) -> Split:
        if self.dataset != "20news":
            return load_split(self.dataset, self.split, pca=False)
        counts = _raw_split(self.dataset, self.split)
        self.settings["idf_power"] = power = choose_weighting(counts)
        return _weighted_words(counts, power)

    @cached_property
    def data(self) -> Split:
        data = _reduced(self.dataset, self.unreduced)
        # PCA keeps little of a post with rare words, and short rows would be everyone's neighbours.
        return _mapped(data, normalize) if self.dataset == "20news" else data

    @cached_property
    def parts(self) -> Ints | None:
        return _speaker_parts(self.dataset, len(self.data.y_train))

    @cached_property
    def after_lda(self) -> Split:
        lda = LinearDiscriminantAnalysis().fit(self.data.X_train, self.data.y_train)
        return _mapped(self.data, lda.transform)

    @cached_property
    def validation(self) -> Validation:
        return Validation(self.data, self.parts)

    @cached_property
    def validations(self) -> list[Validation]:
        """That one, then each other part held out in its turn."""
        if self.parts is None:
            return [self.validation]
        others = (self.parts == part for part in range(self.parts.max()))
        return [self.validation, *(Validation(self.data, held) for held in others)]

    @cached_property
    def regularization(self) -> float:
        return self.validation.regularization() if self.dataset in STOPPED_EARLY else 0.0

    @cached_property
    def lmnn(self) -> Solved:
        return timed(lmnn_sdp.solve_lmnn, *self.data[:2], regularization=self.regularization)

    @cached_property
    def validation_lmnn(self) -> LMNNResult:
        return self.validation.solve(lmnn_sdp.solve_lmnn, regularization=self.regularization)
