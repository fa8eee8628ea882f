"""The arguments that the forms of LMNN share: their checks, and the program that they state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._threads import single_threaded_blas
from lmnn_sdp._types import Ints
from lmnn_sdp._validation import (
    check_classes,
    check_integer,
    check_real,
    check_training_rows,
    encode_labels,
    warn_of_small_classes,
)
from lmnn_sdp.geometry.impostors import SEARCHES
from lmnn_sdp.geometry.rows import Rows
from lmnn_sdp.geometry.targets import targets_of
from lmnn_sdp.losses.lmnn import LMNNLoss
from lmnn_sdp.programs.folded_trace import FoldedTrace
from lmnn_sdp.programs.penalized import Penalized
from lmnn_sdp.result import LMNNResult, Result

# Limits of the full program: its triplets, and the entries of its constraint matrix.
FULL_TRIPLETS, FULL_ENTRIES = 2_000_000, 50_000_000
# Entries of all the metrics together; the solver holds some fifty arrays of that size.
MAX_ENTRIES = 20_000_000


class Inputs:
    """The checked data and settings of one LMNN program."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        n_neighbors: int = 3,
        mu: float = 0.5,
        regularization: float = 0.0,
        targets: ArrayLike | None = None,
    ) -> None:
        self.X = check_training_rows(X)
        self.classes, self.codes = check_classes(y, len(self.X))
        self.k = check_integer("n_neighbors", n_neighbors, 1)
        # At mu = 1 nothing pulls, and the infimum need not be attained.
        self.mu = check_real("mu", mu, 0, 1)
        self.regularization = check_real("regularization", regularization, 0)
        self._targets = None if targets is None else _check_targets(targets, self.codes)
        if self._targets is not None:
            self.k = self._targets.shape[1]

    def targets(self, rows: Rows) -> Ints:
        if self._targets is None:
            warn_of_small_classes(self.classes, self.codes, self.k)
            self._targets = targets_of(rows, self.k)
        return self._targets

    def partition(self, partition: Any, random_state: int | None) -> Ints:
        """Each row's part, numbered from 0."""
        n, d = self.X.shape
        if isinstance(partition, str):
            if partition != "classes":
                raise ValueError(
                    "partition must be 'classes', a number of parts or an array, "
                    f"not {partition!r}."
                )
            partition = self.codes
        elif isinstance(partition, Integral):
            from sklearn.cluster import KMeans

            count = check_integer("partition", partition, 1, n)
            with single_threaded_blas():
                partition = KMeans(count, n_init=3, random_state=random_state).fit_predict(self.X)
        labels, parts = encode_labels(partition, n, "partition")
        if len(labels) * max(d * d, n // 10) > MAX_ENTRIES:
            raise ValueError(
                f"{len(labels):,} metrics of {d} dimensions on {n:,} rows are above the limit of "
                f"{MAX_ENTRIES // max(d * d, n // 10):,}. Use fewer parts, or reduce the features."
            )
        return parts

    @contextmanager
    def rows(self, client: Any) -> Iterator[Rows]:
        with single_threaded_blas():
            rows = Rows(self.X, self.codes)
            if client is None:
                yield rows
            else:
                from lmnn_sdp.geometry.cluster import spread_over

                with spread_over(rows, client):
                    yield rows

    def program(
        self,
        rows: Rows | None = None,
        parts: Ints | None = None,
        pooling: float = 0.0,
        search: str = "auto",
        rank: int | None = None,
    ) -> Penalized:
        if search not in SEARCHES:
            raise ValueError(f"search must be one of {list(SEARCHES)}, not {search!r}.")
        pooling, rows = check_real("pooling", pooling, 0, 1, "[]"), rows or Rows(self.X, self.codes)
        loss = LMNNLoss(rows, self.targets(rows), self.mu, parts, pooling, search)
        settings = {"targets": self._targets, "mu": self.mu, "regularization": self.regularization}
        settings |= {} if parts is None else {"partition": parts, "pooling": pooling}
        name = "lmnn" if parts is None else "multi-metric"
        return Penalized(name, loss, FoldedTrace(loss, self.regularization), settings, rank)

    def check_full_size(self) -> None:
        """Refuse to state every triplet of a large problem."""
        (n, d), sizes = self.X.shape, np.bincount(self.codes)
        triplets = self.k * (n**2 - int(sizes @ sizes))
        if triplets > (limit := min(FULL_TRIPLETS, FULL_ENTRIES // (d * (d + 1) // 2))):
            raise ValueError(
                f"The full program has {triplets:,} triplets, above the limit of {limit:,} for "
                f"{d} features. Use solve_lmnn with working_set=True."
            )

    def triplets(self, program: Penalized, given: ArrayLike | None) -> Ints:
        """Those given, once they are checked, or else all."""
        if given is None:
            i, slots = np.nonzero((targets := program.settings["targets"]) >= 0)
            others = [np.flatnonzero(self.codes != code) for code in range(len(self.classes))]
            impostors = [others[code] for code in self.codes[i]]
            pairs = np.stack([i, targets[i, slots]], 1).repeat(list(map(len, impostors)), 0)
            return np.column_stack([pairs, np.concatenate(impostors)])
        triplets = np.asarray(given)
        if triplets.shape[1:] != (3,) or len(triplets) == 0 or triplets.dtype.kind not in "iu":
            raise ValueError(
                "triplets must be one or more rows of three row indices, "
                f"not {triplets.dtype} of shape {triplets.shape}."
            )
        program.loss.check_triplets(triplets)
        return triplets


def dual_of(warm_start: Any, program: Penalized) -> Any:
    """The weights of a warm start, if they are for this program's triplets and are at hand."""
    fits = (
        isinstance(warm_start, LMNNResult)
        and (warm_start.L.ndim == 3 or program.parts == 1)
        and warm_start.dual._is_built
        and np.array_equal(warm_start.targets, program.settings["targets"])
    )
    return warm_start.dual if fits else None


def warn_if_memorised(program: Penalized, result: Result, advice: str) -> None:
    if program.loss.mu > 0 and result.objective < 1e-6 and program.frame.N.size:
        warnings.warn(
            "The optimum is 0: the data have enough features for the metric to memorise them, "
            f"and it may do poorly on new rows. {advice}",
            stacklevel=4,
        )


def _check_targets(targets: ArrayLike, codes: Ints) -> Ints:
    array, n = np.asarray(targets), len(codes)
    if array.ndim != 2 or len(array) != n or array.size == 0 or array.dtype.kind not in "iu":
        raise ValueError(
            f"targets must be integers of shape ({n}, k), padded with -1, "
            f"not {array.dtype} of shape {array.shape}."
        )
    array = array.astype(np.int64)
    ordered, given = np.sort(array, axis=1), array >= 0
    faults = {
        "a row that does not exist": (array < -1) | (array >= n),
        "the row itself": array == np.arange(n)[:, None],
        "a row of another class": given & (codes[array.clip(0, n - 1)] != codes[:, None]),
        "a row twice": (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0),
    }
    for fault, where in faults.items():
        if where.any():
            row = where.any(axis=1).argmax()
            raise ValueError(f"The targets of row {row}, {array[row].tolist()}, name {fault}.")
    if not given.any():
        raise ValueError("targets name no row at all: every row, from row 0, has only -1.")
    return array
