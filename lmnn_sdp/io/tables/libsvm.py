"""LIBSVM files, which leave out zeros and do not say whether their indices start at 0 or 1.

Columns are named by their indices as written, and the labels come last.
"""

import io
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pandas as pd

from lmnn_sdp._validation import MAX_DENSE_ENTRIES, warn

from .table import ID_ROWS, Schema, Table, from_arrays, some

# Every index up to the largest becomes a column, which takes time even if it is all zeros.
_MAX_INDEX = 100_000
_LABEL = r"[-+0-9.eE]+"
_ROW = re.compile(rf"{_LABEL}(\s+\w+:[-+.?\w]+)+")


def is_libsvm(lines: Iterable[str]) -> bool:
    """By the first line that is more than a comment, or than the bare label of a row of zeros."""
    rows = filter(None, map(_without_comment, lines))
    return bool(_ROW.fullmatch(next((r for r in rows if not re.fullmatch(_LABEL, r)), "")))


def _without_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def read_libsvm(source: str, lines: dict[int, str], first_index: int | None) -> Table:
    """`lines` are keyed by their numbers in the file."""
    from sklearn.datasets import load_svmlight_file

    rows = {number: data for number, line in lines.items() if (data := _without_comment(line))}
    if not rows:
        raise pd.errors.EmptyDataError
    numbers, text = list(rows), "\n".join(rows.values()).encode()
    file = io.BytesIO(text)
    try:
        X, y = load_svmlight_file(file, zero_based=True)
    except (ValueError, OverflowError) as error:
        row = numbers[text.count(b"\n", 0, file.tell() - 1)]
        cause = "an index is too large" if isinstance(error, OverflowError) else error
        raise ValueError(
            f"row {row} is not a number and then index:value pairs ({cause}). "
            f"Correct it, or pass --drop-rows {row}."
        ) from error

    def first_row_with(index: int) -> int:
        return numbers[np.searchsorted(X.indptr, (X.indices == index).argmax(), "right") - 1]

    last = X.shape[1] - 1
    if last > _MAX_INDEX or len(y) * last > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"row {first_row_with(last)} has index {last:,}. The rows are made dense, which allows "
            f"indices up to {_MAX_INDEX:,} and {MAX_DENSE_ENTRIES:,} cells. Correct the index, or "
            "reduce the features first, for example with TruncatedSVD."
        )
    if (X.indices == 0).any():
        if first_index == 1:
            raise ValueError(f"row {first_row_with(0)} has index 0, but --first-index is 1.")
        first_index = 0
    first_indices = [0, 1] if first_index is None else [first_index]
    start = max(first_indices)
    table = from_arrays(source, X[:, start:].toarray(), y, list(map(str, range(start, last + 1))))
    return replace(table, cells=table.cells.set_axis(numbers), first_indices=first_indices)


def refuse_kernel(table: Table) -> None:
    """A precomputed kernel gives each row's serial number as index 0."""
    serials, n, last = table.cells[0], len(table.cells), table.width - 2
    if (
        table.name(0) == "0"
        and (n >= ID_ROWS or n == last > 1)
        and serials.is_unique
        and serials.isin(range(1, max(n, last) + 1)).all()
    ):
        raise ValueError(
            f"{table.source} looks like a precomputed kernel: index 0 numbers its rows. Give the "
            "features themselves. Or pass --ignore 0 to take the other values as features, or "
            "--keep 0 if index 0 is a feature."
        )


def implied_first_indices(names: list[str] | None) -> list[int]:
    """For a model that does not record them: the names that a LIBSVM file gives are plain."""
    for start, first_indices in enumerate([[0], [0, 1]]):
        if names and names == [*map(str, range(start, start + len(names) - 1)), "y"]:
            return first_indices
    return []


def match_indices(
    table: Table, trained: Schema, label: int | None, ignored: list[int], stated: bool
) -> tuple[Table, Schema]:
    """A model's features in a LIBSVM file. `stated` is whether --first-index was given."""
    left_out = {*ignored, label, table.label}
    held = {int(table.name(c)): c for c in range(table.width) if c not in left_out}
    if trained.first_indices:
        start, d = max(trained.first_indices), trained.width - 1
        shift = _shift(table, trained, max(held, default=start + d - 1), stated)
        wanted = [start + column + shift for column in trained.features]
        unknown = [
            str(index)
            for index, column in held.items()
            if not 0 <= index - shift - start < d and table.cells[column].any()
        ]
        if unknown:
            warn(f"Left out indices that the training file lacked: {some(unknown)}.")
    else:
        skipped = {int(table.name(c)) for c in left_out if c not in (None, table.label)}
        wanted = _by_position(table, trained, max(held, default=0), skipped)
    columns = [*(held.get(index, -1) for index in wanted), label]
    cells = table.cells.reindex(columns=columns, fill_value=0.0).set_axis(
        range(len(columns)), axis=1
    )
    names, d = [*map(str, wanted), table.name(label or 0)], len(wanted)
    table = replace(table, cells=cells, names=names, label=d)
    return table, Schema(names, d + 1, list(range(d)), d)


def _by_position(table: Table, trained: Schema, last: int, skipped: set[int]) -> list[int]:
    """The indices of a dense table's features. Their number is certain, and may show the first."""
    d = len(trained.features)
    readings = [
        list(islice((index for index in count(first) if index not in skipped), d))
        for first in table.first_indices
    ]
    fitting = [indices for indices in readings if last <= indices[-1]]
    if not fitting:
        raise ValueError(
            f"{table.source} has index {last}, but the model's {d} features, numbered from "
            f"{max(table.first_indices)}, end at {readings[-1][-1]}. Check --first-index, and name "
            "any other indices with --ignore."
        )
    if len(fitting) > 1:
        raise ValueError(
            f"{table.source} has neither index 0 nor index {readings[-1][-1]}, so the model's {d} "
            "features may be numbered from 0 or from 1. Pass --first-index 0 or --first-index 1."
        )
    # A header that counts the columns, but out of order, gives each its place.
    names = trained.feature_names or []
    for counting in ([str(first + place) for place in range(d)] for first in (0, 1)):
        if {*names} == {*counting}:
            places = dict(zip(counting, fitting[0], strict=True))
            return [places[name] for name in names]
    return fitting[0]


def _shift(table: Table, trained: Schema, last: int, stated: bool) -> int:
    """The file's index of a feature less its index in the training file, also a LIBSVM file.

    Two files are numbered alike unless something speaks against it. Either may lack the last
    features, so `further` is a sign of a shift and no proof.
    """
    source, here, there = table.source, table.first_indices, trained.first_indices
    trained_last = max(there) + trained.width - 2
    further = last - trained_last
    if len(here) == len(there) == 1:
        return here[0] - there[0]
    if here == [0]:
        if further < -stated:
            raise ValueError(
                f"{source} is numbered from 0, but the training file had no index 0 and may be "
                "numbered from 0 or from 1. Fit again with --first-index 0 or --first-index 1."
            )
        shift = min(further, 0)
        warn(
            f"Took the training file, which had no index 0, as numbered from {-shift}; if it is "
            f"numbered from {1 + shift}, fit again with --first-index {1 + shift}."
        )
        return shift
    ends = f"{source} ends at index {last} and the training file at {trained_last}"
    if there == [0] and further == 1:
        raise ValueError(
            f"{ends}, so it may be numbered from 1, not from 0 as that was. "
            "Pass --first-index 0 or --first-index 1."
        )
    if further and further in {mine - its for mine in here for its in there}:
        warn(
            f"{ends}. Took both as numbered alike; if they are not, pass --first-index to fit and "
            "to this command."
        )
    return 0
