"""A file of any supported format as a `Table`."""

import csv
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lmnn_sdp._validation import check_features

from .layout import lay_out
from .table import TEXT, Table, as_text, some

_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".svm", ".libsvm", ".svmlight"], "libsvm"),
    ".npz": "npz",
}
_UNSUPPORTED = (".xls", ".ods", ".npy", ".json", ".jsonl", ".mat", ".arff", ".pkl", ".h5")
# Where several fit, the first wins: commas and spaces also occur inside numbers and labels.
_SEPARATORS = ["\t", ";", "|", ",", " "]
_HEAD_LINES = 100
_LIBSVM_LINE = re.compile(r"[-+0-9.e]+(\s+\w+:[-+0-9.eE]+)+\s*(#.*)?")


@dataclass(frozen=True)
class ReadOptions:
    """The command line's flags of the same names."""

    format: str | None = None
    sep: str | None = None
    encoding: str = "utf-8"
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
    try:
        kind = kind or _text_format(_head(path, options))
        content = _READERS[kind](path, options)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {options.encoding} text. Name its encoding, as in --encoding cp1252 "
            "or --encoding utf-16, or its --format."
        ) from error
    except pd.errors.EmptyDataError as error:
        raise ValueError(f"{path} has no rows.") from error
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise ValueError(f"Cannot read {path} as {kind or 'text'}: {error}") from error

    cells = content.cells if isinstance(content, Table) else content
    cells.index = pd.RangeIndex(1, len(cells) + 1)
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


def _head(path: Path, options: ReadOptions) -> list[str]:
    """The first lines, through pandas so that they are unpacked and decoded like the rest."""
    lines = pd.read_csv(
        path,
        sep="\x1f",
        header=None,
        quoting=csv.QUOTE_NONE,
        nrows=options.skip_rows + _HEAD_LINES,
        dtype=str,
        na_filter=False,
        encoding=options.encoding,
    )
    return lines[0].tolist()


def _text_format(head: list[str]) -> str:
    pairs = sum(_LIBSVM_LINE.fullmatch(line.strip()) is not None for line in head)
    return "libsvm" if 2 * pairs > len(head) else "csv"


def _separator(head: list[str]) -> str:
    """Sniffed from lines of middling length, which leaves out titles, headers and stray rows."""
    unquoted = re.sub(r'"[^"]*"|["\']', "x", "\n".join(head))
    lines = [re.sub(" +", " ", line.strip(" ")) for line in unquoted.split("\n")]
    lines = sorted((line for line in lines if re.search(r"\w", line)), key=len)
    sample = "\n".join(lines[len(lines) // 3 :][: max(1, len(lines) // 3)])
    if not set(sample) & set(_SEPARATORS):
        return ","
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    try:
        return sniffer.sniff(sample, "".join(_SEPARATORS)).delimiter
    except csv.Error as error:
        raise ValueError("its rows differ in their number of cells. Pass --sep.") from error


def _read_csv(path: Path, options: ReadOptions) -> pd.DataFrame:
    head = _head(path, options)
    sep = options.sep or _separator(head)
    rows = csv.reader(head, delimiter=sep, skipinitialspace=True)
    try:
        return pd.read_csv(
            path,
            sep=sep,
            header=None,
            names=range(max(map(len, rows)) + 1),  # One spare, for a trailing separator.
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding=options.encoding,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"fields in line (\d+)", str(error))
        cause = f"row {line[1]} has more cells than those above it" if line else str(error).strip()
        raise ValueError(f"{cause}. Check its quotes, or pass --sep.") from error


def _read_xlsx(path: Path, options: ReadOptions) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets = [str(name) for name in book.sheet_names]
        sheet = options.sheet or sheets[0]
        if sheet not in sheets:
            raise ValueError(f"--sheet must be one of {some(sheets)}.")
        if len(sheets) > 1 and options.sheet is None:
            warnings.warn(
                f"Read the first sheet of {some(sheets)}; --sheet picks another.", stacklevel=1
            )
        return book.parse(sheet, header=None, dtype=object, na_filter=False).astype(TEXT)


def _read_parquet(path: Path, _: ReadOptions) -> Table:
    frame = pd.read_parquet(path)
    if any(frame.index.names):
        frame = frame.reset_index()
    numeric = pd.api.types.is_numeric_dtype
    cells = frame.apply(lambda column: column if numeric(column) else as_text(column))
    names = list(map(str, frame.columns))
    return Table(str(path), cells.set_axis(range(len(names)), axis=1), names)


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
    cells = pd.DataFrame(X)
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
