"""A first metric: the best multiple of the whitened identity, judged on a sample of rows."""

from functools import lru_cache

import numpy as np

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.linalg import squared_norms
from lmnn_sdp.problems.lmnn import LMNNProblem

# Rows sampled, and the ranks at which each one's sorted distances are read.
ANCHORS = 96
RANKS = 150


def first_metric(problem: LMNNProblem) -> Floats:
    """For a single-metric problem. Its scale matters: a small one makes every triplet active."""
    X, labels = problem.points.X, problem.rows.labels
    owners = np.flatnonzero((problem.targets >= 0).any(axis=1))
    anchors = owners[:: 1 + len(owners) // ANCHORS]
    norms = squared_norms(X)
    leads, copies = [], []
    for i in anchors:
        others = np.sort((norms - 2 * (X @ X[i]) + norms[i])[labels != labels[i]])
        ranks, counts = _ranks(len(others))
        pulls = squared_norms(X[i] - X[problem.targets[i][problem.targets[i] >= 0]])
        leads.extend(others[ranks] - pulls[:, None])
        copies += [counts] * len(pulls)
    width = problem.points.width
    lead, weight = np.concatenate(leads), np.concatenate(copies) * len(owners) / len(anchors)
    # At scale s a triplet is active if its lead is below 1 / s; find where the slope turns.
    order = np.argsort(lead)
    turn = np.searchsorted(problem.mu * np.cumsum((lead * weight)[order]) > width, True)
    margin = lead[order[min(int(turn), len(lead) - 1)]]
    scale = 1 / margin if margin > 1e-9 * norms.mean() else float(len(owners))
    return np.sqrt(scale) * np.eye(width)[None]


@lru_cache(maxsize=ANCHORS)
def _ranks(length: int) -> tuple[Ints, Ints]:
    """Places in a sorted list, dense at its start, and how many entries each stands for."""
    edges = np.unique(np.geomspace(1, length + 1, RANKS).round().astype(int)) - 1
    return (edges[:-1] + edges[1:]) // 2, np.diff(edges)
