"""Which columns of a table are features, and which is the label."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lmnn_sdp._types import Floats

from .libsvm import match_indices, refuse_kernel
from .numbers import is_missing, is_number, read_numbers
from .table import ID_ROWS, Schema, Table, folded, some

_LABEL_NAMES = ("label", "labels", "class", "target")
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|date|timestamp)|(id|date)[ _.-].*|index|unnamed: 0)|.*[a-z]I[dD]"
)


@dataclass(frozen=True)
class ColumnOptions:
    """The command line's flags of the same names."""

    label: str | None
    ignore: list[str]
    keep: list[str]
    decimal: str | None
    drop_incomplete: bool
    first_index: int | None


def choose_columns(table: Table, options: ColumnOptions) -> Schema:
    """The label and the features of a training file."""
    ignored = table.find_all(options.ignore, "--ignore")
    columns = [column for column in range(table.width) if column not in ignored]
    if len(columns) < 2:
        hint = "Check --ignore." if ignored else "If its cells were not split, pass --sep."
        raise ValueError(f"{table.source} needs a label column and a feature column. {hint}")
    if options.label is not None:
        label = table.find(options.label, "--label")
    else:
        label = _guess_label(table, columns) if table.label is None else table.label
    _check_labels(table, label)
    features = [column for column in columns if column != label]
    doubted = sorted({*features} - {*table.find_all(options.keep, "--keep")})
    if table.label is None:
        _refuse_identifiers(table, doubted)
    elif table.first_indices and 0 in doubted:
        refuse_kernel(table)
    schema = Schema(table.names, table.width, features, label, table.first_indices)
    for name, count in pd.Series(schema.feature_names or []).value_counts().items():
        if count > 1:
            table.named(str(name))
    return schema


def match_columns(
    table: Table, trained: Schema, options: ColumnOptions, need_labels: bool
) -> tuple[Table, Schema]:
    """A model's features in a new file: by name where both have names, or else by position."""
    wanted = trained.feature_names
    label = table.label if options.label is None else table.find(options.label, "--label")
    ignored = table.find_all(options.ignore, "--ignore")
    left_out = {*ignored, label}
    if table.first_indices:
        spared = {*ignored, *table.find_all(options.keep, "--keep")}
        # Where the training file had an index 0, its own flags have settled what that is.
        if 0 not in spared and trained.first_indices != [0]:
            refuse_kernel(table)
        return match_indices(table, trained, label, ignored, options.first_index is not None)
    if trained.first_indices and not _names_the_indices(table, trained, left_out):
        return table, _match_to_indices(table, trained, label, left_out)
    if not (wanted and table.names):
        return table, _match_positions(table, trained, label, left_out)

    position = {name: c for c, name in enumerate(table.names) if table.names.count(name) == 1}
    found = [position[name] if name in position else table.named(name) for name in wanted]
    if missing := [name for name, c in zip(wanted, found, strict=True) if c is None]:
        raise ValueError(f"{table.source} lacks columns that the model needs: {some(missing)}.")
    if label is None and trained.names and trained.label is not None:
        label = table.named(trained.names[trained.label])
    others = sorted({*range(table.width)} - {*found} - left_out)
    if label is None and need_labels and others:
        label = _guess_label(table, others)
    return table, Schema(table.names, table.width, [c for c in found if c is not None], label)


def _match_positions(
    table: Table, trained: Schema, label: int | None, left_out: set[int | None]
) -> Schema:
    d, columns = len(trained.features), [c for c in range(table.width) if c not in left_out]
    if table.width == trained.width and len(columns) > d and label in (None, trained.label):
        if label is None and trained.label is not None:
            _check_label_end(table, trained.label)
        label, columns = trained.label, trained.features
    elif len(columns) == d + 1 and label is None and trained.label is None:
        label = _guess_label(table, columns)
        columns.remove(label)
        warnings.warn(f"Took {table.describe(label)} as the label.", stacklevel=1)
    if len(columns) != d:
        raise ValueError(
            f"{table.source} has {len(columns)} feature columns, but the model has {d}. "
            "Name any other columns with --label and --ignore."
        )
    if trained.feature_names:
        warnings.warn(f"{table.source} has no header: matched by position.", stacklevel=1)
    return Schema(table.names, table.width, columns, label)


def _check_label_end(table: Table, label: int) -> None:
    """A file without a header may have its label at the other end than the training file had."""
    text, other = table.text(label), table.width - 1 - label
    if (
        label in (0, table.width - 1)
        and len(text) >= ID_ROWS
        and text.nunique() > 1
        and not (_is_text(text) or _looks_like_classes(text))
        and _looks_like_classes(table.text(other))
    ):
        raise ValueError(
            f"{table.source}: the training file's label was column {label + 1}, but here "
            f"{table.describe(other)} looks like the label. Pass --label."
        )


def _names_the_indices(table: Table, trained: Schema, left_out: set[int | None]) -> bool:
    """A header with any other numbers may count its columns from elsewhere."""
    names = [name for c, name in enumerate(table.names or []) if c not in left_out]
    indices = (trained.feature_names or [], (trained.names or [])[:-1])
    return {*filter(str.isdecimal, names)} in map(set, indices)


def _match_to_indices(
    table: Table, trained: Schema, label: int | None, left_out: set[int | None]
) -> Schema:
    """By position, in a dense table, for the model of a LIBSVM file."""
    columns = [c for c in range(table.width) if c not in left_out]
    wanted, d = trained.features, trained.width - 1
    named = [c for c in columns if table.name(c).casefold() in (*_LABEL_NAMES, "y")]
    # A first column of zeros may be the feature that the training file hid, and then no label.
    hidden = len(trained.first_indices) > 1 and table.text(0).str.fullmatch("0[.,]?0*").all()
    if label is None and len(columns) > len(wanted) and len(named) == 1:
        label = named[0]
    elif label is None and len(columns) > d and not hidden:
        label = _guess_label(table, columns)
        warnings.warn(f"Took {table.describe(label)} as the label.", stacklevel=1)
    columns = [c for c in columns if c != label]
    if len(columns) == d and d not in wanted:
        columns = [columns[place] for place in wanted]
    elif len(columns) != len(wanted):
        raise ValueError(
            f"{table.source} has {len(columns)} feature columns, but the model has {len(wanted)}. "
            "Name any other columns with --label and --ignore. The model lacks a first or last "
            "feature that was always zero in its LIBSVM file; fit keeps the first with "
            "--first-index 0."
        )
    return Schema(table.names, table.width, columns, label)


def extract(
    table: Table, schema: Schema, options: ColumnOptions, need_labels: bool
) -> tuple[Floats, np.ndarray | None, np.ndarray]:
    """Features, labels as typed (if the file has any), and each row's number in the file."""
    X = read_numbers(table, schema.features, options.decimal)
    y = None if schema.label is None else table.text(schema.label).to_numpy(dtype=object)
    empty, columns = np.isnan(X), schema.features
    if need_labels and schema.label is not None:
        empty, columns = np.column_stack([empty, y == ""]), [*columns, schema.label]
    complete, numbers = ~empty.any(axis=1), table.cells.index.to_numpy()
    if complete.all():
        return X, y, numbers
    if empty.all(axis=0).any():
        column = columns[empty.all(axis=0).argmax()]
        raise ValueError(
            f"{table.source}: {table.describe(column)} has no values. "
            f"Pass --ignore {table.name(column)!r}."
        )
    row, slot = np.argwhere(empty)[0]
    count = f"{(~complete).sum():,} of {len(X):,} rows"
    if not options.drop_incomplete or not complete.any():
        raise ValueError(
            f"{table.source}: row {numbers[row]}, {table.describe(columns[slot])} is empty or "
            f"missing. Fill it in, or pass --drop-incomplete to leave out {count}."
        )
    warnings.warn(f"Left out {count} as incomplete, first row {numbers[row]}.", stacklevel=1)
    return X[complete], None if y is None else y[complete], numbers[complete]


def _guess_label(table: Table, columns: list[int]) -> int:
    """A column named like a label, or else one at either end whose values look like classes."""
    named = [c for c in columns if table.name(c).casefold() in _LABEL_NAMES]
    ends = [c for c in (columns[-1], columns[0]) if _looks_like_classes(table.text(c))]
    candidates = named or sorted(ends, key=lambda c: not _is_text(table.text(c)))
    if not candidates:
        texts = [c for c in columns if _is_text(table.text(c))]
        candidates = [c for c in texts if len(texts) == 1 or _looks_like_classes(table.text(c))]
    if not candidates:
        raise ValueError(f"{table.source}: no column looks like class labels. Pass --label.")
    if len(candidates) > 1:
        taken, other = map(table.describe, candidates[:2])
        warnings.warn(f"Took {taken} as the label; if it is {other}, pass --label.", stacklevel=1)
    return candidates[0]


def _is_text(text: pd.Series) -> bool:
    return bool((~is_number(text) & ~is_missing(text)).mean() > 0.5)


def _has_fractions(text: pd.Series) -> pd.Series:
    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    return (values % 1).fillna(0) != 0


def _looks_like_classes(text: pd.Series) -> bool:
    distinct = text.drop_duplicates()
    repeats = 2 <= len(distinct) <= len(text) / 2
    return repeats and (_is_text(text) or not _has_fractions(distinct).any())


def _check_labels(table: Table, label: int) -> None:
    text = table.text(label)
    distinct = text.drop_duplicates()
    if len(distinct) > len(text) / 2 and _has_fractions(distinct).mean() > 0.5:
        raise ValueError(
            f"{table.source}: {table.describe(label)} holds measurements, not classes "
            f"({len(distinct):,} values in {len(text):,} rows). Pass --label."
        )
    spellings: dict[str, str] = {}
    for name in distinct:
        plain = folded(name).removesuffix(".0")
        if spellings.setdefault(plain, name) != name:
            warnings.warn(
                f"Labels {spellings[plain]!r} and {name!r} count as two classes.", stacklevel=1
            )
            break


def _refuse_identifiers(table: Table, columns: list[int]) -> None:
    """Row numbers give the class away wherever rows are sorted by it."""
    for column in columns:
        name = table.name(column)
        if not table.text(column).iloc[:ID_ROWS].str.fullmatch("[0-9]+").all():
            continue
        values = pd.to_numeric(table.cells[column], errors="coerce")
        counts_rows = (
            len(values) >= ID_ROWS
            and values.is_unique
            and (values.is_monotonic_increasing or values.max() - values.min() == len(values) - 1)
        )
        if (
            counts_rows
            or _ID_NAME.fullmatch(name)
            or (table.names and not table.names[0] and not column)
        ):
            raise ValueError(
                f"{table.source}: {table.describe(column)} looks like an ID or a date, not a "
                f"measurement. Pass --ignore {name!r} to leave it out, or --keep {name!r}."
            )
