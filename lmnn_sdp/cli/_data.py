"""The rows that a command's FILE and reading flags name."""

import argparse
import hashlib
import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lmnn_sdp._types import Floats
from lmnn_sdp.experiments import datasets
from lmnn_sdp.io.tables.columns import ColumnOptions, choose_columns, extract, match_columns
from lmnn_sdp.io.tables.read import ReadOptions, read_table
from lmnn_sdp.io.tables.table import Schema, Table, from_arrays


@dataclass(frozen=True)
class Data:
    """Features, and labels as text if there are any. `numbers` are the rows' places in the file.

    `test` marks the test rows of a named data set that has a split of its own.
    """

    table: Table
    schema: Schema
    X: Floats
    labels: np.ndarray | None
    numbers: np.ndarray
    test: np.ndarray | None

    @property
    def y(self) -> np.ndarray:
        if self.labels is None:
            raise ValueError(f"{self.table.source} has no label column. Pass --label.")
        return self.labels

    @property
    def digest(self) -> str:
        """The same for the same numbers and labels, however the file spells them."""
        digest = hashlib.sha256(np.ascontiguousarray(self.X + 0.0, "<f8").data)
        digest.update(json.dumps(self.y.tolist()).encode())
        return digest.hexdigest()

    def beside_other_columns(self, computed: pd.DataFrame) -> pd.DataFrame:
        """`computed`, then the file's label and whatever else was no feature, as typed."""
        table, schema = self.table, self.schema
        others = sorted({*range(table.width)} - {*schema.features})
        for column in dict.fromkeys([schema.label, *others]):
            if column is not None:
                name = table.name(column) if table.names else f"column {column + 1}"
                while name in computed:
                    name += "_"
                computed[name] = table.text(column).loc[self.numbers].to_numpy()
        if len(self.numbers) < len(table.cells):
            computed.insert(computed.shape[1], "source row", self.numbers, allow_duplicates=True)
        return computed


def read_training(source: str, args: argparse.Namespace, seed: int = 0) -> Data:
    table, test = _table(source, args, seed, [])
    options = _pick(ColumnOptions, args)
    schema = choose_columns(table, options)
    return Data(table, schema, *extract(table, schema, options, need_labels=True), test)


def read_matching(
    source: str, args: argparse.Namespace, trained: Schema, seed: int, need_labels: bool = False
) -> Data:
    """The columns that a saved model was fitted on."""
    # Indices alone do not show a header: a row of small whole numbers may hold them all.
    expected = trained.names if trained.first_indices else trained.feature_names
    table, test = _table(source, args, seed, expected or [], len(trained.features) == 1)
    options = _pick(ColumnOptions, args)
    table, schema = match_columns(table, trained, options, need_labels)
    return Data(table, schema, *extract(table, schema, options, need_labels), test)


def _pick(options: Any, args: argparse.Namespace, **others: Any) -> Any:
    values = vars(args) | others
    return options(**{field.name: values[field.name] for field in fields(options)})


def _table(
    source: str, args: argparse.Namespace, seed: int, expected: list[str], one_column: bool = False
) -> tuple[Table, np.ndarray | None]:
    path = Path(source)
    if source in datasets.NAMES and not path.is_file():
        return _named(source, seed)
    if not path.exists() and source.replace("-", "").isalnum():
        raise ValueError(f"{source} is neither a file nor one of {', '.join(datasets.NAMES)}.")
    return read_table(path, _pick(ReadOptions, args, one_column=one_column), expected), None


def _named(name: str, seed: int) -> tuple[Table, np.ndarray | None]:
    if name in ("iris", "wine"):
        from sklearn.datasets import load_iris, load_wine

        bunch = load_iris() if name == "iris" else load_wine()
        labels = bunch.target_names[bunch.target]
        return from_arrays(name, bunch.data, labels, list(bunch.feature_names)), None
    split = datasets.load_split(name, 0 if name in datasets._FIXED_SPLIT else seed)
    X, y = np.vstack([split.X_train, split.X_test]), np.append(split.y_train, split.y_test)
    return from_arrays(name, X, y, None), np.arange(len(y)) >= len(split.y_train)
