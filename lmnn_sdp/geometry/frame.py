"""LMNN's whitening for each part, stacked for the solvers, and the one routine of its bound."""

from collections.abc import Sequence

import numpy as np

from lmnn_sdp._limits import check_memory
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.losses.pull import Pull

from .rounding import Centred, Rounded, gamma
from .whitening import whiten

# Arrays the size of a metric that a solver holds, and the size of the rows.
METRIC_COPIES, ROW_COPIES = 20, 4
# Rows that differ by less than this many times their noise are barely apart.
CLEARLY_APART = 1e6


class Frames:
    """`each` part's whitening, and stacks of shape (parts, d, ...) padded with zero columns.

    `W` takes rows to whitened coordinates, and `inverse` takes maps there. `N` holds the directions
    that P does not charge, scaled to put rows that differ in them at least 1 apart. If `blurred`,
    that scale also brings out differences that were taken for rounding.
    """

    def __init__(self, rows: Centred, pull: Pull, parts: Ints) -> None:
        n, d = rows.X.shape
        entries = min(n, d) * (METRIC_COPIES * len(pull) * min(n, d) + ROW_COPIES * max(n, d))
        check_memory(entries, f"LMNN on {n:,} x {d:,}", "Reduce the features, for example by PCA.")
        self.each = [
            whiten(rows, pull.scatter(part), ridge, keep=len(pull) == 1)
            for part, ridge in enumerate(pull.ridges)
        ]
        self.W = _stack([frame.W for frame in self.each], 1)
        self.inverse = _stack([frame.inverse for frame in self.each], 1)
        self._parts, self.blurred = parts, False
        self._sites: dict[int, Ints] = {}
        free = [frame.free for frame in self.each]
        for part, frame in enumerate(self.each):
            if frame.free.size:
                self._sites[part], least = frame.sites(parts == part)
                free[part] = frame.free / least
                self.blurred |= bool(least < CLEARLY_APART * frame.noise.max())
        self.N = _stack(free, 0)

    def held(self, i: Ints, l: Ints) -> np.ndarray:
        """Whether a pair may bear weight: not if it can be pushed apart at no cost."""
        held = np.ones(len(i), bool)
        for part, sites in self._sites.items():
            held &= (self._parts[l] != part) | (sites[i] == sites[l])
        return held

    def bound(self, weight: float, grams: Floats, errors: Sequence[float] = ()) -> Rounded:
        """What weights on `held` pairs prove. Without the `errors` of their G, an estimate."""
        tops = [
            frame.largest(G[: frame.width, : frame.width], errors[part] if errors else None)
            for part, (frame, G) in enumerate(zip(self.each, grams, strict=True))
        ]
        plain, safe = (weight / max(1.0, *own) for own in zip(*tops, strict=True))
        safe *= 1 - gamma(len(self._parts)) if errors else 1
        return Rounded(float(safe), float(plain - safe))


def _stack(bases: list[Floats], least_width: int) -> Floats:
    width = max(least_width, *(basis.shape[1] for basis in bases))
    return np.stack([np.pad(basis, [(0, 0), (0, width - basis.shape[1])]) for basis in bases])
