"""Compiled loops of the searches. Each is serial and free of the GIL; callers add threads."""

from lmnn_sdp._types import Floats, Ints

from .compiling import kernel
from .layout import TILE_COLUMNS, TILE_ROWS
from .simd import add_pair, lowest_bit, squared_distance, tile_hits

HALF_TILE = TILE_ROWS // 2


@kernel
def pack(Z: Floats, stage: int, shrink: float, as_rows: bool, tiles: Floats) -> None:
    """Lay Z out so that a row tile times a column tile gives squared distances.

    Each stage holds `stage` - 2 coordinates, then two terms that add the two shrunken norms.
    """
    n, width = Z.shape
    size = tiles.shape[2]
    factor = -2.0 if as_rows else 1.0
    for index in range(n):
        tile, place, term, norm = index // size, index % size, 0, 0.0
        for column in range(width):
            value = Z[index, column]
            tiles[tile, term, place] = factor * value
            norm += value * value
            term += 1
            if (term + 2) % stage == 0 or column == width - 1:
                tiles[tile, term, place] = shrink * norm if as_rows else 1.0
                tiles[tile, term + 1, place] = 1.0 if as_rows else shrink * norm
                term, norm = term + 2, 0.0


@kernel
def collect(
    rows: Floats,
    row_limits: Floats,
    row_labels: Ints,
    columns: Floats,
    column_limits: Floats,
    column_labels: Ints,
    stage: int,
    first: int,
    last: int,
    ascending: bool,
    found: Ints,
) -> tuple[int, int]:
    """Write hits of column tiles `first` to `last` to `found`, until it may be full.

    A hit's labels differ; if `ascending`, the column's is the greater. Returns the number of
    hits, and the tile at which to go on.
    """
    count = 0
    for c in range(first, last):
        if count + row_limits.size * TILE_COLUMNS > found.shape[1]:
            return count, c
        for r in range(len(rows)):
            upper, lower = tile_hits(rows, row_limits, r, columns, column_limits, c, stage)
            if upper | lower == 0:
                continue
            for half in range(2):
                word = lower if half else upper
                while word:
                    bit = lowest_bit(word)
                    word &= word - 1
                    a = r * TILE_ROWS + half * HALF_TILE + (bit >> 4)
                    b = c * TILE_COLUMNS + (bit & 15)
                    if a < len(row_labels) and b < len(column_labels):
                        step = column_labels[b] - row_labels[a]
                        found[0, count], found[1, count] = a, b
                        count += step > 0 if ascending else step != 0
    return count, last


@kernel
def nearest_of_class(
    rows: Floats,
    row_limits: Floats,
    start: int,
    columns: Floats,
    no_limits: Floats,
    stage: int,
    tiles: Ints,
    X: Floats,
    labels: Ints,
    names: Ints,
    scale: float,
    floor: float,
    distances: Floats,
    nearest: Ints,
) -> None:
    """Fill in the nearest rows of the same class, for rows from `start`, over column `tiles`.

    Hits are ranked by (float64 distance summed column by column, name), and each new worst
    neighbour tightens its row's limit.
    """
    k = nearest.shape[1]
    for c in tiles:
        for r in range(len(rows)):
            upper, lower = tile_hits(rows, row_limits, r, columns, no_limits, c, stage)
            for half in range(2):
                word = lower if half else upper
                while word:
                    bit = lowest_bit(word)
                    word &= word - 1
                    place = half * HALF_TILE + (bit >> 4)
                    own = r * TILE_ROWS + place
                    a, b = start + own, c * TILE_COLUMNS + (bit & 15)
                    if own >= len(nearest) or b >= len(X) or a == b or labels[a] != labels[b]:
                        continue
                    distance = 0.0
                    for column in range(X.shape[1]):
                        step = X[a, column] - X[b, column]
                        distance += step * step
                    slot = k
                    while slot and (
                        distance < distances[own, slot - 1]
                        or (
                            distance == distances[own, slot - 1]
                            and names[b] < nearest[own, slot - 1]
                        )
                    ):
                        slot -= 1
                    if slot == k:
                        continue
                    for later in range(k - 1, slot, -1):
                        distances[own, later] = distances[own, later - 1]
                        nearest[own, later] = nearest[own, later - 1]
                    distances[own, slot], nearest[own, slot] = distance, names[b]
                    row_limits[r, place] = distances[own, k - 1] * scale + floor


@kernel
def pair_distances(A: Floats, B: Floats, a: Ints, b: Ints, out: Floats) -> None:
    for pair in range(len(a)):
        out[pair] = squared_distance(A, a[pair], B, b[pair])


@kernel
def add_laplacian_product(Y: Floats, Z: Floats, a: Ints, b: Ints, weights: Floats) -> None:
    for pair in range(len(a)):
        if weights[pair] != 0:
            add_pair(Y, Z, a[pair], b[pair], weights[pair])


@kernel
def group_by_row(rows: Ints, values: Ints, cursors: Ints, out: Ints) -> None:
    """One pass of a counting sort."""
    for index in range(len(rows)):
        out[cursors[rows[index]]] = values[index]
        cursors[rows[index]] += 1


@kernel
def match_within_rows(
    starts: Ints, values: Ints, old_starts: Ints, old_values: Ints, place: Ints, out: Ints
) -> None:
    """Where each (row, value) stands in the old list, or -1. `place` is scratch, filled with -1."""
    for row in range(len(starts) - 1):
        for index in range(old_starts[row], old_starts[row + 1]):
            place[old_values[index]] = index
        for index in range(starts[row], starts[row + 1]):
            out[index] = place[values[index]] if place[values[index]] >= old_starts[row] else -1
