"""The distance of Mahalanobis (1936)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from lmnn_sdp._validation import check_training_rows

from ._base import RowLearner, cholesky_form
from ._whitening import covariance_whitening


@dataclass(repr=False, eq=False)
class Covariance(RowLearner):
    """The metric is the pseudo-inverse of the rows' covariance.

    Examples
    --------
    >>> Covariance().fit([[0.0], [2.0], [4.0]]).get_mahalanobis_matrix().round(6)
    array([[0.25]])
    """

    preprocessor: Any = None

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """`y` is not read."""
        X = check_training_rows(self._points(X))
        if len(X) < 2:
            raise ValueError("X has 1 sample, and a covariance needs two.")
        self.components_ = cholesky_form(covariance_whitening(X))
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
