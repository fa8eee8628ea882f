"""Sparse metric learning, by `solve_sdml`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_real
from lmnn_sdp.api.sdml import solve_sdml
from lmnn_sdp.programs.sdml import UnboundedSDML

from ._base import Learner, RowLearner
from ._classifiers import PairClassifier
from ._starts import named_metric
from .constraints import OLD
from .exceptions import _Unbounded


class _SDML(Learner):
    balance_param: float
    sparsity_param: float
    prior: Any
    verbose: bool
    random_state: Any

    def _learn(self, X: Floats, similar: Ints, dissimilar: Ints) -> None:
        try:
            result = solve_sdml(
                X,
                similar,
                dissimilar,
                balance=check_real("balance_param", self.balance_param, 0),
                sparsity=check_real("sparsity_param", self.sparsity_param, 0),
                prior=named_metric("prior", self.prior, X, self.random_state, similar, dissimilar),
                verbose=bool(self.verbose),
            )
        except UnboundedSDML as error:
            raise _Unbounded(error.advice("balance_param")) from None
        self._keep(result)


@dataclass(repr=False, eq=False)
class SDML(_SDML, PairClassifier):
    """A sparse metric near `prior` that draws similar pairs in and pushes dissimilar pairs out.

    `balance_param` weighs the pairs. If it is so large that there is no optimum, as the default
    often is, the error names a value that works. `result_` is an `SDMLResult`.
    """

    balance_param: float = 0.5
    sparsity_param: float = 0.01
    prior: Any = "identity"
    verbose: bool = False
    preprocessor: Any = None
    random_state: Any = None


@dataclass(repr=False, eq=False)
class SDML_Supervised(_SDML, RowLearner):
    """`SDML` on `n_constraints` random pairs of each kind: by default 20 x classes²."""

    balance_param: float = 0.5
    sparsity_param: float = 0.01
    prior: Any = "identity"
    n_constraints: int | None = None
    verbose: bool = False
    preprocessor: Any = None
    random_state: Any = None
    num_constraints: Any = OLD

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """A negative label marks a row as unlabelled."""
        self._learn(*self._drawn_pairs(X, y, self.random_state))
        return self
