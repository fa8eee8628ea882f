"""LMNN as an explicit semidefinite program in cvxpy:

    minimise    <P, M> + mu sum(xi)
    subject to  D(i, l) - D(i, j) >= 1 - xi_ijl,   xi >= 0,   M >> 0

with D(a, b) = (x_a - x_b)' M (x_a - x_b), and one block of M for each part.
"""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.geometry.linalg import Svec

from .restriction import Restriction


@dataclass
class LMNNModel:
    """The pieces of the program. Add to `loss` or `constraints`, then solve `problem()`.

    `M` is one cvxpy variable, or a list with one a part. `margins` is the constraint whose dual
    values are the weights on `triplets`.
    """

    M: Any
    loss: cp.Expression
    constraints: list[cp.Constraint]
    margins: cp.Constraint
    triplets: Ints | None = None

    def problem(self) -> cp.Problem:
        return cp.Problem(cp.Minimize(self.loss), self.constraints)


def build_model(
    P: Floats,
    differences: Floats,
    parts: Ints,
    far: Ints,
    near: Ints,
    caps: Floats,
    groups: Floats | None = None,
) -> LMNNModel:
    """Triplet t compares rows `far[t]` and `near[t]` of `differences`; `groups` follow them."""
    svec = Svec(P.shape[1])
    M = [cp.Variable(block.shape, symmetric=True) for block in P]
    packed = [cp.multiply(svec.scale, block[svec.rows, svec.columns]) for block in M]
    # One variable a distinct pair keeps the constraint matrix several times smaller.
    D = cp.Variable(len(differences))
    constraints = [block >> 0 for block in M]
    for part in np.unique(parts):
        own = np.flatnonzero(parts == part)
        constraints.append(D[own] == svec.outer(differences[own]) @ packed[part])
    leads = D[far] - D[near]
    if groups is not None and len(groups):
        leads = cp.hstack([leads, svec.pack(groups).reshape(len(groups), -1) @ cp.hstack(packed)])
    xi = cp.Variable(len(caps), nonneg=True)
    margins = leads >= 1 - xi
    loss = svec.pack(P).ravel() @ cp.hstack(packed) + caps @ xi
    return LMNNModel(M, loss, [*constraints, margins], margins)


def restricted_model(restriction: Restriction) -> LMNNModel:
    r, (parts, width) = restriction, restriction.groups.shape[1:3]
    return build_model(
        np.tile(np.eye(width), (parts, 1, 1)),
        np.vstack([r.far, r.near]),
        np.append(r.far_parts, r.near_parts),
        r.far_pairs,
        len(r.far) + r.near_pairs,
        r.caps,
        r.groups,
    )


def full_model(
    X: Floats, codes: Ints, targets: Ints, parts: Ints, P: Floats, mu: float
) -> LMNNModel:
    """Every triplet, in the units of X."""
    rows, slots = np.nonzero(targets >= 0)
    near, l = np.nonzero(codes[rows, None] != codes)
    i, j, n = rows[near], targets[rows, slots][near], len(X)
    pairs, index = np.unique([i * n + l, i * n + j], return_inverse=True)
    a, b = np.divmod(pairs, n)
    far, near = index.reshape(2, -1)
    model = build_model(P, X[a] - X[b], parts[b], far, near, np.full(len(i), mu))
    model.triplets = np.stack([i, j, l], axis=1)
    return model
