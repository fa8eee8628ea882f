"""Pairs, triplets and chunks, made from class labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.utils import check_random_state

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_features, check_integer, warn
from lmnn_sdp.geometry.rounding import BLOCK_ENTRIES

from ._inputs import count_classes, read_labels

# The default of an argument that has been renamed.
OLD = "deprecated"
# Times that the pairs still missing are drawn again.
DRAWS = 10


def renamed(old: str, given: Any, new: str, value: Any) -> Any:
    """The value of an argument with two names."""
    if isinstance(given, str) and given == OLD:
        return value
    warn(f"{old} is now called {new}.", FutureWarning)
    return given


class Constraints:
    """Makes tuples of row indices from labels. A negative label marks a row that none may use.

    Examples
    --------
    >>> Constraints([0, 0, -1, 1, 1]).generate_knntriplets([[0], [1], [2], [3], [4]], 1, 1).tolist()
    [[0, 1, 3], [1, 0, 3], [3, 4, 1], [4, 3, 1]]
    """

    def __init__(self, partial_labels: ArrayLike) -> None:
        self.partial_labels = np.asarray(partial_labels)

    def positive_negative_pairs(
        self,
        n_constraints: int | None = None,
        same_length: bool = False,
        random_state: Any = None,
        num_constraints: Any = OLD,
    ) -> tuple[Ints, Ints, Ints, Ints]:
        """Arrays a, b, c, d: the rows a[i] and b[i] share a class, and c[i] and d[i] do not.

        Each kind has `n_constraints` distinct ordered pairs, or fewer with a warning.
        `same_length` cuts the longer kind to the shorter.
        """
        count = renamed("num_constraints", num_constraints, "n_constraints", n_constraints)
        count, random = check_integer("n_constraints", count, 1), check_random_state(random_state)
        classes = self._classes()
        order, sizes = np.concatenate(classes), np.array([len(rows) for rows in classes])
        size, start = np.repeat(sizes, sizes), np.repeat(np.cumsum(sizes) - sizes, sizes)

        def classmate(a: Ints) -> Ints:
            return start[a] + (a - start[a] + random.randint(1, size[a])) % size[a]

        def stranger(a: Ints) -> Ints:
            return (start[a] + random.randint(size[a], len(order))) % len(order)

        kinds = [
            order[_distinct_pairs(count, np.flatnonzero(has_one), partner, random)]
            for has_one, partner in ((size > 1, classmate), (size < len(order), stranger))
        ]
        if (fewest := min(map(len, kinds))) < count:
            warn(
                f"Found {len(kinds[0]):,} similar and {len(kinds[1]):,} dissimilar pairs, fewer "
                f"than n_constraints={count:,}."
            )
        (a, b), (c, d) = (pairs[: fewest if same_length else None].T for pairs in kinds)
        return a, b, c, d

    def generate_knntriplets(self, X: ArrayLike, k_genuine: int, k_impostor: int) -> Ints:
        """Each row with each of its nearest classmates and each of its nearest rows of others.

        If either are too few, all are taken, with a warning. The lower index wins a tie.
        """
        X = check_features(X)
        wanted = {"k_genuine": k_genuine, "k_impostor": k_impostor}
        near, far = (check_integer(name, k, 1) for name, k in wanted.items())
        codes = read_labels(self.partial_labels, len(X))
        count_classes(codes)
        triplets, short = [], []
        for rows in self._classes():
            others = np.flatnonzero((codes >= 0) & (codes != codes[rows[0]]))
            if len(rows) <= near or len(others) < far:
                short += self.partial_labels[rows[:1]].tolist()
            if len(rows) > 1:
                mates = _nearest(X, rows, rows, min(near, len(rows) - 1))
                impostors = _nearest(X, rows, others, min(far, len(others)))
                axes = rows[:, None, None], mates[:, :, None], impostors[:, None]
                triplets.append(np.stack(np.broadcast_arrays(*axes), axis=-1).reshape(-1, 3))
        if short:
            warn(
                f"Classes {short[:10]}{'...' * (len(short) > 10)} have too few rows, or too few "
                f"outside them, for k_genuine={near} and k_impostor={far}, and get fewer."
            )
        return np.concatenate(triplets)

    def chunks(
        self,
        n_chunks: int = 100,
        chunk_size: int = 2,
        random_state: Any = None,
        num_chunks: Any = OLD,
    ) -> Ints:
        """Each row's chunk, or -1. A chunk is `chunk_size` rows of a class that is drawn evenly."""
        count = check_integer(
            "n_chunks", renamed("num_chunks", num_chunks, "n_chunks", n_chunks), 1
        )
        size, random = check_integer("chunk_size", chunk_size, 1), check_random_state(random_state)
        offers = [
            random.permutation(rows)[len(rows) % size :].reshape(-1, size)
            for rows in self._classes()
        ]
        if (most := sum(map(len, offers))) < count:
            raise ValueError(
                f"The classes hold only {most:,} chunks of chunk_size={size}, so "
                f"n_chunks={count:,} is too many."
            )
        # Each class hands in its chunks at the same random pace, and the earliest are taken.
        times = np.concatenate([random.exponential(size=len(offer)).cumsum() for offer in offers])
        chunks = np.full(len(self.partial_labels), -1)
        chunks[np.concatenate(offers)[np.argsort(times)[:count]]] = np.arange(count)[:, None]
        return chunks

    def _classes(self) -> list[Ints]:
        """The rows of each, in an order that their names do not sway."""
        codes = read_labels(self.partial_labels, len(self.partial_labels))
        if not (codes >= 0).any():
            raise ValueError("No row has a label: a negative one marks a row as unlabelled.")
        classes = np.split(np.argsort(codes, kind="stable"), np.bincount(codes + 1).cumsum()[:-1])
        return sorted(classes[1:], key=lambda rows: rows[0])


def _distinct_pairs(
    count: int, anchors: Ints, partner: Callable[[Ints], Ints], random: np.random.RandomState
) -> Ints:
    keys = np.zeros(0, np.int64)
    for _ in range(DRAWS):
        if len(keys) == count or len(anchors) == 0:
            break
        a = anchors[random.randint(len(anchors), size=count - len(keys))].astype(np.int64)
        keys = np.unique(np.append(keys, a << 32 | partner(a)))
    return np.column_stack(np.divmod(random.permutation(keys), 2**32))


def _nearest(X: Floats, rows: Ints, among: Ints, k: int) -> Ints:
    """For each of `rows`, the k nearest of `among` other than itself."""
    found, candidates, step = [], X[among], max(4 * BLOCK_ENTRIES // len(among), 1)
    for block in np.split(rows, range(step, len(rows), step)):
        D = cdist(X[block], candidates, "sqeuclidean")
        D[block[:, None] == among] = np.inf
        i, j = np.nonzero(np.partition(D, k - 1)[:, [k - 1]] >= D)
        order = np.lexsort((D[i, j], i))
        found.append(among[j[order][np.searchsorted(i, np.arange(len(block)))[:, None] + range(k)]])
    return np.concatenate(found)
