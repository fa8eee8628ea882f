"""A first metric: the best multiple of the whitened identity, judged on a sample of rows."""

import numpy as np

from lmnn_sdp._types import Floats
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
        edges = np.unique(np.geomspace(1, len(others) + 1, RANKS).round().astype(int)) - 1
        for j in problem.targets[i][problem.targets[i] >= 0]:
            leads.append(others[(edges[:-1] + edges[1:]) // 2] - squared_norms(X[i] - X[j]))
            copies.append(np.diff(edges))
    width = problem.points.width
    lead, weight = np.concatenate(leads), np.concatenate(copies) * len(owners) / len(anchors)
    # At scale s a triplet is active if its lead is below 1 / s; find where the slope turns.
    order = np.argsort(lead)
    turn = np.searchsorted(problem.mu * np.cumsum((lead * weight)[order]) > width, True)
    margin = lead[order[min(turn, len(lead) - 1)]]
    scale = 1 / margin if margin > 1e-9 * norms.mean() else float(len(owners))
    return np.sqrt(scale) * np.eye(width)[None]
