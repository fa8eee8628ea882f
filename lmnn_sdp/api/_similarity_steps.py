"""Checks that `solve_mmc` and `solve_pola` share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_features
from lmnn_sdp.programs.similarity import ListedPairs, Pairs
from lmnn_sdp.result import Result
from lmnn_sdp.solvers.conic_backend import conic_solvers

# An explicit model has a coefficient for each pair and entry of M, and takes some 150 bytes for
# each; a pair's own variables and cones cost as much as `PAIR_OVERHEAD` coefficients.
MAX_COEFFICIENTS, PAIR_OVERHEAD = 20_000_000, 40
# An interior-point solver factors a dense matrix with a row for each entry of M.
MAX_CONIC_FEATURES = 100


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PairResult(Result):
    """A `Result` with the index pairs of its program, which are None if labels implied them."""

    dual: Floats
    similar: Ints | None
    dissimilar: Ints | None


def pair_fields(pairs: Pairs) -> dict[str, Any]:
    if isinstance(pairs, ListedPairs):
        return pairs._asdict()
    return dict.fromkeys(ListedPairs._fields)


def check_solver(solver: Any, own: tuple[str, ...]) -> str:
    """The solver's name, with "auto" standing for the first of our `own`."""
    if solver == "auto":
        return own[0]
    if solver not in own and solver not in conic_solvers():
        allowed = ", ".join(map(repr, ["auto", *own, *conic_solvers()]))
        raise ValueError(f"solver must be one of {allowed}, not {solver!r}.")
    return str(solver)


def check_model_size(n_pairs: int, d: int, diagonal: bool = False) -> None:
    size = n_pairs * ((d if diagonal else d * d) + PAIR_OVERHEAD)
    if size > MAX_COEFFICIENTS or (d > MAX_CONIC_FEATURES and not diagonal):
        raise ValueError(
            f"The explicit model of {n_pairs:,} pairs in {d} features has {size:,} coefficients; "
            f"the limits are {MAX_COEFFICIENTS:,} coefficients and {MAX_CONIC_FEATURES} features. "
            'Use solver="auto", or fewer pairs.'
        )


def starting_map(warm_start: Any, d: int) -> Floats:
    """The L of a result, or an L given as such."""
    try:
        L = check_features(getattr(warm_start, "L", warm_start), d)
    except ValueError as error:
        raise ValueError(
            f"warm_start must be a result with one metric, or a finite L of shape (rank, {d})."
        ) from error
    return np.array(L)
