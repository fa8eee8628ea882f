"""What the classifiers share: their training rows, neighbours and class weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_integer, check_real
from lmnn_sdp.classify._reference import Reference
from lmnn_sdp.classify.votes import weighted

from ._base import MetricEstimator

# What `kneighbors` returns by default where the estimator has no `n_neighbors`.
N_NEIGHBORS = 5


class NeighborClassifier(ClassifierMixin, MetricEstimator):
    """Keeps the training rows, and labels new ones by the `_shares` of a vote."""

    class_weight: Any
    components_: Floats
    result_: Any

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable label of each row."""
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Each class's share of the vote, with `class_weight`, in the order of `classes_`."""
        shares = self._shares(self._check_rows(X))
        return weighted(shares, self.codes_, self._class_weights(self.classes_, self.codes_))

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Floats, Ints] | Ints:
        """The learned distances to the nearest training rows, and their indices, nearest first.

        Without X, each training row searches the others. The default `n_neighbors` is the
        estimator's, or else 5.
        """
        check_is_fitted(self)
        most = len(self.X_fit_) - (X is None)
        k = min(getattr(self, "n_neighbors", N_NEIGHBORS), most)
        k = k if n_neighbors is None else check_integer("n_neighbors", n_neighbors, 1, most)
        reference = self._reference()
        rows, squared = (
            reference.nearest_others(k) if X is None else reference.nearest(self._check_rows(X), k)
        )
        return (np.sqrt(squared), rows) if return_distance else rows

    def _shares(self, rows: Floats) -> Floats:
        raise NotImplementedError

    def _reference(self, stretch: float = 1.0) -> Reference:
        partition, search = getattr(self.result_, "partition", None), vars(self).get("search")
        return Reference(self.X_fit_, stretch * self.components_, partition, search or "auto")

    def _class_weights(self, classes: np.ndarray, codes: Ints) -> Floats | None:
        """One for each class, with a mean of 1 over the rows."""
        given, sizes = self.class_weight, np.bincount(codes)
        if given is None:
            return None
        if isinstance(given, str) and given == "balanced":
            weights = 1 / sizes
        elif isinstance(given, Mapping):
            labels = classes.tolist()
            # A fold may lack a class, so a stray key is an error only beside an unnamed class.
            if (strays := [key for key in given if key not in labels]) and set(labels) - set(given):
                raise ValueError(f"class_weight names {strays}, but the classes are {labels[:20]}.")
            each = "Each value of class_weight"
            weights = np.array([check_real(each, given.get(c, 1), 0, ends="()") for c in labels])
        else:
            raise ValueError(f'class_weight must be None, "balanced" or a dict, not {given!r}.')
        return weights * len(codes) / (weights @ sizes)

    def _remember(self, X: Floats, classes: np.ndarray, codes: Ints) -> None:
        self.X_fit_, self.classes_, self.codes_ = X.copy(), classes, codes
