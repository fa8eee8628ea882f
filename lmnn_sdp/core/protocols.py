"""What a program, a loss, a penalty and a solver must do. docs/architecture.md shows each at work.

A *minorant* of a loss is a number c and a matrix S with loss(M) >= c + <S, M> for every M. A loss
makes one from any dual point, and a penalty turns it into a bound. Neither knows the other.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from lmnn_sdp._types import Floats
from lmnn_sdp.geometry.rounding import Centred, Rounded

if TYPE_CHECKING:
    from lmnn_sdp.geometry.frame import Frame
    from lmnn_sdp.result import Status

    from .monitor import Monitor


class Scored(NamedTuple):
    """A program's estimate for a point, and the point in the form that its `check` takes."""

    value: float
    point: Any


class Answer(NamedTuple):
    """The two numbers, recomputed from the `L` and `dual` among the result's own `fields`."""

    objective: Rounded
    lower_bound: Rounded
    fields: dict[str, Any]


class Program(Protocol):
    """Scores what solvers offer. `name` is its key in the registry."""

    name: str

    def score(self, primal: Any, seconds: float) -> Scored:
        """The objective of a map in the solver's coordinates."""

    def prove(self, dual: Any) -> Scored:
        """The bound of any dual point, however poor. None is the one that takes no work."""

    def check(self, primal: Any, dual: Any, seconds: float) -> Answer:
        """The last check of two scored points. Either is None if time ran out before one."""

    def objective(self, L: Floats) -> float:
        """For a map as a result holds it, in the units of X."""

    def lower_bound(self, dual: Any) -> float:
        """For a dual as a result holds it."""


class Solver(Protocol):
    """An algorithm: a module of `lmnn_sdp.solvers`, or any object with these two functions."""

    def refusal(self, program: Any) -> str | None:
        """Why it does not support that program, or None if it does."""

    def solve(self, program: Any, start: Any, monitor: Monitor) -> Status | None:
        """Offer maps and duals to the monitor until it is done. May return why it gave up."""


class Loss(Protocol):
    """<P, M> plus a *push* term, whose minorants are c - <G, M>. P may be 0.

    `size` is the summed weight of the pairs that it draws together, and `at_zero` its value at 0.
    """

    centred: Centred
    size: float
    at_zero: float

    def survey(self, frame: Frame, L: Floats, *settings: Any, **options: Any) -> Any:
        """One pass over all terms: an object with the `maps`, their `push`, and what it `found`."""

    def minorant(self, frame: Frame, dual: Any) -> tuple[float, Floats, Any]:
        """c, G in the frame, and the dual once it is made feasible."""

    def checked_value(self, maps: Floats, found: Any, seconds: float) -> Rounded:
        """Never below the loss of maps in the units of X. `found` may spare it a search."""

    def listed(self, dual: Any) -> tuple[Any, Any]:
        """A feasible dual as a result holds it, and as the proof that is checked."""

    def read(self, dual: Any) -> Any:
        """The proof that is checked, for a dual as a result holds it."""
