"""Runs as a data frame, and as Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from pathlib import Path

import pandas as pd

from lmnn_sdp.io.tables.write import write_table

from ._store import Row

_MEASURES = ["objective", "lower_bound", "gap", "time", "memory_mb", "test_error"]


def as_frame(rows: Iterable[Row]) -> pd.DataFrame:
    """One row a run. `excess` is its objective's gap to the best bound that any run proved."""
    runs = pd.DataFrame(map(asdict, rows), columns=[field.name for field in fields(Row)])
    runs = runs.astype(dict.fromkeys(_MEASURES, float))
    best = runs.groupby("problem")["lower_bound"].transform("max")
    runs.insert(runs.columns.get_loc("gap") + 1, "best_bound", best)
    excess = (runs["objective"] - best) / runs["objective"].abs().clip(lower=1.0)
    runs.insert(runs.columns.get_loc("gap") + 1, "excess", excess)
    return runs


def figure(value: float | None, spec: str) -> str:
    return "" if value is None or pd.isna(value) else format(value, spec)


def seconds(value: float | None) -> str:
    return figure(value, ",.0f" if value is not None and value >= 100 else ".3g")


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """A table whose columns line up in a terminal too."""
    cells = [[cell.replace("|", r"\|") for cell in line] for line in (header, *lines)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def runs_table(runs: pd.DataFrame) -> str:
    """Every run on a line; columns that say nothing are left out."""
    columns = {
        "program": runs["program"],
        "data": runs["data"],
        "n": runs["n"].map("{:,}".format),
        "d": runs["d"].map(str),
        "solver": runs["solver"],
        "tol": runs["tol"].map("{:g}".format),
        "status": runs["status"],
        "objective": [figure(value, ".7g") for value in runs["objective"]],
        "gap": [figure(value, ".1e") for value in runs["gap"]],
        "excess": [figure(value, ".1e") for value in runs["excess"]],
        "test error %": [figure(value, ".2f") for value in runs["test_error"]],
        "seconds": [seconds(value) for value in runs["time"]],
        "peak MB": [figure(value, ",.0f") for value in runs["memory_mb"]],
        "note": runs["note"],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    return markdown(list(shown), zip(*shown.values(), strict=True))


def save_csv(runs: pd.DataFrame, path: Path) -> None:
    write_table(runs.drop(columns=["problem", "method", "history"]), {}, path)
