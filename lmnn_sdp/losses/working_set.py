"""The triplets that a solver holds in memory, as (row, impostor) pairs times target slots."""

from functools import cached_property

import numpy as np

from lmnn_sdp._threads import parallel_map
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.geometry.layout import LANES, padded
from lmnn_sdp.geometry.linalg import cross_product, product
from lmnn_sdp.geometry.pair_algebra import (
    group_by_row,
    laplacian_product,
    match_within_rows,
    pair_distances,
    row_of_each,
)
from lmnn_sdp.geometry.rows import Rows


class Points:
    """Whitened copies of rows, stacked part by part; `blocks[c]` are those for part c's metric."""

    def __init__(self, X: Floats, blocks: list[slice]) -> None:
        self.blocks, self.width = blocks, X.shape[1]
        self.X = X if X.shape[1] % LANES == 0 else padded(X)

    @cached_property
    def _single(self) -> Floats:
        # A row this far out is in no pair, and as infinity would spoil every sum.
        return self.X.clip(-1e15, 1e15, out=np.empty(self.X.shape, np.float32), casting="same_kind")

    def of_type(self, dtype: np.dtype) -> Floats:
        return self._single if dtype == np.float32 else self.X

    def part_of(self, indices: Ints) -> Ints:
        return np.searchsorted([block.stop for block in self.blocks[:-1]], indices, "right")

    def mapped(self, L: Floats) -> Floats:
        """Each point under its part's map, `padded`, in the precision of L."""
        X, maps = self.of_type(L.dtype)[:, : self.width], padded(L.swapaxes(1, 2), L.dtype)
        if len(maps) == 1:
            return product(X, maps[0])
        Z = np.empty((len(X), maps.shape[2]), L.dtype)
        parallel_map(
            lambda c: np.matmul(X[self.blocks[c]], maps[c], out=Z[self.blocks[c]]), range(len(L))
        )
        return Z

    def moments(self, Y: Floats) -> Floats:
        """Y'X for each part."""
        X = self.of_type(Y.dtype)[:, : self.width]
        if len(self.blocks) == 1:
            return cross_product(Y, X)[None]
        return np.stack(parallel_map(lambda block: Y[block].T @ X[block], self.blocks))


class PairList:
    """Distinct (row, impostor) pairs. Row i's are `impostors[starts[i]:starts[i + 1]]`."""

    def __init__(self, rows: Rows, chunks: list[tuple[Ints, Ints]]) -> None:
        self.rows, self.compiled = rows, rows.compiled
        self.starts, self.impostors = group_by_row(chunks, len(rows), rows.compiled)
        self.anchors = row_of_each(self.starts)

    def __len__(self) -> int:
        return len(self.impostors)

    def chosen(self, which: np.ndarray) -> "PairList":
        return PairList(self.rows, [(self.anchors[which], self.impostors[which])])

    def joined(self, other: "PairList") -> "PairList":
        """The union; this very list if `other` adds nothing."""
        new = other.places_in(self) < 0
        if not new.any():
            return self
        own = self.anchors, self.impostors
        return PairList(self.rows, [own, (other.anchors[new], other.impostors[new])])

    def carried(self, other: "PairList", values: np.ndarray) -> np.ndarray:
        """`values` on the pairs of `other`, moved to this list's pairs; 0 for new ones."""
        blank = np.zeros((1, *values.shape[1:]), values.dtype)
        return np.concatenate([values, blank]).take(self.places_in(other), axis=0)

    def places_in(self, other: "PairList") -> Ints:
        """Where each pair stands in `other`, or -1."""
        return match_within_rows(
            self.starts, self.impostors, other.starts, other.impostors, self.compiled
        )


class WorkingSet(PairList):
    """Pairs with their rows' targets and coordinates. Weights have shape (pairs, k).

    `far` (2, pairs) and `near` (2, n, k) give the ends of impostor and target pairs as indices
    into `points`. A missing target has `near` -1.
    """

    def __init__(
        self, pairs: PairList, targets: Ints, geometry: Points | tuple[Ints, Floats]
    ) -> None:
        """`geometry` is all the points under one metric, or (each row's part, each part's W)."""
        vars(self).update(vars(pairs))
        self.targets = targets
        owners = np.where(targets >= 0, np.arange(len(targets))[:, None], -1)
        self.near = np.stack([owners, targets]).astype(np.int32)
        self.far = self.anchors, self.impostors
        self.points = geometry if isinstance(geometry, Points) else self._lift(*geometry)

    def _lift(self, parts: Ints, W: Floats) -> Points:
        """Give each part its own copy of just the rows that its metric is applied to."""
        valid = self.targets >= 0
        ends = [(parts[b], a, b) for a, b in (self.far, self.near[:, valid])]
        used = np.zeros((len(W), len(parts)), bool)
        for part, a, b in ends:
            used[part, a] = used[part, b] = True
        index = (np.cumsum(used, dtype=np.int32) - 1).reshape(used.shape)
        self.far, self.near[:, valid] = ((index[part, a], index[part, b]) for part, a, b in ends)
        edges = [0, *np.cumsum(used.sum(axis=1)).tolist()]
        blocks = [slice(*edges[c : c + 2]) for c in range(len(W))]
        X, centred = np.empty((edges[-1], W.shape[2])), self.rows.centred

        def fill(part: int) -> None:
            X[blocks[part]] = centred.times(W[part], used[part])

        parallel_map(fill, range(len(W)))
        return Points(X, blocks)

    def margins(self, Z: Floats) -> Floats:
        """1 + each target's distance, or -inf, for `points` mapped to Z."""
        a, b = self.near.reshape(2, -1).clip(0)
        distances = pair_distances(Z, Z, a, b, self.compiled).reshape(self.targets.shape)
        return np.where(self.targets >= 0, 1 + distances, -np.inf)

    def slacks(self, Z: Floats) -> Floats:
        """1 + D(i, j) - D(i, l): positive where a triplet is active."""
        slacks = self.margins(Z).take(self.anchors, axis=0)
        slacks -= pair_distances(Z, Z, *self.far, self.compiled)[:, None]
        return slacks

    def worst_outside(self, other: PairList, L: Floats) -> PairList:
        """Each row's nearest impostor under L, of those that are active and not in `other`."""
        Z = self.points.mapped(L)
        distances = pair_distances(Z, Z, *self.far, self.compiled)
        distances[self.places_in(other) >= 0] = np.inf
        least = self.margins(Z).max(axis=1)
        np.minimum.at(least, self.anchors, distances)
        nearest = np.flatnonzero(distances == least[self.anchors])
        return self.chosen(nearest[np.unique(self.anchors[nearest], return_index=True)[1]])

    def pushed(self, Z: Floats, weights: Floats) -> Floats:
        """Y with Z'Y = sum of weight (far far' - near near'), the differences taken in Z."""
        weights = weights.astype(Z.dtype, copy=False)
        pulls = np.zeros(self.targets.shape, Z.dtype)
        owners = np.flatnonzero(np.diff(self.starts))
        pulls[owners] = np.add.reduceat(weights, self.starts[owners])
        signed = np.append(weights @ np.ones(weights.shape[1], Z.dtype), -pulls)
        a, b = (np.append(far, near.clip(0)) for far, near in zip(self.far, self.near, strict=True))
        return laplacian_product(Z, a, b, signed, self.compiled)

    def gram(self, weights: Floats) -> Floats:
        """G(weights) for each part, summed in the precision of the weights."""
        Y = self.pushed(self.points.of_type(weights.dtype), weights)
        G = self.points.moments(Y)[:, : self.points.width].astype(np.float64)
        return (G + G.swapaxes(1, 2)) / 2
