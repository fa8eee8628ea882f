"""LMNN under one metric or many: the objective, and the proof of a lower bound.

With C_ab = (x_a - x_b)(x_a - x_b)', triplets t = (row i, its target j, other-class l) and
A_t = C_il - C_ij:

    primal   minimise  <P, M> + mu sum_t max(0, 1 - <A_t, M>)    over M >= 0
    dual     maximise  sum_t a_t    over 0 <= a_t <= mu  and  G(a) = sum_t a_t A_t <= P

Any weights in the box, divided by the largest eigenvalue of G(a) relative to P, are dual
feasible. With several metrics, M, P and G have one block a part, and C_ab lies in b's.

Solvers work with maps L of shape (parts, rank, width) in whitened coordinates, where P = I.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lmnn_sdp._limits import afford
from lmnn_sdp._threads import parallel_map, single_threaded_blas
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.geometry.frame import Frames
from lmnn_sdp.geometry.layout import padded
from lmnn_sdp.geometry.pair_algebra import pair_distances
from lmnn_sdp.geometry.rounding import Rounded
from lmnn_sdp.geometry.rows import Rows
from lmnn_sdp.geometry.scatter import Scatter
from lmnn_sdp.result import TripletDual

from .lmnn_check import Found, checked_bound, checked_objective
from .lmnn_search import Crowd, Query, crowded_triplets, sum_crowd, tally_pairs
from .pull import Pull
from .working_set import PairList, Points, WorkingSet

# Triplets that a working set may hold, at about 25 bytes each: a fixed part and a part per row.
BUDGET_TRIPLETS = 20_000_000
BUDGET_PER_ROW = 60
# Share of the budget that samples of crowded rows fill: the rest is room for the counts to grow.
SAMPLE_SHARE = 0.3
# Two forms of one map that may put a row farther apart than this need a search each.
DRIFT = 1e-8
# How far beyond each perimeter the check's own search looks, against rounding.
CHECK_WIDEN = 0.01


@dataclass(frozen=True)
class Survey:
    """The outcome of a pass over all pairs at one metric."""

    query: Query
    objective: float
    counts: Ints
    working_set: WorkingSet
    crowd: Crowd | None

    @property
    def crowded(self) -> bool:
        return self.crowd is not None


@dataclass(frozen=True)
class Proof:
    """Dual weights on a survey's working set, and the bound that they prove."""

    survey: Survey
    weights: Floats
    bound: float


class LMNNProblem:
    """One LMNN program. `objective` and `lower_bound` judge any answer, in the units of X."""

    def __init__(
        self,
        X: Floats | Rows,
        codes: Ints,
        targets: Ints,
        mu: float,
        regularization: float,
        partition: Ints | None = None,
        pooling: float = 0.0,
        search: str = "auto",
    ) -> None:
        self.rows = rows = X if isinstance(X, Rows) else Rows(np.asarray(X, np.float64), codes)
        self.mu, self.search, self.named_targets = mu, search, targets
        self.targets = np.where(targets >= 0, rows.places[targets], -1)[rows.names]
        self.parts = np.zeros(len(rows), int) if partition is None else partition[rows.names]
        self.pull_term = Pull(rows.X, self.targets, self.parts, mu, regularization, pooling)
        self.all_pairs: WorkingSet | None = None
        self.budget = max(BUDGET_TRIPLETS, BUDGET_PER_ROW * len(rows)) / targets.shape[1]
        self.last_tried: Floats | None = None
        self._best: tuple[float, Found] | None = None

    @cached_property
    def frames(self) -> Frames:
        """Made on first use, since it may take more time than the caller has."""
        with single_threaded_blas():
            return Frames(self.rows.centred, self.pull_term, self.parts)

    @cached_property
    def W(self) -> Floats:
        return self.frames.W

    @cached_property
    def N(self) -> Floats:
        return self.frames.N

    @cached_property
    def pull(self) -> Floats:
        """P's diagonal in the solver's coordinates."""
        return np.ones(self.W.shape[2])

    @cached_property
    def points(self) -> Points:
        """All rows, whitened by the first part's metric."""
        own = self.W is self.frames.W  # a variant has coordinates of its own
        Z = self.frames.each[0].coordinates()[0] if own else self.rows.centred.times(self.W[0])
        return Points(Z if Z.size else np.zeros((len(Z), 1)), [slice(None)])

    @cached_property
    def _inverse(self) -> Floats:
        return self.frames.inverse

    def hold_all_pairs(self) -> None:
        """Make every later working set the full program."""
        self.all_pairs = self.survey(np.zeros((len(self.W), 1, self.W.shape[2])), 0.5).working_set

    def sampled(self, step: int) -> "LMNNProblem":
        """An estimate of this program from the triplets of every `step`-th row."""
        targets = np.full_like(self.targets, -1)
        targets[::step] = self.targets[::step]
        root = np.sqrt(step)
        return self._variant(targets=targets, W=self.W * root, _inverse=self._inverse / root)

    def with_null_space(self) -> "LMNNProblem":
        """The same program with the free directions among the solver's: they count toward rank."""
        N = self.N / np.linalg.norm(self.rows.centred.times(self.N[0]), axis=0)
        W, pull = np.concatenate([self.W, N], axis=2), np.pad(self.pull, (0, N.shape[2]))
        return self._variant(W=W, N=N[:, :, :0], pull=pull, all_pairs=None)

    def _variant(self, **changes: object) -> "LMNNProblem":
        variant = copy(self)
        vars(variant).pop("points", None)
        vars(variant).update(changes, _best=None)
        return variant

    def whitened(self, L: Floats) -> Floats:
        """Solver coordinates for one map, or one a part, in the units of X."""
        return L @ self._inverse

    def objective(self, L: Floats) -> float:
        """The loss over every triplet of L (rank, d), or (parts, rank, d)."""
        return self.checked_objective(L).value

    def lower_bound(self, triplets: Ints, weights: Floats) -> float:
        """What `weights` on distinct (row, target, other-class row) `triplets` prove."""
        i, slots, l = self.check_triplets(np.asarray(triplets).reshape(-1, 3))
        keys, pairs = np.unique(i * len(self.rows) + l, return_inverse=True)
        table = np.zeros((len(keys), self.targets.shape[1]))
        table[pairs, slots] = np.clip(weights, 0, self.mu)
        return self._checked_bound(*np.divmod(keys, len(self.rows)), table, None).value

    def checked_objective(
        self, L: Floats, offered: Floats | None = None, seconds: float = np.inf
    ) -> Rounded:
        """If L has the metric of the maps `offered`, a search that was made for those may serve."""
        maps = np.asarray(L, np.float64).reshape(len(self.pull_term), -1, self.rows.X.shape[1])
        with single_threaded_blas():
            drift = 2 * max(self.rows.centred.plain_error(own.T) for own in maps)
            if self._best and self._best[1].query.maps is offered and drift < DRIFT:
                found = self._best[1]
            else:
                query, drift = self._query(maps, self._margins(maps), CHECK_WIDEN, 0.0), 0.0
                tally = tally_pairs(self.rows, query, self.budget, seconds)
                ends = np.concatenate([np.zeros((2, 0), np.int32), *tally.kept], axis=1)
                pairs = Scatter(*ends) if tally.room >= 0 else None
                found = Found(query, tally.hinge, tally.counts, pairs)
            return checked_objective(self.rows, self.targets, self.pull_term, maps, found, drift)

    def _checked_bound(self, i: Ints, l: Ints, weights: Floats, crowd: Crowd | None) -> Rounded:
        if crowd is None and not weights.any():
            return Rounded(0.0)
        with single_threaded_blas():
            return checked_bound(self.frames, self.targets, self.parts, i, l, weights, crowd)

    def unsolved(self, L: Floats) -> tuple[Floats, Rounded]:
        """A multiple of the maps so small that its loss needs no search: every slack is 1."""
        rows, sizes = self.rows, np.bincount(self.rows.labels)
        reach = max(np.linalg.norm(np.abs(own) @ rows.centred.extent) for own in L)
        L = L * (1e-7 / (reach or 1.0))
        triplets = (self.targets >= 0).sum(axis=1) @ (len(rows) - sizes[rows.labels])
        value = self.mu * triplets + self.pull_term.ridges @ np.sum(L**2, axis=(1, 2))
        return L, Rounded(float(value + 1e-12 * triplets), 1e-12 * triplets)

    def survey(
        self,
        L: Floats,
        widen: float,
        *,
        smoothing: float = 1.0,
        expected: Ints | None = None,
        also: PairList | None = None,
        seconds: float = np.inf,
    ) -> Survey:
        """Search all pairs, keeping those within 1 + `widen` times their row's perimeter.

        `expected` counts of such pairs spare a second pass when rows are crowded. The pairs in
        `also` are kept wherever they lie.
        """
        L = L.astype(np.float64)
        maps, margins = self._in_units_of_x(L, widen, smoothing)
        self.last_tried = maps
        query = self._query(maps, margins, widen, smoothing)
        overflowed = False
        while True:
            if expected is not None and (overflowed or expected.sum() > 0.8 * self.budget):
                query = self._thinned(query, expected)
            tally = tally_pairs(self.rows, query, np.inf if overflowed else self.budget, seconds)
            if tally.room >= 0:
                break
            expected, overflowed = tally.counts, True
            del tally
        pairs = PairList(self.rows, tally.kept)
        tally.kept.clear()
        working_set = self.all_pairs
        if working_set is None:
            working_set = self._working_set(_joined(pairs, also, query))
        # Padded columns of W cost nothing.
        charges = self.pull * np.any(self.W, axis=1, keepdims=True)
        objective = float(np.sum(charges * L**2) + self.mu * tally.hinge)
        crowd = sum_crowd(self.rows, self.targets, query, tally) if tally.pulls.size else None
        if self._best is None or objective < self._best[0]:
            listed = None if crowd else Scatter(pairs.anchors, pairs.impostors)
            self._best = objective, Found(query, tally.hinge, tally.counts, listed)
        return Survey(query, objective, tally.counts, working_set, crowd)

    def extended(self, survey: Survey, also: PairList) -> Survey:
        """A survey with more pairs in its working set."""
        pairs = _joined(survey.working_set, also, survey.query)
        return replace(survey, working_set=self._working_set(pairs))

    def prove(self, survey: Survey, weights: Floats) -> Proof:
        """The bound from `weights` on the working set, and the survey's own on crowded rows."""
        working_set = survey.working_set
        weights = np.clip(weights, 0, self.mu, dtype=np.float64)
        weights *= (self.targets >= 0).take(working_set.anchors, axis=0)
        if survey.crowded:
            weights *= (survey.query.strides == 1).take(working_set.anchors)[:, None]
        if self.N.size:
            weights *= self.frames.held(working_set.anchors, working_set.impostors)[:, None]
        weight, G = weights.sum(), working_set.gram(weights)
        if survey.crowd:
            weight, G = weight + survey.crowd.weight, G + survey.crowd.gram
        return Proof(survey, weights, self.frames.bound(weight, G).value)

    def weights_on(self, working_set: WorkingSet, dual: TripletDual) -> Floats:
        """The weights of `dual` on those of its triplets that are in the working set."""
        n, (i, j, l) = len(self.rows), self.rows.places[dual.triplets.T]
        weights = np.zeros((len(working_set), self.targets.shape[1]))
        if len(working_set):
            keys = working_set.anchors * np.int64(n) + working_set.impostors
            order = np.argsort(keys)
            pairs = order[np.searchsorted(keys[order], i * n + l).clip(max=len(keys) - 1)]
            held = (keys[pairs] == i * n + l)[:, None] & (self.targets[i] == j[:, None])
            found, slots = np.nonzero(held)
            weights[pairs[found], slots] = dual.weights[found].clip(0, self.mu)
        return weights

    def dual(self, proof: Proof | None) -> tuple[TripletDual, Rounded]:
        """A proof by the caller's row indices, and what it proves when checked."""
        if proof is None:
            return TripletDual._empty(), Rounded(0.0)
        survey, rows, k = proof.survey, self.rows, self.targets.shape[1]
        used = np.flatnonzero(proof.weights @ np.ones(k))
        i, l = survey.working_set.anchors.take(used), survey.working_set.impostors.take(used)
        weights = proof.weights.take(used, axis=0).clip(0, self.mu)
        weights *= (self.targets >= 0).take(i, axis=0)
        if (rows.labels.take(i) == rows.labels.take(l)).any() or _repeats(i, l, len(rows)):
            raise RuntimeError("Internal error: the proof has a false pair. Please report this.")
        bound = self._checked_bound(i, l, weights, survey.crowd)
        build = partial(_all_triplets, rows, self.targets, i, l, weights)
        if survey.crowded:
            return TripletDual._deferred(partial(build, survey.query)), bound
        return TripletDual(*build(None)), bound

    def _working_set(self, pairs: PairList) -> WorkingSet:
        geometry = self.points if len(self.W) == 1 else (self.parts, self.W)
        return WorkingSet(pairs, self.targets, geometry)

    def _in_units_of_x(self, L: Floats, widen: float, smoothing: float) -> tuple[Floats, Floats]:
        """Maps and margins, with enough of the null space to push all that differs in it away."""
        parts, d, width = self.W.shape
        afford(2 * parts * (L.shape[1] + self.N.shape[2]) * d * (2 * len(self.rows) + width))
        maps = L @ self.W.swapaxes(1, 2)
        margins = self._margins(maps)
        if self.N.shape[2] == 0:
            return maps, margins
        enough = 1.01 * (1 + widen) * (margins.max(initial=1.0) + max(smoothing / 2, 1))
        maps = np.concatenate([np.sqrt(enough) * self.N.swapaxes(1, 2), maps], axis=1)
        return maps, self._margins(maps)

    def _margins(self, maps: Floats) -> Floats:
        margins = np.full(self.targets.T.shape, -np.inf)
        slots, owners = np.nonzero(self.targets.T >= 0)
        ends = self.targets[owners, slots]
        if len(maps) == 1:
            Z = self.rows.centred.times(padded(maps[0].T))
            margins[slots, owners] = 1 + pair_distances(Z, Z, owners, ends, self.rows.compiled)
            return margins

        def fill(part: int) -> None:
            own = self.parts[ends] == part
            used, index = np.unique([owners[own], ends[own]], return_inverse=True)
            Z = self.rows.centred.times(padded(maps[part].T), used)
            a, b = index.reshape(2, -1)
            distances = pair_distances(Z, Z, a, b, self.rows.compiled)
            margins[slots[own], owners[own]] = 1 + distances

        parallel_map(fill, range(len(maps)))
        return margins

    def _query(self, maps: Floats, margins: Floats, widen: float, smoothing: float) -> Query:
        reach, strides = margins.max(axis=0) * (1 + widen), np.ones(len(self.rows), np.int64)
        return Query(maps, self.parts, margins, reach, strides, self.mu, smoothing, self.search)

    def _thinned(self, query: Query, counts: Ints) -> Query:
        """Sample the rows with the most pairs, down to one common count that fits the budget."""
        ordered = np.sort(counts)
        held = np.cumsum(ordered) + ordered * np.arange(len(ordered))[::-1]
        cap = np.interp(SAMPLE_SHARE * self.budget, np.append(0, held), np.append(0, ordered))
        strides = np.ceil(counts / max(cap, 1)).clip(1).astype(np.int64)
        # Smoothed weights are positive a little beyond the perimeter.
        needed = np.where(query.reach > 0, query.margins.max(axis=0) + query.smoothing / 2, -np.inf)
        reach = np.maximum(query.reach, needed)
        return replace(query, strides=strides, reach=reach, frames=self.W)

    def check_triplets(self, triplets: Ints) -> tuple[Ints, Ints, Ints]:
        """Each one's row, target slot and impostor, in search order."""
        if triplets.size and not 0 <= triplets.min() <= triplets.max() < len(self.rows):
            raise ValueError("A triplet names a row that does not exist.")
        i, j, l = (self.rows.places.take(column.astype(np.intp)) for column in triplets.T)
        slots, k = np.full(len(i), -1), self.targets.shape[1]
        for slot in range(k):
            slots += (slot + 1) * (self.targets[:, slot].take(i) == j)
        if (slots < 0).any() or (self.rows.labels.take(i) == self.rows.labels.take(l)).any():
            raise ValueError("A triplet is not (row, one of its targets, row of another class).")
        if _repeats(i * k + slots, l, len(self.rows) * k):
            raise ValueError("A triplet is listed twice.")
        return i, slots, l


def _joined(pairs: PairList, also: PairList | None, query: Query) -> PairList:
    """Crowded rows take no further pairs: theirs must stay a fair sample."""
    return pairs if also is None else pairs.joined(also.chosen(query.strides[also.anchors] == 1))


def _repeats(a: Ints, b: Ints, size: int) -> bool:
    """Whether a pair of indices below `size` comes twice."""
    kind = np.min_scalar_type(size * size)
    keys = np.sort(a.astype(kind) * kind.type(size) + b.astype(kind))
    return bool((keys[1:] == keys[:-1]).any())


def _all_triplets(
    rows: Rows, targets: Ints, i: Ints, l: Ints, table: Floats, query: Query | None
) -> tuple[Ints, Floats]:
    """By the caller's indices: those with a weight in `table` (pairs, k), then a crowd's."""
    names, used = rows.names.astype(np.int32), (table > 0).ravel()
    listed = np.empty((*table.shape, 3), np.int32)
    listed[..., 0], listed[..., 2] = names.take(i)[:, None], names.take(l)[:, None]
    listed[..., 1] = names[targets].take(i, axis=0)
    triplets, weights = [listed.reshape(-1, 3).compress(used, axis=0)], [table.compress(used)]
    if query is None:
        return triplets[0], weights[0]
    for a, slots, b, chunk in crowded_triplets(rows, query):
        triplets.append(names[np.stack([a, targets[a, slots], b], axis=1)])
        weights.append(chunk)
    return np.concatenate(triplets), np.concatenate(weights)
