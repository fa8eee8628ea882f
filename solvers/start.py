"""The scale of a first metric, judged on a sample of rows.

It matters: too small a metric makes every triplet active, and too large a one takes long to shrink.
"""

from functools import lru_cache

import numpy as np

from lmnn_sdp._limits import afford
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.linalg import squared_norms
from lmnn_sdp.problems.lmnn import LMNNProblem

from .monitor import Monitor

# Rows sampled, and the ranks at which each one's sorted distances are read.
ANCHORS = 96
RANKS = 150
# A given start is rescaled if its best multiple is farther from 1 than this factor.
FAR_OFF = 100.0


def first_metric(problem: LMNNProblem) -> Floats:
    """The best multiple of the whitened identity."""
    parts, _, width = problem.W.shape
    identity = np.tile(np.eye(width), (parts, 1, 1))
    return np.sqrt(_best_multiple(problem, identity)) * identity


def rescaled(problem: LMNNProblem, L: Floats, monitor: Monitor) -> Floats:
    """A given start, or a multiple of it if its scale is far off."""
    typical = np.sum(L**2) / problem.pull_term.scatter(0).weights.sum().clip(1) / len(L)
    if 1 / FAR_OFF < typical < FAR_OFF:  # targets lie about a margin apart
        return L
    multiple = _best_multiple(problem, L) if L.any() else np.inf
    if 1 / FAR_OFF < multiple < FAR_OFF:
        return L
    if multiple < 1 or problem.N.size:  # a sample may mislead, and this search is a cheap one
        survey = problem.survey(L, 0.1, seconds=monitor.search_seconds)
        monitor.offer_primal(survey.objective, survey.query.maps)
    return np.sqrt(multiple) * L if L.any() else first_metric(problem)


def _best_multiple(problem: LMNNProblem, L: Floats) -> float:
    """Of the metric L'L."""
    rows, targets = problem.rows, problem.targets
    afford(2 * L.shape[1] * (problem.W.size + rows.X.size))
    owners = np.flatnonzero((targets >= 0).any(axis=1))
    anchors, images = owners[:: 1 + len(owners) // ANCHORS], []
    for part, B in enumerate(problem.W @ L.swapaxes(1, 2)):
        members = slice(None) if len(L) == 1 else np.flatnonzero(problem.parts == part)
        Z = rows.centred.times(B, members)
        images.append((members, Z, squared_norms(Z), rows.centred.times(B, anchors)))
    leads, copies, distances = [], [], np.empty(len(rows))
    for place, i in enumerate(anchors):
        for members, Z, norms, A in images:
            distances[members] = norms - 2 * (Z @ A[place]) + A[place] @ A[place]
        impostors = rows.labels != rows.labels[i]
        if problem.N.size:  # some are pushed away at no cost
            impostors &= problem.held(np.full(len(rows), i), np.arange(len(rows)))
        others = np.sort(distances[impostors])
        ranks, counts = _ranks(len(others))
        pulls = distances[targets[i][targets[i] >= 0]]
        leads.extend(others[ranks] - pulls[:, None])
        copies += [counts] * len(pulls)
    lead, weight = np.concatenate(leads), np.concatenate(copies) * len(owners) / len(anchors)
    if len(lead) == 0:
        return 0.0
    # At scale s a triplet is active if its lead is below 1 / s; find where the slope turns.
    order, trace = np.argsort(lead), np.sum(L**2)
    turn = np.searchsorted(problem.mu * np.cumsum((lead * weight)[order]) > trace, True)
    margin = lead[order[min(int(turn), len(lead) - 1)]]
    typical = trace / L.shape[2] / len(L) / len(owners)
    return 1 / margin if margin > 1e-9 * typical else 1 / typical


@lru_cache(maxsize=ANCHORS)
def _ranks(length: int) -> tuple[Ints, Ints]:
    """Places in a sorted list, dense at its start, and how many entries each stands for."""
    edges = np.unique(np.geomspace(1, length + 1, RANKS).round().astype(int)) - 1
    return (edges[:-1] + edges[1:]) // 2, np.diff(edges)
