"""The `fit` and `predict` that the LMNN estimators share."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import (
    check_integer,
    check_real,
    check_width,
    derived_from,
    warn_of_small_classes,
)
from lmnn_sdp.classify import energy_predict, knn_predict
from lmnn_sdp.classify._nearest import SEARCHES
from lmnn_sdp.classify.energy import TEST_TARGETS
from lmnn_sdp.geometry.linalg import column_spread
from lmnn_sdp.result import Interrupted, LMNNResult

from ._base import MetricEstimator
from ._passes import Job, Passes, Setting
from ._selection import Clock
from ._tuning import PASSES, STRENGTHS, Choices, choose_setting

# Columns whose spreads differ by less than this factor are not worth a trial of standardising.
SAME_SCALE = 1.5
REDUCTIONS = ("optimize", "truncate")
RULES = ("knn", "energy")


class TunedLMNN(MetricEstimator):
    """Chooses the settings left as "auto" on held-out rows, then solves on all rows."""

    n_neighbors: int
    mu: float
    regularization: float | str
    n_passes: int | str
    solver: str
    tol: float
    max_iter: int | None
    max_time: float | None
    random_state: Any
    verbose: bool | None

    def _learn(
        self,
        X: Floats,
        classes: np.ndarray,
        codes: Ints,
        *,
        standardize: bool | str,
        strengths: Sequence[float] = STRENGTHS,
        poolings: Sequence[float | None] = (None,),
        partition: Any = None,
        n_components: int | None = None,
        target_space: Floats | None = None,
        clock: Clock | None = None,
        charge: dict[str, Any] | None = None,
    ) -> tuple[LMNNResult, Floats]:
        """The result in the units of X, and the column scales of its program."""
        check_width(X)
        job = self._job(X, clock or Clock(self.max_time), charge or {})
        strengths = open_values("regularization", self.regularization, strengths, check_real, 0)
        choices = Choices(
            _scalings(standardize, X, strength_is_open=len(strengths) > 1),
            strengths,
            open_values("n_passes", self.n_passes, PASSES, check_integer, 1),
            poolings,
        )
        warn_of_small_classes(classes, codes, job.n_neighbors)
        passes = Passes(job, X, classes[codes], partition, target_space)
        try:
            with derived_from(X):
                setting: Setting = choose_setting(passes, codes, choices)
                result = passes.final(setting, n_components)
        except KeyboardInterrupt as stop:
            if isinstance(stop, Interrupted) or job.latest is None:
                raise
            raise Interrupted(job.latest) from None
        self.regularization_, self.n_passes_ = setting.regularization, setting.n_passes
        self.n_iter_ = len(result.history)
        return result, job.scale(setting.standardize)

    def _job(self, X: Floats, clock: Clock, charge: dict[str, Any]) -> Job:
        return Job(
            n_neighbors=check_integer("n_neighbors", self.n_neighbors, 1),
            mu=self.mu,
            charge=charge,
            solver=self.solver,
            tol=check_real("tol", self.tol, 0, ends="()"),
            max_iter=self.max_iter,
            verbose=self.verbose,
            deadline=time.perf_counter() + clock.left(),
            spread=column_spread(X),
            random_state=check_random_state(self.random_state).randint(2**31 - 1),
        )


class NeighborClassifier(ClassifierMixin, TunedLMNN):
    """Keeps the training rows, and labels new ones under `components_`."""

    rule: str
    energy_margin: float
    energy_targets: str
    search: str
    components_: Floats
    result_: LMNNResult

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The label of each row, by `rule`."""
        rows = self._check_rows(X)
        self._check_rule()
        shared: dict[str, Any] = {
            "n_neighbors": self.n_neighbors,
            "L": self.components_,
            "partition": getattr(self.result_, "partition", None),
            "search": self.search,
        }
        if self.rule == "knn":
            return self.classes_[knn_predict(self.X_fit_, self.codes_, rows, **shared)]
        codes = energy_predict(
            self.X_fit_,
            self.codes_,
            rows,
            targets=self.result_.targets,
            mu=self.result_.mu,
            margin=self.energy_margin,
            test_targets=self.energy_targets,
            **shared,
        )
        return self.classes_[codes]

    def _check_rule(self) -> None:
        check_option("rule", self.rule, RULES)
        check_option("energy_targets", self.energy_targets, TEST_TARGETS)
        check_option("search", self.search, SEARCHES)
        check_real("energy_margin", self.energy_margin, 0)

    def _remember(self, X: Floats, classes: np.ndarray, codes: Ints) -> None:
        self.X_fit_, self.classes_, self.codes_ = X.copy(), classes, codes


def open_values(
    name: str, value: Any, automatic: Sequence[Any], check: Callable[..., Any], *limits: Any
) -> Sequence[Any]:
    """The values to choose among: `automatic` for "auto", or else the one that was given."""
    if isinstance(value, str) and value == "auto":
        return automatic
    try:
        return (check(name, value, *limits),)
    except ValueError as error:
        raise ValueError(str(error).replace("must be", 'must be "auto" or', 1)) from None


def check_option(name: str, value: Any, options: tuple[Any, ...]) -> None:
    if np.ndim(value) or value not in options:
        raise ValueError(f"{name} must be one of {options}, not {value!r}.")


def _scalings(standardize: bool | str, X: Floats, strength_is_open: bool) -> tuple[bool, ...]:
    check_option("standardize", standardize, ("auto", True, False))
    if standardize != "auto":
        return (bool(standardize),)
    # A strength means something only for one scaling, so a given one keeps the columns as they are.
    spread = column_spread(X)[np.ptp(X, axis=0) > 0]
    differ = len(spread) > 0 and spread.max() > SAME_SCALE * spread.min()
    return (False, True) if strength_is_open and differ else (False,)
