"""A result or an estimator, with the training rows that the command line keeps beside it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.classify import knn_predict
from lmnn_sdp.io import storage
from lmnn_sdp.io.tables.libsvm import implied_first_indices
from lmnn_sdp.io.tables.table import Schema
from lmnn_sdp.result import Result


@dataclass(frozen=True)
class Training:
    """The rows fitted on. `rows` are their indices in the file, whose hash is `digest`."""

    X: Floats
    y: np.ndarray
    rows: Ints
    digest: str
    n_neighbors: int
    seed: int


@dataclass(frozen=True)
class Model:
    """`training` is None for an object that was saved from Python."""

    fitted: Any
    schema: Schema
    training: Training | None

    @classmethod
    def load(cls, path: Path) -> Self:
        fitted, record = storage._read(path)
        if record is not None:
            columns = record.pop("columns")
            columns.setdefault("first_indices", implied_first_indices(columns["names"]))
            return cls(fitted, Schema(**columns), Training(**record))
        if isinstance(fitted, Result):
            d = fitted.n_features if hasattr(fitted, "n_features") else fitted.L.shape[-1]
        else:
            d = fitted.n_features_in_
        names = list(getattr(fitted, "feature_names_in_", [])) or None
        return cls(fitted, Schema(names, d, list(range(d)), None), None)

    def save(self, path: Path) -> None:
        columns = asdict(self.schema)
        if self.schema.first_indices == implied_first_indices(self.schema.names):
            del columns["first_indices"]  # Release 0.1 cannot open a model that has this key.
        record = {**vars(self.training), "columns": columns} if self.training else None
        storage._write(self.fitted, path, record)

    @property
    def result(self) -> Any:
        """None for a method that solves no program."""
        return (
            self.fitted
            if isinstance(self.fitted, Result)
            else getattr(self.fitted, "result_", None)
        )

    @property
    def seed(self) -> int:
        return self.training.seed if self.training else 0

    @property
    def classifies(self) -> bool:
        return not isinstance(self.fitted, Result) and is_classifier(self.fitted)

    @property
    def needs_labels(self) -> bool:
        """Whether the program depends on labels, which one on listed pairs or tuples does not."""
        listed = getattr(self.result, "similar", getattr(self.result, "tuples", None))
        return self.training is not None or listed is None

    @property
    def has_parts(self) -> bool:
        return hasattr(self.result, "partition")

    def transform(self, X: Floats) -> Floats:
        """Of shape (n, rank), or (parts, n, rank)."""
        if self.has_parts:
            return self.result.transform(X)
        return np.asarray(self.fitted.transform(self._with_names(X)))

    def predict(self, X: Floats) -> np.ndarray:
        if self.classifies:
            return self.fitted.predict(self._with_names(X))
        assert self.training is not None
        return self.vote(self.training.X, self.training.y, X, self.training.n_neighbors)

    def vote(self, X_train: Floats, y: np.ndarray, X: Floats | None, k: int) -> np.ndarray:
        """The nearest training rows' vote on X, or on each other if X is None."""
        if self.has_parts:
            L, partition = self.result.L, self.result.partition
            return knn_predict(X_train, y, X, n_neighbors=k, L=L, partition=partition)
        Z = None if X is None else self.transform(X)
        return knn_predict(self.transform(X_train), y, Z, n_neighbors=k)

    def _with_names(self, X: Floats) -> Any:
        names = getattr(self.fitted, "feature_names_in_", None)
        return X if names is None else pd.DataFrame(X, columns=names)
