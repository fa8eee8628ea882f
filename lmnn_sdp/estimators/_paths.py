"""Regularization paths on each fold, solved only as far as a search asks, and the final solve."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import lmnn_sdp
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_real, derived_from
from lmnn_sdp.classify._nearest import targets_apart
from lmnn_sdp.result import Interrupted
from lmnn_sdp.selection.search import Setting, first_stretch
from lmnn_sdp.selection.trials import LOOSE_TOL, Clock, quiet_trials

# A Frobenius penalty this strong has the prior for its optimum: the end of every path.
PINNED = 1e9
# These objectives are flat, so the usual gap of a trial would leave the start unmoved. The softmax
# is flattest, and cheapest, on few features.
FLAT_TOL, FLATTEST_TOL, FEW_FEATURES = 1e-2, 2e-3, 100
# A penalty has let go of the prior once the objective is lower by this share.
LET_GO = 0.02
WEAKEST_POWER = 12
# With groups, "every classmate" must be listed. The nearest this many stand for them.
LISTED_CLASSMATES = 200


class Call(NamedTuple):
    """A `solve_*` function with its data, and the gap at which its trials may stop."""

    solve: Callable[..., Any]
    X: Floats
    y: np.ndarray
    options: dict[str, Any]
    trial_tol: float = FLAT_TOL


class Paths:
    """Programs are solved on X / scale, and their results are returned in the units of X.

    ``state(scaled rows, fold, setting)`` gives the program; the fold None stands for all rows.
    """

    def __init__(
        self,
        X: Floats,
        scales: dict[str, Floats],
        state: Callable[[Floats, int | None, Setting], Call],
        clock: Clock,
        **options: Any,
    ) -> None:
        self.X, self.scales, self._state, self._clock = X, scales, state, clock
        self._options = options
        check_real("tol", options["tol"], 0, ends="()")
        self._solved: dict[Any, dict[float, Any]] = {}
        self._latest: Any = None

    def trial(self, setting: Setting, fold: int, strengths: Sequence[float] = ()) -> Any:
        """`strengths` are those along which the search is about to descend."""
        path = self._solved.setdefault((fold, *_family(setting)), {})
        if (strength := setting["regularization"]) not in path:
            values = [strength] if path else first_stretch(strength, strengths)
            # Another fold's answer would bring this fold's held-out labels with it.
            path |= zip(values, self._results(setting, fold, values, path), strict=True)
        return path[strength]

    def ladder(self, setting: Setting, steps: Sequence[float]) -> list[float]:
        """`steps` times the first of 1, 0.1, ... at which the first fold's metric leaves its prior.

        Strengths are relative to the prior, which is faint where noise drowns the signal. A search
        from 1 would then find a plateau, and stop there.
        """
        at_prior, power = None, 0
        while power < WEAKEST_POWER and self._clock.left(trial=True) > 0:
            with quiet_trials():
                result = self.trial(setting | {"regularization": float(f"1e-{power}")}, 0)
            at_prior = at_prior or (result.history or [result])[0].objective
            if result.objective <= (1 - LET_GO) * at_prior:
                break
            power += 1
        return [float(f"{step:f}e-{power % WEAKEST_POWER}") for step in steps]

    def final(self, setting: Setting) -> Any:
        starts = self._solved.get((0, *_family(setting)), {})
        return self._results(setting, None, [setting["regularization"]], starts)[0]

    def running(self) -> AbstractContextManager[None]:
        return solving(self.X, lambda: self._latest)

    def _results(
        self, setting: Setting, fold: int | None, values: list[float], starts: dict[float, Any]
    ) -> list[Any]:
        scale = self.scales[setting["scaling"]]
        solve, X, y, own, trial_tol = self._state(self.X / scale, fold, setting)
        options = self._options | own
        if fold is not None:
            options |= {"tol": max(options["tol"], trial_tol), "solver": "auto", "verbose": False}
        if options.get("prior") is not None:
            options["prior"] = options["prior"] * np.outer(scale, scale)
        if values == [PINNED]:
            options["penalty"] = "frobenius"
        elif starts:
            start = starts[min(starts, key=lambda other: abs(np.log(other / values[0])))]
            options["warm_start"] = replace(start, L=start.L * scale)
        seconds = self._clock.left(trial=fold is not None) / len(values)
        options["max_time"] = None if seconds == np.inf else seconds
        results = path_in_units_of_x(solve, X, y, values, scale, **options)
        self._latest = results[0]
        return results


@contextmanager
def solving(X: Floats | None, latest: Callable[[], Any]) -> Iterator[None]:
    """Warns once of far rows in X, and lets Ctrl-C between solves hand back the `latest` answer."""
    try:
        with derived_from(X):
            yield
    except KeyboardInterrupt as stop:
        if isinstance(stop, Interrupted) or latest() is None:
            raise
        raise Interrupted(latest()) from None


def path_in_units_of_x(
    solve: Callable[..., Any], X: Floats, y: Any, values: list[float], scale: Floats, **options: Any
) -> list[Any]:
    """`regularization_path` on rows that were divided by `scale`."""

    def unscaled(result: Any) -> Any:
        return replace(result, L=result.L / scale, scale=scale) if (scale != 1).any() else result

    try:
        if len(values) == 1:  # A Penalty object has no path.
            return [unscaled(solve(X, y, regularization=values[0], **options))]
        return list(map(unscaled, lmnn_sdp.regularization_path(solve, X, y, values, **options)))
    except Interrupted as stop:
        raise Interrupted(unscaled(stop.result)) from None


def labelled_call(
    loss: str,
    X: Floats,
    labels: np.ndarray,
    groups: Ints | None,
    weights: Floats | None,
    rows: Ints | slice,
    n_neighbors: int | None,
    target_space: Floats | None = None,
    **options: Any,
) -> Call:
    """The "softmax" or "lmnn" program on some rows, with no target in a row's own group.

    Targets are the nearest in `target_space`, if that is given.
    """
    X, labels = X[rows], labels[rows]
    if groups is not None or target_space is not None:
        codes = np.unique(labels, return_inverse=True)[1]
        k = n_neighbors or min(LISTED_CLASSMATES, np.bincount(codes).max() - 1)
        space = X if target_space is None else target_space[rows]
        apart = np.arange(len(X)) if groups is None else groups[rows]
        options["targets"] = targets_apart(space, codes, apart, k)
    options["n_neighbors"] = n_neighbors
    options["sample_weight"] = None if weights is None else weights[rows]
    if loss == "lmnn":
        return Call(lmnn_sdp.solve_lmnn, X, labels, options, LOOSE_TOL)
    tol = FLATTEST_TOL if X.shape[1] <= FEW_FEATURES else FLAT_TOL
    return Call(lmnn_sdp.solve_mcml, X, labels, options, tol)


def _family(setting: Setting) -> list[Any]:
    return sorted(item for item in setting.items() if item[0] != "regularization")
