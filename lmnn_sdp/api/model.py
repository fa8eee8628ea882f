"""LMNN's cvxpy model, for researchers who want to change it."""

from __future__ import annotations

from numpy.typing import ArrayLike

from lmnn_sdp.programs.models import Model, triplet_model

from ._lmnn_inputs import Inputs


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
) -> Model:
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
    inputs.check_full_size()
    program = inputs.program(
        None, None if partition is None else inputs.partition(partition, 0), pooling
    )
    loss, triplets = program.loss, inputs.triplets(program, None)
    parts, caps = loss.parts[loss.rows.places], loss.caps[loss.rows.places]
    model = triplet_model(inputs.X, triplets, parts, program.charge.matrices(), caps)
    if partition is None:
        model.M = model.M[0]
    return model
