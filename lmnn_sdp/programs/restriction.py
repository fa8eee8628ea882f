"""A small relaxation of a hinge program, in the solver's coordinates:

    minimise  charge(M) + sum_t cap_t max(0, 1 - <A_t, M>)    over M >= 0

Each A_t is either one term's, or the mean over a group, whose cap is the sum of its members'.
"""

from dataclasses import dataclass

import numpy as np

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.geometry.linalg import squared_norms
from lmnn_sdp.losses.working_set import WorkingSet

from .charge import Charge

# One group for this many single triplets: more groups bend with the loss, and cost as rows do.
SINGLES_PER_GROUP = 100


@dataclass(frozen=True)
class Restriction:
    """`far` and `near` hold the single triplets' differences, and `*_parts` their parts.

    `singles` and `members` index the working set's flattened weights. Group g is
    `members[edges[g]:edges[g + 1]]`, and `groups[g]` its mean A_t, of shape (parts, width, width).
    `shares` are the members' shares of their group, and `caps` are for singles, then groups.
    """

    charge: Charge
    shape: tuple[int, int]
    singles: Ints
    far_pairs: Ints
    near_pairs: Ints
    far: Floats
    near: Floats
    far_parts: Ints
    near_parts: Ints
    members: Ints
    edges: Ints
    shares: Floats
    caps: Floats
    groups: Floats

    @classmethod
    def choose(
        cls,
        charge: Charge,
        pairs: WorkingSet,
        maps: list[Floats],
        weights: Floats,
        capacity: float,
    ) -> "Restriction":
        """State singly the triplets nearest their margin under any of `maps`.

        Of the others, fold those that are active under the first map or bear `weights`.
        """
        valid = pairs.valid.take(pairs.anchors, axis=0).ravel()
        share = (weights / pairs.limits).ravel()
        distance, signs = np.full(len(valid), np.inf), []
        for L in maps:
            Z = pairs.points.mapped(L)
            slacks = pairs.slacks(Z).ravel()
            margins = pairs.margins(Z).clip(1).take(pairs.anchors, axis=0).ravel()
            np.minimum(distance, np.abs(slacks) / margins, out=distance)
            signs.append(slacks > 0)
        # A triplet that changed sides has met its margin on the way.
        distance[signs[0] != signs[-1]] /= 4
        single = valid
        if valid.sum() > capacity:
            single = np.zeros_like(valid)
            single[np.argpartition(distance, int(capacity))[: int(capacity)]] = True
        # Triplets of like weight share a group, so the last dual point stays feasible.
        level = np.digitize(share, [1e-6, 1 - 1e-3])
        folded = ~single & (signs[0] | (level > 0))
        kinds = [np.flatnonzero(folded & (level == 0)), *_split(folded & (level == 1), signs[0])]
        kinds += _split(folded & (level == 2), signs[0])
        count = min(capacity, len(valid)) // SINGLES_PER_GROUP + 1
        groups = [
            group
            for kind in kinds
            if len(kind)
            for group in np.array_split(kind, min(len(kind), int(count)))
        ]
        return cls._of(charge, pairs, np.flatnonzero(single), groups)

    @classmethod
    def _of(
        cls, charge: Charge, pairs: WorkingSet, singles: Ints, groups: list[Ints]
    ) -> "Restriction":
        points, k = pairs.points, pairs.shape[1]
        X = points.X[:, : points.width]

        def ends(triplets: Ints) -> list[tuple[Floats, Ints, Ints]]:
            """For far and near pairs: distinct differences, their parts, and each triplet's."""
            pair, slot = np.divmod(triplets, k)
            keyed = (pair, pairs.far), (pairs.anchors[pair] * k + slot, pairs.near.reshape(2, -1))
            found: list[tuple[Floats, Ints, Ints]] = []
            for keys, (a, b) in keyed:
                distinct, index = np.unique(keys, return_inverse=True)
                found.append((X[a[distinct]] - X[b[distinct]], points.part_of(b[distinct]), index))
            return found

        means = np.zeros((len(groups), len(points.blocks), points.width, points.width))
        caps = [pairs.caps[pairs.anchors[terms // k]] for terms in (singles, *groups)]
        shares = [own / own.sum() for own in caps[1:]]
        for mean, group, share in zip(means, groups, shares, strict=True):
            for sign, (V, parts, index) in zip((1, -1), ends(group), strict=True):
                weighted = V * (sign * np.bincount(index, share))[:, None]
                for part in np.unique(parts):
                    mean[part] += weighted[parts == part].T @ V[parts == part]
        (far, far_parts, far_pairs), (near, near_parts, near_pairs) = ends(singles)
        members, edges = np.concatenate([singles[:0], *groups]), np.cumsum([0, *map(len, groups)])
        return cls(
            *(charge, pairs.shape, singles, far_pairs, near_pairs, far, near),
            *(far_parts, near_parts, members, edges, np.concatenate([[], *shares])),
            *(np.append(caps[0], [own.sum() for own in caps[1:]]), means),
        )

    def value(self, L: Floats) -> float:
        def distances(V: Floats, parts: Ints) -> Floats:
            return np.sum([squared_norms(V @ m.T) * (parts == c) for c, m in enumerate(L)], axis=0)

        leads = np.append(
            distances(self.far, self.far_parts)[self.far_pairs]
            - distances(self.near, self.near_parts)[self.near_pairs],
            np.tensordot(self.groups, L.swapaxes(1, 2) @ L, 3),
        )
        return float(self.charge.value(L) + self.caps @ np.maximum(1 - leads, 0))

    def unfold(self, weights: Floats) -> Floats:
        """Weights on the rows of the restriction, as weights on the working set."""
        sizes, (own, shared) = np.diff(self.edges), np.split(weights, [len(self.singles)])
        result = np.zeros(self.shape)
        result.ravel()[self.singles] = own
        result.ravel()[self.members] = np.repeat(shared, sizes) * self.shares
        return result


def _split(chosen: np.ndarray, active: np.ndarray) -> list[Ints]:
    return [np.flatnonzero(chosen & active), np.flatnonzero(chosen & ~active)]
