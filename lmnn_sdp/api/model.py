"""LMNN's cvxpy model, for researchers who want to change it."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._validation import check_real
from lmnn_sdp.geometry.rows import Rows
from lmnn_sdp.losses.pull import Pull
from lmnn_sdp.programs.models import LMNNModel, full_model
from lmnn_sdp.solvers.choice import check_full_size

from ._lmnn_steps import Inputs
from .multi_metric import check_partition


def lmnn_model(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_neighbors: int = 3,
    mu: float = 0.5,
    regularization: float = 0.0,
    targets: ArrayLike | None = None,
    partition: str | int | ArrayLike | None = None,
    pooling: float = 0.0,
) -> LMNNModel:
    """State LMNN over every triplet in cvxpy, with M in the units of X. For small data.

    Arguments are those of `solve_lmnn` and `solve_multi_metric_lmnn`. With a `partition`,
    `model.M` is a list with one variable a part.

    Examples
    --------
    >>> model = lmnn_model([[0], [1], [4], [5]], [0, 0, 1, 1], n_neighbors=1)
    >>> model.constraints.append(model.M[0, 0] <= 0.1)
    >>> print(round(model.problem().solve(solver="CLARABEL"), 3))
    0.4
    """
    inputs = Inputs(X, y, n_neighbors, mu, regularization, targets)
    check_full_size(inputs.codes, inputs.k, inputs.X.shape[1])
    chosen = inputs.targets(Rows(inputs.X, inputs.codes))
    single = partition is None
    parts = np.zeros(len(chosen), int) if single else check_partition(inputs, partition, 0)
    pooling = check_real("pooling", pooling, 0, 1, "[]")
    P = Pull(inputs.X, chosen, parts, inputs.mu, inputs.regularization, pooling).matrices()
    model = full_model(inputs.X, inputs.codes, chosen, parts, P, inputs.mu)
    if single:
        model.M = model.M[0]
    return model
