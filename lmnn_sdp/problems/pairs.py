"""The similar and dissimilar pairs of MMC and POLA: listed, or implied by class labels."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_classes
from lmnn_sdp.linalg import squared_norms

# Entries of the row differences formed at once: cache use against calls into NumPy.
CHUNK_ENTRIES = 1 << 16


class ListedPairs(NamedTuple):
    """Pairs of row indices, each array of shape (m, 2)."""

    similar: Ints
    dissimilar: Ints

    @property
    def counts(self) -> tuple[int, int]:
        return len(self.similar), len(self.dissimilar)

    def listed(self) -> "ListedPairs":
        return self

    def scatters(self, X: Floats) -> tuple[Floats, Floats]:
        """The sums of (x_a - x_b)(x_a - x_b)' over the similar and the dissimilar pairs."""
        return pair_scatter(X, self.similar), pair_scatter(X, self.dissimilar)


class ClassPairs:
    """Every unordered pair of rows, similar if their `codes` agree. No pair is stored."""

    def __init__(self, codes: Ints) -> None:
        self.codes = codes
        self.sizes = np.bincount(codes)

    @property
    def counts(self) -> tuple[int, int]:
        n, n_similar = len(self.codes), int((self.sizes * (self.sizes - 1)).sum()) // 2
        return n_similar, n * (n - 1) // 2 - n_similar

    @cached_property
    def by_class(self) -> tuple[Ints, Ints]:
        """The rows in order of class, and for each place in that order, where its class ends."""
        order = np.argsort(self.codes, kind="stable")
        return order, np.cumsum(self.sizes)[self.codes[order]]

    def listed(self) -> ListedPairs:
        """The pairs (a, b) with a < b, ordered by a and then b."""
        pairs = np.column_stack(np.triu_indices(len(self.codes), 1))
        same = self.codes[pairs[:, 0]] == self.codes[pairs[:, 1]]
        return ListedPairs(pairs[same], pairs[~same])

    def sample(self, limit: int, random: np.random.RandomState) -> ListedPairs:
        """Up to `limit` pairs of each kind, drawn uniformly without replacement."""
        order, ends = self.by_class
        generator = np.random.default_rng(random.randint(2**31 - 1))

        def draw(first_partner: Ints, stop: Ints | int) -> Ints:
            offsets = np.concatenate([[0], np.cumsum(stop - first_partner)])
            picks = np.sort(generator.choice(offsets[-1], min(limit, offsets[-1]), replace=False))
            rows = np.searchsorted(offsets, picks, side="right") - 1
            return order[np.column_stack([rows, first_partner[rows] + picks - offsets[rows]])]

        return ListedPairs(draw(np.arange(len(order)) + 1, ends), draw(ends, len(order)))

    def scatters(self, X: Floats) -> tuple[Floats, Floats]:
        """As `ListedPairs.scatters`, in time linear in the rows."""
        n, sizes = len(X), self.sizes[self.codes, None]
        deviations = class_deviations(X, self.codes)
        centres = X - deviations - X.mean(axis=0)
        similar = deviations.T @ (sizes * deviations)
        return similar, deviations.T @ ((n - sizes) * deviations) + n * centres.T @ centres


Pairs = ListedPairs | ClassPairs


def read_pairs(
    n_rows: int, y: ArrayLike | None, similar: ArrayLike | None, dissimilar: ArrayLike | None
) -> Pairs:
    """The pairs that a caller gave, in either form."""
    if y is not None and similar is None and dissimilar is None:
        return ClassPairs(check_classes(y, n_rows)[1])
    if y is not None or similar is None or dissimilar is None:
        raise ValueError("Pass either the labels y, or both similar= and dissimilar= index pairs.")
    return ListedPairs(
        check_pairs("similar", similar, n_rows), check_pairs("dissimilar", dissimilar, n_rows)
    )


def check_pairs(name: str, pairs: Any, n_rows: int, allow_empty: bool = False) -> Ints:
    """A checked copy of index pairs."""
    array = np.asarray(pairs)
    if array.size == 0:
        if allow_empty:
            return np.empty((0, 2), np.intp)
        raise ValueError(f"{name} is empty: at least one pair of each kind is needed.")
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must hold integer row indices in shape (pairs, 2), "
            f"not {array.dtype} in shape {array.shape}."
        )
    for bad, fault in (
        (((array < 0) | (array >= n_rows)).any(axis=1), f"is outside the rows 0 to {n_rows - 1}"),
        (array[:, 0] == array[:, 1], "pairs a row with itself"),
    ):
        if bad.any():
            raise ValueError(f"{name}[{bad.argmax()}] = {array[bad.argmax()].tolist()} {fault}.")
    return array.astype(np.intp)


def centred(X: Floats) -> Floats:
    """X less its mean. A row is taken off first, so that a constant column is exactly 0."""
    X = X - X[0]
    X -= X.mean(axis=0)
    return X


def class_deviations(X: Floats, codes: Ints) -> Floats:
    """Each row less the mean of its class: exactly 0 where the class does not vary."""
    _, first, codes, sizes = np.unique(
        codes, return_index=True, return_inverse=True, return_counts=True
    )
    X = X - X[first[codes]]
    averaging = sparse.csr_array((1 / sizes[codes], (codes, np.arange(len(X)))))
    return X - (averaging @ X)[codes]


def differences(X: Floats, pairs: Ints) -> Floats:
    return X.take(pairs[:, 0], axis=0) - X.take(pairs[:, 1], axis=0)


def chunks(n_pairs: int, width: int) -> Iterator[slice]:
    step = max(CHUNK_ENTRIES // max(width, 1), width)
    return (slice(start, start + step) for start in range(0, n_pairs, step))


def pair_distances(Z: Floats, pairs: Ints) -> Floats:
    """The squared Euclidean distance within each pair."""
    distances = np.empty(len(pairs))
    for part in chunks(len(pairs), Z.shape[1]):
        distances[part] = squared_norms(differences(Z, pairs[part]))
    return distances


def pair_scatter(X: Floats, pairs: Ints, weights: Floats | None = None) -> Floats:
    """The weighted sum of (x_a - x_b)(x_a - x_b)', from the differences so that nothing cancels."""
    total = np.zeros((X.shape[1], X.shape[1]))
    for part in chunks(len(pairs), X.shape[1]):
        V = differences(X, pairs[part])
        total += V.T @ (V if weights is None else weights[part, None] * V)
    return total


def outer_products(V: Floats) -> Floats:
    """Row p is vv' flattened, so that this times a flattened M gives the squared distances."""
    return (V[:, :, None] * V[:, None, :]).reshape(len(V), -1)
