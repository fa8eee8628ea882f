"""A file of any supported format as a `Table`."""

import codecs
import csv
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from lmnn_sdp._validation import check_features

from .layout import SAMPLE_ROWS, lay_out
from .numbers import is_number
from .table import TEXT, Table, as_text, some, stored_numbers

_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".svm", ".libsvm", ".svmlight"], "libsvm"),
    ".npz": "npz",
}
_UNSUPPORTED = (".xls", ".ods", ".npy", ".json", ".jsonl", ".mat", ".arff", ".pkl", ".h5")
# Rows held as Python strings at once: memory against the number of pieces to join.
_CHUNK_ROWS = 5_000
# LIBSVM files seldom have a suffix of their own.
_LIBSVM_LINE = re.compile(rb"[-+0-9.e]+(\s+\w+:[-+0-9.eE]+)+\s*(#.*)?")


@dataclass(frozen=True)
class ReadOptions:
    """The command line's flags of the same names."""

    format: str | None = None
    sep: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    drop_rows: Collection[int] = ()


def read_table(path: Path, options: ReadOptions, expected: Collection[str] = ()) -> Table:
    """`expected` holds a saved model's column names, which settle whether there is a header."""
    if not path.is_file():
        raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if options.format is None and path.suffix.lower() in _UNSUPPORTED:
        raise ValueError(
            f"{path}: cannot read {path.suffix} files. Use CSV, TSV, xlsx, Parquet, npz or LIBSVM."
        )
    kind = options.format or _FORMATS.get(path.suffix.lower())
    kind = kind or ("libsvm" if _LIBSVM_LINE.fullmatch(_first_row(path, options)[1]) else "csv")
    try:
        content = _READERS[kind](path, options)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text. Name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16, or its --format."
        ) from error
    except pd.errors.EmptyDataError as error:
        raise ValueError(f"{path} has no rows.") from error
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise ValueError(f"Cannot read {path} as {kind}: {error}") from error

    cells = content.cells if isinstance(content, Table) else content
    if not isinstance(content, Table):
        cells.index += 1
    if beyond := [row for row in options.drop_rows if row not in cells.index]:
        raise ValueError(f"--drop-rows: {path} has no row {beyond[0]}.")
    cells = cells.drop(index=list(options.drop_rows)).loc[options.skip_rows + 1 :]
    if isinstance(content, Table):
        table = replace(content, cells=cells)
    else:
        table = lay_out(str(path), cells, options.header, expected)
    if table.cells.empty:
        raise ValueError(f"{path} has no rows of data.")
    return table


def _first_row(path: Path, options: ReadOptions) -> tuple[int, bytes]:
    """The first line to read that is not blank, and the number of lines above it."""
    with path.open("rb") as file:
        for above, line in enumerate(islice(file, options.skip_rows, None), options.skip_rows):
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                return above, line
    return options.skip_rows, b""


def _read_csv(path: Path, options: ReadOptions) -> pd.DataFrame:
    above, first = _first_row(path, options)
    if not first:
        raise pd.errors.EmptyDataError
    sep = options.sep or ("\t" if path.suffix.lower() == ".tsv" else None)
    try:
        with pd.read_csv(
            path,
            sep=sep,
            engine="python",
            encoding=options.encoding,
            header=None,
            dtype=TEXT,
            na_filter=False,
            skiprows=above,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=_CHUNK_ROWS,
        ) as chunks:
            cells = pd.concat(chunks)
    except (pd.errors.ParserError, csv.Error) as error:
        line = re.search(r"fields in line (\d+)", str(error))
        cause = f"row {line[1]} has more cells than row {above + 1}" if line else error
        raise ValueError(
            f"{cause}. Check its quotes; pass --skip-rows for a title, or --sep for the separator."
        ) from error
    cells.index += above
    if sep is None and _looks_unsplit(cells.head(SAMPLE_ROWS)):
        raise ValueError(
            f"the separator found in row {above + 1} does not split the rows below. "
            "Pass --skip-rows for a title, or --sep for the separator."
        )
    return cells


def _looks_unsplit(cells: pd.DataFrame) -> bool:
    """Whether most rows have a cell that holds several numbers, such as "1;3"."""
    text = cells.stack().dropna()
    joined = text.str.contains(r"[0-9] *[;\t|]|[0-9],[-+. ]*[0-9]") & ~is_number(text.str.strip())
    return bool(joined.groupby(level=0).any().mean() > 0.5)


def _read_xlsx(path: Path, options: ReadOptions) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets = [str(name) for name in book.sheet_names]
        sheet = options.sheet or sheets[0]
        if sheet not in sheets:
            raise ValueError(f"--sheet must be one of {some(sheets)}.")
        cells = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
        if len(sheets) > 1 and cells.empty:
            raise ValueError(f"sheet {sheet!r} is empty. Pass --sheet with one of {some(sheets)}.")
        if len(sheets) > 1 and options.sheet is None:
            warnings.warn(
                f"Read the first sheet of {some(sheets)}; --sheet picks another.", stacklevel=1
            )
        return cells


def _read_parquet(path: Path, _: ReadOptions) -> Table:
    frame = pd.read_parquet(path)
    if any(frame.index.names):
        frame = frame.reset_index()
    names = list(map(str, frame.columns))
    frame.index, frame.columns = pd.RangeIndex(1, len(frame) + 1), pd.RangeIndex(len(names))
    numeric = pd.api.types.is_numeric_dtype
    cells = frame.apply(lambda column: column if numeric(column) else as_text(column))
    return Table(str(path), cells, names, stored=stored_numbers(frame))


def _read_npz(path: Path, _: ReadOptions) -> Table:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        if "X" not in arrays:
            raise ValueError(f"it needs arrays 'X' and 'y', but holds {some(arrays.files)}.")
        X, y, names = arrays["X"], arrays.get("y"), arrays.get("feature_names")
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a matrix of real numbers, not {X.dtype} of shape {X.shape}.")
    if names is not None and names.shape != X.shape[1:]:
        raise ValueError(f"X has {X.shape[1]} columns but feature_names has shape {names.shape}.")
    return from_arrays(str(path), X, y, None if names is None else list(map(str, names)))


def _read_libsvm(path: Path, _: ReadOptions) -> Table:
    from sklearn.datasets import load_svmlight_file

    # Columns are named by their indices as written, so that two files always line up.
    X, y = load_svmlight_file(str(path), zero_based=True)
    start = 0 if (X.indices == 0).any() else 1
    names = list(map(str, range(start, X.shape[1])))
    return replace(from_arrays(str(path), check_features(X[:, start:]), y, names), sparse=True)


def from_arrays(source: str, X: np.ndarray, y: np.ndarray | None, names: list[str] | None) -> Table:
    cells = pd.DataFrame(X, index=pd.RangeIndex(1, len(X) + 1))
    if y is None:
        return Table(source, cells, names)
    if y.shape not in [(len(X),), (len(X), 1)]:
        raise ValueError(f"X has {len(X)} rows but y has shape {y.shape}.")
    cells[X.shape[1]] = y.ravel().astype(str) if y.dtype.kind == "S" else y.ravel()
    return Table(source, cells, names and [*names, "y"], label=X.shape[1])


_READERS = {
    "csv": _read_csv,
    "xlsx": _read_xlsx,
    "parquet": _read_parquet,
    "npz": _read_npz,
    "libsvm": _read_libsvm,
}
