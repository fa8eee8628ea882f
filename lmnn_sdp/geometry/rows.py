"""The training rows in search order, and the means to run a search over them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from lmnn_sdp._types import Floats, Ints

from .layout import ROTATED_WIDTH, worth_compiling
from .rounding import Centred

R = TypeVar("R")

# Leading axes by which a class is put in order, and the size from which that pays.
LOCALITY_AXES = 8
LOCALITY_ROWS = 200


class Rows:
    """Rows sorted by class and, within a class, so that neighbours tend to be adjacent.

    Tiles then hold one class and one region, which lets a search drop more of them.
    `names[i]` is the caller's index of row i, and `places` the inverse.
    """

    def __init__(self, X: Floats, codes: Ints) -> None:
        self.compiled = worth_compiling(len(X) ** 2, X.shape[1])
        self.names = np.argsort(codes, kind="stable")
        self.labels = np.asarray(codes, np.int64)[self.names]
        if self.compiled and np.bincount(self.labels).max() >= LOCALITY_ROWS:
            self._order_by_region(X)
        self.places = np.empty_like(self.names)
        self.places[self.names] = np.arange(len(X))
        self.X = X[self.names]
        self.remote: Callable[..., list[Any]] | None = None

    def __len__(self) -> int:
        return len(self.X)

    @cached_property
    def centred(self) -> Centred:
        return Centred(self.X)

    def classes(self) -> list[slice]:
        edges = [0, *(np.flatnonzero(np.diff(self.labels)) + 1).tolist(), len(self.labels)]
        return [slice(*edges[c : c + 2]) for c in range(len(edges) - 1)]

    def spread(self, search: Callable[..., R], *args: Any) -> list[R]:
        """Run `search(rows, share, *args)` over shares that together cover a list of blocks."""
        return self.remote(search, *args) if self.remote else [search(self, slice(None), *args)]

    def _order_by_region(self, X: Floats) -> None:
        from scipy.spatial import KDTree

        X = X[:, :: 1 + X.shape[1] // (ROTATED_WIDTH + 1)]
        sample = X[:: 1 + len(X) // 1000]
        centre = sample.mean(axis=0)
        sample = sample - centre
        axes = np.linalg.eigh(sample.T @ sample)[1][:, -LOCALITY_AXES:]
        leading = X @ axes - centre @ axes
        for members in self.classes():
            names = self.names[members]
            if len(names) >= LOCALITY_ROWS:
                self.names[members] = names[KDTree(leading[names], leafsize=8).indices]
