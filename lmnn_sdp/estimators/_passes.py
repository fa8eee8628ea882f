"""The LMNN programs that an estimator solves on one set of rows, each started from the last."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import lmnn_sdp
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.classify._nearest import targets_apart
from lmnn_sdp.geometry.targets import find_targets
from lmnn_sdp.result import LMNNResult
from lmnn_sdp.selection.search import first_stretch
from lmnn_sdp.selection.trials import LOOSE_TOL, quiet_trials

from ._paths import path_in_units_of_x


class Program(NamedTuple):
    """One program. `pooling` is None for a single metric."""

    standardize: bool
    regularization: float
    n_passes: int
    pooling: float | None = None


@dataclass
class Job:
    """What the solves of one `fit` share.

    `charge` holds `penalty`, `prior` (in the units of X) and `diagonal`, where the estimator has
    them. `latest` is the answer that Ctrl-C hands back.
    """

    n_neighbors: int
    mu: float
    charge: dict[str, Any]
    solver: str
    tol: float
    max_iter: int | None
    verbose: bool | None
    deadline: float
    spread: Floats
    random_state: Any
    latest: LMNNResult | None = None

    def scale(self, standardize: bool) -> Floats:
        return self.spread if standardize else np.ones_like(self.spread)

    @property
    def time_left(self) -> float:
        return max(self.deadline - time.perf_counter(), 0.0)


class Passes:
    """Pass 1 takes the Euclidean targets; each later pass takes them under the pass before.

    Programs are solved on X / scale, and their results are returned in the units of X. The first
    targets are the neighbours in `target_space`, if that is given. No target is of the same group.
    """

    def __init__(
        self,
        job: Job,
        X: Floats,
        labels: np.ndarray,
        partition: Any = None,
        target_space: Floats | None = None,
        groups: Ints | None = None,
        weights: Floats | None = None,
    ) -> None:
        self.groups, self.weights = groups, weights
        self.job, self.X, self.labels, self.partition = job, X, labels, partition
        self._target_space = X if target_space is None else target_space
        self._codes = np.unique(labels, return_inverse=True)[1]
        self._trials: dict[Program, LMNNResult] = {}
        self._borrowed: dict[Program, LMNNResult] = {}
        self._first_targets: dict[bool, Ints] = {}

    def subset(self, rows: Ints, job: Job) -> "Passes":
        partition = np.asarray(self.partition)[rows] if np.ndim(self.partition) else self.partition
        groups, weights = (None if a is None else a[rows] for a in (self.groups, self.weights))
        space = self._target_space[rows]
        return Passes(job, self.X[rows], self._codes[rows], partition, space, groups, weights)

    def start_from(self, other: "Passes") -> None:
        """Let the trials on other rows serve as starts, if their parts mean the same as ours."""
        same_parts = np.ndim(self.partition) and np.isin(self.partition, other.partition).all()
        if isinstance(self.partition, str):
            same_parts = self._codes.max() == other._codes.max()
        self._borrowed = {
            setting: result
            for setting, result in other._trials.items()
            if setting.pooling is None or same_parts
        }

    def trial(self, setting: Program, strengths: Sequence[float] = ()) -> LMNNResult:
        """The answer at a loose tolerance. The search is about to descend along `strengths`."""
        if setting not in self._trials:
            is_first = not self._trials and setting.n_passes == 1
            values = first_stretch(setting.regularization, strengths if is_first else ())
            for value, result in zip(values, self._solve(setting, values, False), strict=True):
                self._trials[setting._replace(regularization=value)] = result
        return self._trials[setting]

    def final(self, setting: Program, n_components: int | None) -> LMNNResult:
        """The answer at the caller's tolerance, with its warnings."""
        return self._solve(setting, [setting.regularization], True, n_components)[0]

    def _targets(self, setting: Program) -> Ints:
        if setting.pooling is not None:
            return self.trial(setting._replace(pooling=None)).targets
        if setting.n_passes > 1:
            for n_passes in range(1, setting.n_passes):
                before = self.trial(setting._replace(n_passes=n_passes))
            if not before.L.any():  # The zero metric ranks nothing.
                return before.targets
            return self._nearest((self.X - self.X[0]) @ before.L.T)
        if setting.standardize not in self._first_targets:
            space = self._target_space
            space = (space - space[0]) / self.job.spread if setting.standardize else space
            self._first_targets[setting.standardize] = self._nearest(space)
        return self._first_targets[setting.standardize]

    def _nearest(self, space: Floats) -> Ints:
        if self.groups is None:
            return find_targets(space, self._codes, self.job.n_neighbors)
        return targets_apart(space, self._codes, self.groups, self.job.n_neighbors)

    def _start(self, setting: Program) -> LMNNResult | None:
        """The solved program most like this one; the latest wins a tie."""
        solved = self._borrowed | self._trials
        usable = [
            other
            for other in reversed(solved)
            if other.standardize == setting.standardize
            and (other.pooling is None or setting.pooling is not None)
        ]

        def unlikeness(other: Program) -> tuple[int, float, float]:
            return (
                abs(other.n_passes - setting.n_passes),
                abs(np.log((other.regularization + 1e-3) / (setting.regularization + 1e-3))),
                2 if other.pooling is None else abs(other.pooling - (setting.pooling or 0)),
            )

        return solved[min(usable, key=unlikeness)] if usable else None

    def _solve(
        self, setting: Program, strengths: list[float], final: bool, n_components: int | None = None
    ) -> list[LMNNResult]:
        job = self.job
        targets, start = self._targets(setting), self._start(setting)
        scale = job.scale(setting.standardize)
        solve: Any = lmnn_sdp.solve_lmnn
        own: dict[str, Any] = {"n_components": n_components, "sample_weight": self.weights}
        own |= job.charge
        if own.get("prior") is not None:
            own["prior"] = own["prior"] * np.outer(scale, scale)
        if setting.pooling is not None:
            solve = lmnn_sdp.solve_multi_metric_lmnn
            own = {
                "partition": self.partition,
                "pooling": setting.pooling,
                "random_state": job.random_state,
            }
        with nullcontext() if final else quiet_trials():
            results = path_in_units_of_x(
                solve,
                self.X / scale if setting.standardize else self.X,
                self.labels,
                strengths,
                scale,
                n_neighbors=job.n_neighbors,
                mu=job.mu,
                targets=targets,
                # The first-order method reaches a loose gap soonest, even on small data.
                solver="alm" if job.solver == "auto" and not final else job.solver,
                tol=job.tol if final else max(job.tol, LOOSE_TOL),
                max_iter=job.max_iter,
                max_time=None if job.deadline == np.inf else job.time_left / len(strengths),
                warm_start=None if start is None else replace(start, L=start.L * scale),
                verbose=job.verbose if final or not job.verbose else False,
                **own,
            )
        job.latest = results[0]
        return results
