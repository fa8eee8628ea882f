"""Tables out, in the format that the file's suffix names."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lmnn_sdp._atomic import atomic_path
from lmnn_sdp._validation import warn

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".npz")
_XLSX_ROWS = 1_048_575


def write_table(frame: pd.DataFrame, arrays: dict[str, Any], path: Path | None) -> None:
    """Write `frame`, or `arrays` to an .npz file. Without a path, CSV on standard output."""
    if path is None:
        _write_text(frame, None, ",")
        return
    with atomic_path(path) as scratch:
        match path.suffix.lower():
            case ".xlsx":
                _write_xlsx(frame, scratch)
            case ".parquet":
                frame.to_parquet(scratch, index=False)
            case ".npz":
                _write_npz(arrays, scratch)
            case suffix:
                _write_text(frame, scratch, "\t" if suffix == ".tsv" else ",")


def _write_text(frame: pd.DataFrame, path: Path | None, sep: str) -> None:
    """CSV cannot mark a cell as text without changing it, and programs need labels unchanged."""
    texts = {*frame.columns, *frame.select_dtypes(exclude="number").to_numpy().ravel()}
    for text in sorted(map(str, texts)):
        if text.startswith(("=", "@")) or (text.startswith(("+", "-")) and _is_formula(text)):
            warn(
                f"{text!r} is written as typed, and a spreadsheet would run it as a formula. "
                "For a spreadsheet, pass --output with an .xlsx file."
            )
            break
    frame.to_csv(path or sys.stdout, sep=sep, index=False, lineterminator="\n")


def _is_formula(signed: str) -> bool:
    return len(signed) > 1 and not signed[1:].replace(".", "", 1).isdecimal()


def _write_xlsx(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(frame) > _XLSX_ROWS:
        raise ValueError(f"An xlsx sheet holds {_XLSX_ROWS:,} rows, not {len(frame):,}: use .csv.")
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
        try:
            frame.to_excel(writer, index=False)
        except IllegalCharacterError as error:
            raise ValueError(
                "A label holds a control character, which xlsx cannot: use .csv."
            ) from error
        for row in writer.book.active.iter_rows():
            for cell in row:
                # openpyxl takes "=..." for a formula and "#N/A" for an error.
                if isinstance(cell.value, str):
                    cell.data_type, cell.quotePrefix = "s", True


def _write_npz(arrays: dict[str, Any], path: Path) -> None:
    """Labels as text arrays: NumPy would pickle objects."""
    held = {
        k: x.astype(str) if x.dtype == object else x for k, x in arrays.items() if x is not None
    }
    with path.open("wb") as file:
        np.savez(file, **held)
