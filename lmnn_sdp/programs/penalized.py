"""Minimise a loss plus a penalty over M >= 0.

Solvers see the objective as the loss's push term plus a *charge*: its pull term and the penalty,
in the coordinates of the charge's `frame`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from operator import call
from typing import Any, NamedTuple

import numpy as np

from lmnn_sdp._limits import OutOfTime
from lmnn_sdp._threads import parallel_map, single_threaded_blas
from lmnn_sdp._types import Floats
from lmnn_sdp.core.protocols import Answer, Scored
from lmnn_sdp.geometry.frame import Frame, InUnits
from lmnn_sdp.geometry.linalg import canonical, stack_maps, widest_columns
from lmnn_sdp.geometry.rounding import Rounded
from lmnn_sdp.losses.working_set import WorkingSet


class Primal(NamedTuple):
    """Maps in the units of X, and what the search that scored them found."""

    maps: Floats
    found: Any = None


class Penalized:
    """A `Program`. `settings` are the fields of its result, and `rank` limits the rows of L."""

    def __init__(
        self, name: str, loss: Any, charge: Any, settings: dict[str, Any], rank: int | None = None
    ) -> None:
        self.name, self.loss, self.charge = name, loss, charge
        self.settings, self.rank = settings, rank
        self.parts = int(loss.parts.max()) + 1
        self.all_pairs: WorkingSet | None = None
        # The answer if time runs out before a search ends.
        self.last_tried: Floats | None = None
        self._last: tuple[Floats, Scored] | None = None

    @property
    def frame(self) -> Frame:
        """Made on first use, since it may take more time than the caller has."""
        return self.charge.frame

    def variant(self, charge: Any, loss: Any = None) -> "Penalized":
        return Penalized(self.name, loss or self.loss, charge, self.settings, self.rank)

    def hold_all_pairs(self) -> None:
        """Make every later working set the full program."""
        nothing = np.zeros((self.parts, 1, self.frame.W.shape[2]))
        self.all_pairs = self.loss.survey(self.frame, nothing, 0.5).working_set

    def survey(self, L: Floats, *settings: Any, **options: Any) -> Any:
        """The loss's survey, with the `objective`. Scoring the same L next costs nothing."""
        L = L.astype(np.float64)
        try:
            survey = self.loss.survey(self.frame, L, *settings, **options)
        except OutOfTime:
            self.last_tried = L @ self.frame.W.mT if self.last_tried is None else self.last_tried
            raise
        survey = replace(survey, objective=self.charge.value(L) + survey.push)
        self._last = L, Scored(survey.objective, Primal(survey.maps, survey.found))
        return survey if self.all_pairs is None else replace(survey, working_set=self.all_pairs)

    def score(self, primal: Floats | InUnits, seconds: float) -> Scored:
        if isinstance(primal, InUnits):
            self.last_tried = primal.maps
            return Scored(self._checked(Primal(primal.maps), seconds).value, Primal(primal.maps))
        if self._last is None or not np.array_equal(self._last[0], primal):
            self.survey(primal, seconds=seconds)
        assert self._last is not None
        return self._last[1]

    def prove(self, dual: Any) -> Scored:
        if dual is None:
            return Scored(0.0, None)
        weight, G, feasible = self.loss.minorant(self.frame, dual)
        return Scored(self.charge.bound(weight, G), feasible)

    def check(self, primal: Primal | None, dual: Any, seconds: float) -> Answer:
        def bounded() -> tuple[Any, Rounded]:
            listed, proof = self.loss.listed(dual)
            return listed, self.charge.checked_bound(proof)

        halves: list[Callable[[], Any]] = [lambda: self._presented(primal, seconds), bounded]
        (L, objective), (listed, bound) = parallel_map(call, halves)
        if bound.value > objective.value and self.frame.blurred:
            bound = Rounded(0.0, bound.value)
        L = L if self.name == "multi-metric" else L[0]
        return Answer(objective, bound, self.settings | {"L": L, "dual": listed})

    def objective(self, L: Floats) -> float:
        maps = np.asarray(L, np.float64).reshape(self.parts, -1, self.loss.centred.X.shape[1])
        with single_threaded_blas():
            return self._checked(Primal(maps), np.inf).value

    def lower_bound(self, dual: Any) -> float:
        with single_threaded_blas():
            return self.charge.checked_bound(self.loss.read(dual)).value

    def _checked(self, primal: Primal, seconds: float) -> Rounded:
        return self.loss.checked_value(*primal, seconds).plus(
            self.charge.checked_value(primal.maps)
        )

    def _presented(self, primal: Primal | None, seconds: float) -> tuple[Floats, Rounded]:
        """The maps as a result holds them, and their objective."""
        rows = self.loss.centred
        if primal is not None:
            sample = rows.X[:: 1 if self.parts == 1 else 1 + len(rows) // 2000]
            L = stack_maps([canonical(own[own.any(axis=1)], sample) for own in primal.maps])
            with suppress(OutOfTime):
                return self._of_rank(L), self._checked(
                    Primal(self._of_rank(L), primal.found), seconds
                )
        tried = self.last_tried if primal is None else primal.maps
        L = self._of_rank(
            np.tile(widest_columns(rows.X), (self.parts, 1, 1)) if tried is None else tried
        )
        # A multiple so small that its loss needs no search.
        L = L * (1e-7 / (max(np.linalg.norm(np.abs(own) @ rows.extent) for own in L) or 1.0))
        room = 1e-12 * (self.loss.at_zero + self.loss.size)
        return L, Rounded(float(self.loss.at_zero + room), room).plus(self.charge.checked_value(L))

    def _of_rank(self, L: Floats) -> Floats:
        missing = max((self.rank or 0) - L.shape[1], 0)
        return np.pad(L[:, : self.rank], [(0, 0), (0, missing), (0, 0)])
