"""The scale of a first metric, judged on a sample of rows.

It matters: too small a metric makes every triplet active, and too large a one takes long to shrink.
"""

from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lmnn_sdp._limits import afford
from lmnn_sdp._threads import parallel_map, slices
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.geometry.linalg import squared_norms
from lmnn_sdp.programs.penalized import Penalized

# Rows sampled, and the ranks at which each one's sorted distances are read.
ANCHORS = 96
RANKS = 150
# A given start is rescaled if its best multiple is farther from 1 than this factor.
FAR_OFF = 100.0


class Start(NamedTuple):
    """Where a solver begins: L, and what is known of the dual and the pair counts there."""

    L: Floats
    dual: Any = None
    counts: Ints | None = None


def best_so_far(program: Penalized, monitor: Monitor) -> Start:
    return Start(program.frame.whitened(monitor.primal.maps))


def first_metric(program: Penalized) -> Floats:
    """The best multiple of the whitened identity."""
    identity = np.tile(np.eye(program.frame.W.shape[2]), (program.parts, 1, 1))
    return np.sqrt(_best_multiple(program, identity)) * identity


def rescaled(program: Penalized, L: Floats, monitor: Monitor) -> Floats:
    """A given start, or a multiple of it if its scale is far off."""
    typical = np.sum(L**2) / program.loss.pull.weights(0).sum().clip(1) / len(L)
    if 1 / FAR_OFF < typical < FAR_OFF:  # targets lie about a margin apart
        return L
    multiple = _best_multiple(program, L) if L.any() else np.inf
    if 1 / FAR_OFF < multiple < FAR_OFF:
        return L
    if multiple < 1 or program.frame.N.size:  # a sample may mislead, and this search is a cheap one
        monitor.offer(L)
    return np.sqrt(multiple) * L if L.any() else first_metric(program)


def _best_multiple(program: Penalized, L: Floats) -> float:
    """Of the metric L'L."""
    frame, rows, targets, trace = (
        program.frame,
        program.loss.rows,
        program.loss.targets,
        np.sum(L**2),
    )
    afford(2 * L.shape[1] * (frame.W.size + rows.X.size))
    owners = np.flatnonzero((targets >= 0).any(axis=1))
    anchors, images = owners[:: 1 + len(owners) // ANCHORS], []
    for part, B in enumerate(frame.W @ L.swapaxes(1, 2) / np.sqrt(trace)):
        members = slice(None) if len(L) == 1 else np.flatnonzero(frame.parts == part)
        Z = rows.centred.times(B, members)
        images.append((members, Z, squared_norms(Z), rows.centred.times(B, anchors)))

    def leads_of(block: slice) -> list[tuple[Floats, Ints]]:
        table, found = np.empty((len(anchors[block]), len(rows))), []
        for members, Z, norms, A in images:
            table[:, members] = (-2 * A[block]) @ Z.T + norms + squared_norms(A[block])[:, None]
        for i, distances in zip(anchors[block], table, strict=True):
            impostors = rows.labels != rows.labels[i]
            if frame.N.size:  # some are pushed away at no cost
                impostors &= frame.held(np.full(len(rows), i), np.arange(len(rows)))
            others = np.sort(distances[impostors].clip(0, 1e30).astype(np.float32))
            ranks, counts = _ranks(len(others))
            pulls = distances[targets[i][targets[i] >= 0]]
            found += [(others[ranks] - pull, counts) for pull in pulls]
        return found

    blocks = slices(len(anchors), 1 + min(len(rows) // 1_000, ANCHORS // 12))
    lead, copies = map(np.concatenate, zip(*chain(*parallel_map(leads_of, blocks)), strict=True))
    if len(lead) == 0:
        return 0.0
    # At scale s a triplet is active if its lead is below 1 / s; find where the slope turns.
    order, weight = np.argsort(lead), program.loss.mu * len(owners) / len(anchors)
    turn = np.searchsorted(weight * np.cumsum((lead * copies)[order]) > 1, True)
    margin, typical = lead[order[min(int(turn), len(lead) - 1)]], 1 / L[:, 0].size / len(owners)
    return float(1 / trace / (margin if margin > 1e-6 * typical else typical))


@lru_cache(maxsize=ANCHORS)
def _ranks(length: int) -> tuple[Ints, Ints]:
    """Places in a sorted list, dense at its start, and how many entries each stands for."""
    edges = np.unique(np.geomspace(1, length + 1, RANKS).round().astype(int)) - 1
    return (edges[:-1] + edges[1:]) // 2, np.diff(edges)
