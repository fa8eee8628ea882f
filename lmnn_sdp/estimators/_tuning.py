"""The search for an LMNN estimator's settings: downhill in held-out error, one at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lmnn_sdp._types import Floats, Ints

from ._passes import Passes, Setting
from ._selection import held_out_folds, soft_errors

STRENGTHS = (0.0, 0.01, 0.1, 1.0, 10.0, 100.0)
FIRST_STRENGTH = 1.0
POOLINGS = (0.0, 0.1, 0.4, 1.0)
FIRST_POOLING = 0.4
PASSES = (1, 2, 3, 4, 5)
# A step must lower the error by this share of it, and by this many rows: fewer solves and less
# chasing of noise, against missing a small gain.
MIN_GAIN = 0.01
MIN_GAIN_ROWS = 0.25
# The share of `max_time` that the search may use.
SEARCH_TIME_SHARE = 0.5


class Choices(NamedTuple):
    """The values open to each field of a `Setting`, in order. A given value is the only one."""

    standardize: Sequence[bool]
    regularization: Sequence[float]
    n_passes: Sequence[int]
    pooling: Sequence[float | None]


def choose_setting(passes: Passes, codes: Ints, choices: Choices) -> Setting:
    """Settle the single metric first, then pooling, whose solves cost the most."""
    setting = Setting(
        choices.standardize[0],
        _first(choices.regularization, FIRST_STRENGTH),
        choices.n_passes[0],
    )
    pooling = _first(choices.pooling, FIRST_POOLING)
    if all(len(values) == 1 for values in choices):
        return setting._replace(pooling=pooling)
    search = _Search(passes, codes)
    try:
        setting = setting._replace(standardize=search.better_scaling(choices.standardize))
        for field in ("regularization", "n_passes"):
            setting = search.descend(setting, field, getattr(choices, field))
        return search.descend(setting._replace(pooling=pooling), "pooling", choices.pooling)
    finally:
        passes.job.latest = search.job.latest
        if search.learners:
            passes.start_from(search.learners[0])


def _first(values: Sequence[Any], preferred: float) -> Any:
    return preferred if preferred in values else values[0]


class _Search:
    def __init__(self, passes: Passes, codes: Ints) -> None:
        job = passes.job
        self.job = job = replace(job)
        if job.deadline < np.inf:
            job.deadline -= (1 - SEARCH_TIME_SHARE) * job.time_left
        self.X, self.codes = passes.X, codes
        self.folds = held_out_folds(codes, job.random_state)
        self.learners = [passes.subset(train, job) for train, _ in self.folds]
        self.errors: dict[Setting, Floats] = {}

    def better_scaling(self, values: Sequence[bool]) -> bool:
        """The scaling whose Euclidean neighbours, and so whose first targets, are better."""

        def error(standardize: bool) -> float:
            L, k = np.diag(1 / self.job.scale(standardize)), self.job.n_neighbors
            return sum(soft_errors(self.X, self.codes, fold, L, k).sum() for fold in self.folds)

        return values[0] if len(values) == 1 else min(values, key=error)

    def descend(self, setting: Setting, field: str, values: Sequence[Any]) -> Setting:
        """Step along `values`, one way or else the other, while the error falls."""
        start = values.index(getattr(setting, field))
        for path in (values[start + 1 :], values[:start][::-1]):
            best = setting
            for value in path:
                candidate = setting._replace(**{field: value})
                if not self._improves(candidate, best):
                    break
                best = candidate
            if best != setting:
                return best
        return setting

    def _improves(self, candidate: Setting, best: Setting) -> bool:
        before = self._errors(best)
        if before is None or before.sum() <= MIN_GAIN_ROWS:
            return False
        after = self._errors(candidate)
        return after is not None and is_gain(before, after, candidate.n_passes > best.n_passes)

    def _errors(self, setting: Setting) -> Floats | None:
        """The smoothed error of each held-out row; None if there is no row or no time."""
        if setting in self.errors or not self.folds:
            return self.errors.get(setting)
        folds = []
        for fold, learner in zip(self.folds, self.learners, strict=True):
            if self.job.time_left == 0:
                return None
            result = learner.trial(setting)
            partition = getattr(result, "partition", None)
            k = self.job.n_neighbors
            folds.append(soft_errors(self.X, self.codes, fold, result.L, k, partition))
        self.errors[setting] = errors = np.concatenate(folds)
        if self.job.verbose:
            shown = ", ".join(f"{k}={v}" for k, v in setting._asdict().items() if v is not None)
            print(f"{shown}: smoothed held-out error {errors.mean():.2%}", flush=True)
        return errors


def is_gain(before: Floats, after: Floats, costs_more: bool) -> bool:
    """Whether the same rows' errors fell. A dearer model must also gain a standard error."""
    gains = before - after
    noise = np.sqrt(len(gains)) * gains.std() if costs_more else 0.0
    return bool(gains.sum() > max(MIN_GAIN * before.sum(), MIN_GAIN_ROWS, noise))
