"""``runs.csv``: one line for each finished (data set, method, split), appended as it finishes."""

import csv
import io
from typing import Any

import pandas as pd

from .._run_file import RunFile

KEY = ["dataset", "method", "split"]
COLUMNS = [
    *KEY,
    *("error", "test_rows", "training_error", "status", "gap"),
    *("cpu_seconds", "solve_seconds", "active", "settings"),
]


def line(run: dict[str, Any]) -> str:
    text = io.StringIO()
    values = (run[column] for column in COLUMNS)
    cells = [f"{value:.5g}" if isinstance(value, float) else value for value in values]
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _parse(text: str) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(text)).drop_duplicates(KEY, keep="last")


FILE = RunFile("saved", _parse, header=",".join(COLUMNS) + "\n")


def summary(cell: pd.DataFrame) -> tuple[float, float, int]:
    """Mean error, standard error and splits. With one split the standard error is binomial."""
    error = cell.error.mean()
    binomial = (error * (100 - error) / cell.test_rows.iloc[0]) ** 0.5
    return round(error, 2), round(cell.error.sem() if len(cell) > 1 else binomial, 2), len(cell)
