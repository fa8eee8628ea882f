"""``runs.csv``: one line for each finished (data set, method, split), appended as it finishes."""

import csv
import io
from pathlib import Path
from typing import Any

import pandas as pd

Run = dict[str, Any]

KEY = ["dataset", "method", "split"]
COLUMNS = [
    *KEY,
    *("error", "test_rows", "training_error", "status", "gap"),
    *("cpu_seconds", "solve_seconds", "active", "settings"),
]


def _line(values: list[Any]) -> str:
    text = io.StringIO()
    cells = [f"{value:.5g}" if isinstance(value, float) else value for value in values]
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _whole_lines(path: Path) -> str:
    """A run that was killed as it wrote leaves a last line with no end."""
    text = path.read_text(encoding="utf-8")
    return text[: text.rfind("\n") + 1]


def prepare(path: Path) -> None:
    """Make `path` ready for appending."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and path.stat().st_size:
        read(path)
        with path.open("r+b") as file:
            file.truncate(file.read().rfind(b"\n") + 1)
    else:
        path.write_text(_line(COLUMNS), encoding="utf-8")


def append(path: Path, run: Run) -> None:
    """One short write in append mode, so that parallel workers do not mix their lines."""
    with path.open("a", encoding="utf-8") as file:
        file.write(_line([run[column] for column in COLUMNS]))


def read(path: Path) -> pd.DataFrame:
    text = _whole_lines(path)
    if not text.startswith(_line(COLUMNS)):
        raise ValueError(f"{path} is not a file of saved runs: choose another folder.")
    return pd.read_csv(io.StringIO(text)).drop_duplicates(KEY, keep="last")


def keys(runs: pd.DataFrame) -> set[tuple[str, str, int]]:
    return set(runs[KEY].itertuples(index=False, name=None))


def summary(cell: pd.DataFrame) -> tuple[float, float, int]:
    """Mean error, standard error and splits. With one split the standard error is binomial."""
    error = cell.error.mean()
    binomial = (error * (100 - error) / cell.test_rows.iloc[0]) ** 0.5
    return round(error, 2), round(cell.error.sem() if len(cell) > 1 else binomial, 2), len(cell)
