"""Penalised programs on each fold and on all rows, each started from the nearest strength."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import lmnn_sdp
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_real, derived_from
from lmnn_sdp.classify._nearest import targets_apart
from lmnn_sdp.result import Interrupted
from lmnn_sdp.selection.search import Setting
from lmnn_sdp.selection.trials import Clock

# A Frobenius penalty this strong has the prior for its optimum: the end of every path.
PINNED = 1e9
# The gap of a trial. Softmax objectives are flat, so the usual one would leave the start unmoved.
TRIAL_TOL = 1e-2
# With groups, "every classmate" must be listed. The nearest this many stand for them.
LISTED_CLASSMATES = 200

# Takes the scaled rows, the fold or None, the setting, and keywords for a `solve_*` function.
Solve = Callable[..., Any]


class Paths:
    """Programs are solved on X / scale, and their results are returned in the units of X."""

    def __init__(
        self, X: Floats, scales: dict[Any, Floats], solve: Solve, clock: Clock, **options: Any
    ) -> None:
        self.X, self.scales, self._solve, self._clock = X, scales, solve, clock
        self._options = options
        check_real("tol", options["tol"], 0, ends="()")
        self._solved: dict[Any, dict[float, Any]] = {}
        self._latest: Any = None

    def trial(self, setting: Setting, fold: int) -> Any:
        path = self._solved.setdefault((fold, *_family(setting)), {})
        if (strength := setting["regularization"]) not in path:
            loose = {"tol": max(self._options["tol"], TRIAL_TOL), "solver": "auto"}
            path[strength] = self._result(setting, fold, path, verbose=False, **loose)
        return path[strength]

    def final(self, setting: Setting) -> Any:
        return self._result(setting, None, self._solved.get((0, *_family(setting)), {}))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Warns once of far rows, and lets Ctrl-C between solves hand back the last answer."""
        try:
            with derived_from(self.X):
                yield
        except KeyboardInterrupt as stop:
            if isinstance(stop, Interrupted) or self._latest is None:
                raise
            raise Interrupted(self._latest) from None

    def _result(
        self, setting: Setting, fold: int | None, path: dict[float, Any], **changed: Any
    ) -> Any:
        scale, strength = self.scales[setting["scaling"]], setting["regularization"]
        options = self._options | changed | {"regularization": strength}
        if options.get("prior") is not None:
            options["prior"] = options["prior"] * np.outer(scale, scale)
        if strength == PINNED:
            options["penalty"] = "frobenius"
        elif path:
            start = path[min(path, key=lambda other: abs(np.log(other / strength)))]
            options["warm_start"] = replace(start, L=start.L * scale)
        seconds = self._clock.left(trial=fold is not None)
        options["max_time"] = None if seconds == np.inf else seconds
        try:
            self._latest = in_units_of_x(self._solve(self.X / scale, fold, setting, **options), scale)
        except Interrupted as stop:
            raise Interrupted(in_units_of_x(stop.result, scale)) from None
        return self._latest


def solve_softmax(
    X: Floats,
    labels: np.ndarray,
    groups: Ints | None,
    weights: Floats | None,
    rows: Ints | slice,
    n_neighbors: int | None,
    **options: Any,
) -> Any:
    """`solve_mcml` on some rows, with no target in a row's own group."""
    X, labels = X[rows], labels[rows]
    if groups is not None:
        codes = np.unique(labels, return_inverse=True)[1]
        k = n_neighbors or min(LISTED_CLASSMATES, np.bincount(codes).max() - 1)
        options["targets"] = targets_apart(X, codes, groups[rows], k)
    weights = None if weights is None else weights[rows]
    return lmnn_sdp.solve_mcml(X, labels, n_neighbors=n_neighbors, sample_weight=weights, **options)


def in_units_of_x(result: Any, scale: Floats) -> Any:
    return replace(result, L=result.L / scale, scale=scale) if (scale != 1).any() else result


def _family(setting: Setting) -> list[Any]:
    return sorted(item for item in setting.items() if item[0] != "regularization")
