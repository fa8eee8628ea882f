"""Sparse compositional metric learning, by `solve_scml`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_integer, check_real, warn
from lmnn_sdp.api.scml import solve_scml

from ._base import Learner, RowLearner
from ._bases import class_directions, triplet_directions
from ._classifiers import TripletClassifier
from ._inputs import distinct_rows, read_labels
from .constraints import Constraints


class _SCML(Learner):
    beta: float
    basis: Any
    n_basis: int | None
    max_iter: int
    verbose: bool
    random_state: Any

    def _learn(self, X: Floats, triplets: Ints, codes: Ints | None = None) -> None:
        result = solve_scml(
            X,
            triplets,
            self._basis(X, triplets, codes),
            beta=self.beta,
            max_iter=self.max_iter,
            verbose=bool(self.verbose),
        )
        if result.status == "optimal" and not result.weights.any():
            warn(
                "Every weight is 0, so all distances are too: no direction of the basis gains as "
                "much as beta. Lower beta, scale X up, or take a larger basis."
            )
        self._keep(result)

    def _basis(self, X: Floats, triplets: Ints, codes: Ints | None) -> Any:
        if not isinstance(self.basis, str):
            return self.basis
        count = None if self.n_basis is None else check_integer("n_basis", self.n_basis, 1)
        if self.basis == "triplet_diffs":
            return triplet_directions(X, triplets, count, self.random_state)
        if self.basis == "lda" and codes is not None:
            known, beta = codes >= 0, check_real("beta", self.beta, 0)
            return class_directions(X[known], codes[known], count, beta, self.random_state)
        names = "'triplet_diffs'" if codes is None else "'lda', 'triplet_diffs'"
        raise ValueError(f"basis must be {names} or a matrix, not {self.basis!r}.")


@dataclass(repr=False, eq=False)
class SCML(_SCML, TripletClassifier):
    """A sparse sum of directions under which, in each (a, b, c), a is closer to b than to c.

    `basis` is a matrix of directions, or "triplet_diffs" for `n_basis` of them from the triplets.
    `beta` is the price of a unit of weight. `gamma`, `output_iter` and `batch_size` have no
    effect. `result_` is an `SCMLResult`.
    """

    beta: float = 1e-5
    basis: Any = "triplet_diffs"
    n_basis: int | None = None
    gamma: float = 5e-3
    max_iter: int = 10000
    output_iter: int = 500
    batch_size: int = 10
    verbose: bool = False
    preprocessor: Any = None
    random_state: Any = None

    def fit(self, triplets: ArrayLike, y: None = None) -> Self:
        """`y` is not read."""
        X = self._tuples(triplets, 3).reshape(-1, self.n_features_in_)
        first, which = distinct_rows(X)  # so that a pair that recurs is measured once
        self._learn(X, first[which].reshape(-1, 3))
        return self


@dataclass(repr=False, eq=False)
class SCML_Supervised(_SCML, RowLearner):
    """`SCML` on each row's `k_genuine` nearest classmates and `k_impostor` nearest other rows.

    The basis "lda" holds the discriminant directions of regions of the data.
    """

    k_genuine: int = 3
    k_impostor: int = 10
    beta: float = 1e-5
    basis: Any = "lda"
    n_basis: int | None = None
    gamma: float = 5e-3
    max_iter: int = 10000
    output_iter: int = 500
    batch_size: int = 10
    verbose: bool = False
    preprocessor: Any = None
    random_state: Any = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """A negative label marks a row as unlabelled."""
        X, y = self._rows_and(X, y)
        triplets = Constraints(y).generate_knntriplets(X, self.k_genuine, self.k_impostor)
        self._learn(X, triplets, read_labels(y, len(X)))
        return self
