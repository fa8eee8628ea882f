"""Points, tuples and labels, given as they are or through a preprocessor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_features, encode_labels, warn

from .exceptions import PreprocessorError

Preprocessor = Callable[[Any], Any] | None


def as_function(preprocessor: Any) -> Preprocessor:
    if preprocessor is None or callable(preprocessor):
        return preprocessor
    table = preprocessor.tocsr() if sparse.issparse(preprocessor) else np.asarray(preprocessor)
    if table.ndim != 2:
        raise ValueError(
            "preprocessor must be None, a function or a table of shape (rows, features), "
            f"not {type(preprocessor).__name__} of shape {table.shape}."
        )
    return partial(_rows_of, table)


def _rows_of(table: Any, indices: Any) -> Any:
    return table[indices]


def _fetched(preprocessor: Callable[[Any], Any], names: Any) -> Any:
    try:
        return preprocessor(names)
    except Exception as error:
        raise PreprocessorError(f"The preprocessor failed: {error!r}") from error


def read_points(X: Any, preprocessor: Preprocessor) -> Any:
    """X, or the rows that it names. They are not yet checked."""
    if preprocessor is not None and np.ndim(X) == 1:
        return _fetched(preprocessor, np.asarray(X))
    return X


def read_tuples(tuples: Any, size: int, preprocessor: Preprocessor, d: int | None = None) -> Floats:
    """A finite array of shape (m, size, d)."""
    wanted = f"The tuples must have shape (m, {size}, {d or 'features'})"
    try:
        array = np.asarray(tuples)
    except ValueError:
        raise ValueError(f"{wanted}, but their lengths differ.") from None
    if preprocessor is not None and array.shape[1:] == (size,):
        array = np.stack([check_features(_fetched(preprocessor, at), d) for at in array.T], axis=1)
    if array.ndim != 3 or array.shape[1:] != (size, d or array.shape[2]) or not array.size:
        raise ValueError(
            f"{wanted}, not {array.shape}. Indices of shape (m, {size}) need a preprocessor."
        )
    if array.dtype.kind == "c":
        raise ValueError("The tuples must hold real numbers, not complex ones.")
    array = np.ascontiguousarray(array, np.float64)
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0]
        raise ValueError("NaN or infinity, first in tuple {}, point {}, column {}.".format(*where))
    return array


def flattened(tuples: Floats) -> tuple[Floats, Ints]:
    """All points as rows, and the tuples as indices of those."""
    m, size, d = tuples.shape
    return tuples.reshape(-1, d), np.arange(m * size).reshape(m, size)


def distinct_rows(X: Floats) -> tuple[Ints, Ints]:
    """Where each distinct row first stands, and which of those each row is."""
    whole = (X + 0.0).view(f"V{X.itemsize * X.shape[1]}")  # the sum turns -0.0 into 0.0
    return np.unique(whole.ravel(), return_index=True, return_inverse=True)[1:]


def points_among(X: Floats, *tuples: Ints) -> Floats:
    """The distinct rows that the tuples name."""
    rows = X[np.unique(np.concatenate(tuples))]
    return rows[np.sort(distinct_rows(rows)[0])]


def read_signs(y: Any, count: int) -> np.ndarray:
    """Whether each pair is similar."""
    signs = np.ravel(y)
    if y is None or len(signs) != count:
        raise ValueError(f"y must hold one label for each of the {count} pairs.")
    if (bad := (signs != 1) & (signs != -1)).any():
        raise ValueError(
            f"y[{bad.argmax()}] is {signs[bad.argmax()]}: a pair's label is 1 for similar, "
            "or -1 for dissimilar."
        )
    return signs == 1


def read_labels(y: Any, count: int, name: str = "y", only_minus_one: bool = False) -> Ints:
    """Each row's class as 0, 1, 2…, or -1 for a row whose label is a negative number."""
    labels = np.asarray(y)
    if labels.dtype.kind == "O" and labels.ndim == 1:  # text may stand beside -1
        marks = np.array([x if isinstance(x, int | float | np.number) else 0 for x in labels])
    else:
        marks = labels if labels.dtype.kind in "if" else np.zeros(labels.shape)
    unknown = marks == -1 if only_minus_one else np.isfinite(marks) & (marks < 0) & (marks % 1 == 0)
    if unknown.any() and not unknown.all():
        labels = np.where(unknown, labels[~unknown][0], labels)
    return np.where(unknown.ravel(), -1, encode_labels(labels, count, name)[1])


def count_classes(codes: Ints) -> int:
    """Raises unless a metric can be learned from them."""
    sizes = np.bincount(codes[codes >= 0])
    if len(sizes) < 2:
        hint = " A negative label marks a row as unlabelled." if (codes < 0).any() else ""
        found = "only one class" if len(sizes) else "no class"
        raise ValueError(f"y has {found}: two or more are needed.{hint}")
    if sizes.max() < 2:
        raise ValueError("No class has two rows, so there is nothing to pull together.")
    return len(sizes)


def labelled(X: Floats, y: Any) -> tuple[Floats, Ints]:
    """Without the rows labelled -1, unless that is one of just two labels."""
    codes = read_labels(y, len(X), only_minus_one=True)
    if (codes < 0).any() and codes.max() == 0:
        codes = codes + 1
    elif (known := codes >= 0).any() and not known.all():
        warn(
            f"{np.sum(~known):,} rows have the label -1, and are left out as unlabelled. "
            "If -1 is a class, give it another name."
        )
        X, codes = X[known], codes[known]
    count_classes(codes)
    return X, codes
