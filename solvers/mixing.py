"""The best mix of some minorants c_k + <S_k, M>: a small SDP in their shares t >= 0.

    maximise  t . c + the least over M >= 0 of  <P + sum t_k S_k, M> + <M, B M B> / 2

One minorant of a first-order method proves little, since its S is not quite stationary, but those
errors point every way and cancel in a mix. Nothing here is trusted: the caller mixes the dual
weights in these shares, and the program scores the outcome as it does any others.
"""

from typing import NamedTuple

import numpy as np

from lmnn_sdp._limits import afford
from lmnn_sdp._types import Floats

# The most steps, and the number that a mix usually takes.
MAX_STEPS, USUAL_STEPS = 60, 20
# Share of the way to the boundary that a step goes.
STEP_SHARE = 0.95
# The share of the allowed gap that an inexact mix may cost.
ACCURACY = 0.02


class Bundle(NamedTuple):
    """The minorants `c` (k,) and `S` (k, blocks, d, d), with the `price` P and the `bend` B.

    Shares keep the weights in their box if `heights` @ t <= 1. Minorants of separate parts of a
    loss stand in separate rows of that matrix.
    """

    c: Floats
    S: Floats
    heights: Floats
    price: Floats
    bend: Floats


class _Point(NamedTuple):
    """`shares` ends with the room in each row of `heights`. `slacks` are their partners."""

    M: Floats
    Z: Floats
    shares: Floats
    slacks: Floats


def mixing_work(k: int, blocks: int, d: int) -> float:
    return USUAL_STEPS * (k**3 + blocks * d**2 * (k**2 + (4 * k + 60) * d))


def best_mix(bundle: Bundle, guess: Floats, allowance: float) -> Floats:
    """The shares, by a primal-dual interior-point method.

    `guess` is a positive definite M of about the right size, and `allowance` the gap to be proved.
    """
    k, pairs = len(bundle.c), sum(bundle.heights.shape) + guess.shape[0] * guess.shape[1]
    shares = np.full(k, min(1 / k, 0.5 / bundle.heights.sum(axis=1).max()))
    shares = np.append(shares, 1 - bundle.heights @ shares)
    level = np.abs(bundle.c).mean() + np.abs(np.tensordot(bundle.S, guess, 3)).mean() + allowance
    point, unmet = _Point(guess, level * np.linalg.inv(guess), shares, level / shares), 1.0
    length = 0.5
    for _ in range(MAX_STEPS):
        afford(mixing_work(k, *guess.shape[:2]) / USUAL_STEPS)
        gap = np.vdot(point.M, point.Z) + point.shares @ point.slacks
        if gap + unmet * level * pairs < ACCURACY * allowance:
            break
        try:
            point, length = _step(bundle, point, max(0.05, (1 - length) ** 2) * gap / pairs)
        except np.linalg.LinAlgError:
            break
        unmet *= 1 - length
    return point.shares[:k]


def _step(bundle: Bundle, point: _Point, level: float) -> tuple[_Point, float]:
    """Toward the point where all products are at `level`. Also returns the share of it taken.

    R scales M and Z to one matrix, as Nesterov and Todd do, and makes B diagonal.
    """
    (c, S, heights, price, bend), (M, Z, shares, slacks), k = bundle, point, len(bundle.c)
    lower = np.linalg.cholesky(M)
    _, values, right = np.linalg.svd(np.linalg.cholesky(Z).mT @ lower)
    R = lower @ right.mT / np.sqrt(values[:, None])
    bends, turn = np.linalg.eigh(R.mT @ bend @ R)
    R, bends = R @ turn, bends[:, :, None] * bends[:, None]
    scaled, root = (turn.mT * values[:, None]) @ turn, turn.mT / np.sqrt(values[:, None])
    wanted = level * root @ root.mT - scaled
    slope = R.mT @ (price + np.tensordot(shares[:k], S, 1)) @ R + bends * scaled
    columns = (R.mT @ S @ R / np.sqrt(1 + bends)).reshape(k, -1)
    pull = ((wanted + scaled - slope) / np.sqrt(1 + bends)).ravel()

    # A change of the minorants' shares moves all of `shares` by this matrix.
    moves = np.vstack([np.eye(k), -heights])
    normal = columns @ columns.T + (moves.T * (slacks / shares)) @ moves
    gain = c + np.tensordot(S, M, 3) + columns @ pull + level / shares @ moves
    change = np.linalg.solve(normal, gain)
    dM = (pull - change @ columns).reshape(M.shape) / np.sqrt(1 + bends)
    dZ, dshares = wanted - dM, moves @ change
    dslacks = (level - slacks * dshares) / shares - slacks

    falls = np.linalg.eigvalsh(root.mT @ np.stack([dM, dZ]) @ root)
    fall = -min(falls.min(), (dshares / shares).min(), (dslacks / slacks).min())
    length, inverse = STEP_SHARE / max(fall, STEP_SHARE), np.linalg.inv(R)
    M, Z = M + length * R @ dM @ R.mT, Z + length * inverse.mT @ dZ @ inverse
    shares, slacks = shares + length * dshares, slacks + length * dslacks
    return _Point((M + M.mT) / 2, (Z + Z.mT) / 2, shares, slacks), length
