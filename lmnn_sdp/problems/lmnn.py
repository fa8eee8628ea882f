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
from itertools import chain

import numpy as np

from lmnn_sdp._threads import parallel_map, single_threaded_blas
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.linalg import NULL_RATIO
from lmnn_sdp.neighbors.layout import cross_product, padded, product
from lmnn_sdp.neighbors.pairs import laplacian_product, pair_distances
from lmnn_sdp.neighbors.rows import Rows
from lmnn_sdp.result import TripletDual

from .survey import Query, Tally, crowded_triplets, tally_pairs
from .whitening import pull_matrices, whitening
from .working_set import PairList, Points, WorkingSet

# Triplets that a working set may hold, at about 25 bytes each: a fixed part and a part per row.
BUDGET_TRIPLETS = 20_000_000
BUDGET_PER_ROW = 60
# Share of the budget that samples of crowded rows fill: the rest is room for the counts to grow.
SAMPLE_SHARE = 0.3


@dataclass(frozen=True)
class Survey:
    """The outcome of a pass over all pairs at one metric.

    `weight` and `gram` are sum(a) and G(a) over the triplets of crowded rows.
    """

    query: Query
    objective: float
    counts: Ints
    working_set: WorkingSet
    weight: float
    gram: Floats

    @cached_property
    def crowded(self) -> bool:
        return bool(self.query.strides.max() > 1)


@dataclass(frozen=True)
class Proof:
    """Dual weights on a survey's working set, with their G and the bound that they prove."""

    survey: Survey
    weights: Floats
    gram: Floats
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
        with single_threaded_blas():
            self.P = pull_matrices(rows.X, self.targets, self.parts, mu, regularization, pooling)
            frame = whitening(rows.centred, self.P, self.parts, regularization > 0)
        self.W, self.N = frame.W, frame.N
        self.pull = np.ones(self.W.shape[2])
        self.all_pairs: WorkingSet | None = None
        self.budget = max(BUDGET_TRIPLETS, BUDGET_PER_ROW * len(rows)) / targets.shape[1]

    @cached_property
    def points(self) -> Points:
        """All rows, whitened by the first part's metric."""
        return Points(product(self.rows.centred, self.W[0]), [slice(None)])

    def hold_all_pairs(self) -> None:
        """Make every later working set the full program."""
        self.all_pairs = self.survey(np.zeros((len(self.W), 1, self.W.shape[2])), 0.5).working_set

    def sampled(self, step: int) -> "LMNNProblem":
        """An estimate of this program from the triplets of every `step`-th row."""
        targets = np.full_like(self.targets, -1)
        targets[::step] = self.targets[::step]
        return self._variant(targets=targets, P=self.P / step, W=self.W * np.sqrt(step))

    def with_null_space(self) -> "LMNNProblem":
        """The same program with the free directions among the solver's: they count toward rank."""
        N = self.N / np.linalg.norm(self.rows.centred @ self.N, axis=1, keepdims=True)
        W, pull = np.concatenate([self.W, N], axis=2), np.pad(self.pull, (0, N.shape[2]))
        return self._variant(W=W, N=N[:, :, :0], pull=pull, all_pairs=None)

    def _variant(self, **changes: object) -> "LMNNProblem":
        variant = copy(self)
        vars(variant).pop("points", None)
        vars(variant).update(changes)
        return variant

    def whitened(self, L: Floats) -> Floats:
        """Solver coordinates for one map, or one a part, in the units of X."""
        return L @ self.P @ self.W

    def objective(self, L: Floats) -> float:
        """The loss over every triplet of L (rank, d), or (parts, rank, d)."""
        maps = np.asarray(L, np.float64).reshape(len(self.P), -1, self.P.shape[1])
        with single_threaded_blas():
            query = self._query(maps, self._margins(maps), 0.0, 0.0)
            return self._value(maps, tally_pairs(self.rows, query, 0, np.inf))

    def lower_bound(self, triplets: Ints, weights: Floats) -> float:
        """What `weights` on distinct (row, target, other-class row) `triplets` prove."""
        i, j, l = self._check_triplets(np.asarray(triplets).reshape(-1, 3))
        weights = np.clip(np.asarray(weights, np.float64), 0, self.mu)
        a, b, signed = np.tile(i, 2), np.append(l, j), np.append(weights, -weights)
        width, grams = self.W.shape[2], []
        for part, basis in enumerate(np.concatenate([self.W, self.N], axis=2)):
            Z, own = padded(self.rows.centred @ basis), self.parts[b] == part
            G = Z.T @ laplacian_product(Z, a[own], b[own], signed[own], self.rows.compiled)
            if np.trace(G[width:, width:]) > NULL_RATIO * np.sum(Z[:, width:] ** 2):
                return 0.0  # weight rests on an impostor that can be pushed away at no cost
            grams.append(G[:width, :width])
        return _bound(weights.sum(), np.stack(grams))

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
        maps, margins = self._in_units_of_x(L.astype(np.float64), widen)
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
        working_set = self.all_pairs
        if working_set is None:
            pairs = PairList(self.rows, tally.kept)
            tally.kept.clear()
            working_set = self._working_set(_joined(pairs, also, query))
        weight, gram = float(tally.pulls.sum()), self._crowded_gram(tally)
        return Survey(query, self._value(maps, tally), tally.counts, working_set, weight, gram)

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
        G = working_set.gram(weights) + survey.gram
        return Proof(survey, weights, G, _bound(weights.sum() + survey.weight, G))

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

    def dual(self, proof: Proof) -> TripletDual:
        """A proof by the caller's row indices."""
        working_set, rows = proof.survey.working_set, self.rows
        pairs, slots = np.nonzero(proof.weights)
        held = working_set.anchors[pairs], slots, working_set.impostors[pairs]
        chunk = (*held, proof.weights[pairs, slots])
        if proof.survey.crowded:
            build = partial(_all_triplets, rows, self.targets, chunk, proof.survey.query)
            return TripletDual._deferred(build)
        return TripletDual(*_all_triplets(rows, self.targets, chunk, None))

    def _working_set(self, pairs: PairList) -> WorkingSet:
        geometry = self.points if len(self.W) == 1 else (self.parts, self.W)
        return WorkingSet(pairs, self.targets, geometry)

    def _in_units_of_x(self, L: Floats, widen: float) -> tuple[Floats, Floats]:
        """Maps and margins, with enough of the null space to push all that differs in it away."""
        maps = L @ self.W.swapaxes(1, 2)
        margins = self._margins(maps)
        if self.N.shape[2] == 0:
            return maps, margins
        enough = 1.01 * (1 + widen) * (margins.max(initial=1.0) + 1)
        maps = np.concatenate([np.sqrt(enough) * self.N.swapaxes(1, 2), maps], axis=1)
        return maps, self._margins(maps)

    def _margins(self, maps: Floats) -> Floats:
        margins = np.full(self.targets.T.shape, -np.inf)
        slots, owners = np.nonzero(self.targets.T >= 0)
        ends = self.targets[owners, slots]
        if len(maps) == 1:
            Z = product(self.rows.centred, padded(maps[0].T))
            margins[slots, owners] = 1 + pair_distances(Z, Z, owners, ends, self.rows.compiled)
            return margins

        def fill(part: int) -> None:
            own = self.parts[ends] == part
            used, index = np.unique([owners[own], ends[own]], return_inverse=True)
            Z = self.rows.centred[used] @ padded(maps[part].T)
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
        return replace(query, strides=strides, reach=np.maximum(query.reach, needed))

    def _value(self, maps: Floats, tally: Tally) -> float:
        return float(np.sum(maps @ self.P * maps) + self.mu * tally.hinge)

    def _crowded_gram(self, tally: Tally) -> Floats:
        X, (parts, d, width) = self.rows.centred, self.W.shape
        if tally.pulls.size == 0:
            return np.zeros((parts, width, width))
        G = tally.pushes[:, :d, :d].copy()
        for ends, pulls in zip(self.targets.T, tally.pulls, strict=True):
            for part in range(parts):
                own = np.flatnonzero((pulls > 0) & (self.parts[ends] == part))
                V = X[own] - X[ends[own]]
                G[part] -= cross_product(V * pulls[own, None], V)
        return self.W.swapaxes(1, 2) @ ((G + G.swapaxes(1, 2)) / 2) @ self.W

    def _check_triplets(self, triplets: Ints) -> Ints:
        if ((triplets < 0) | (triplets >= len(self.rows))).any():
            raise ValueError("A triplet names a row that does not exist.")
        i, j, l = places = self.rows.places[triplets.astype(np.intp).T]
        is_target = self.targets[i] == j[:, None]
        if not (is_target.any(axis=1) & (self.rows.labels[i] != self.rows.labels[l])).all():
            raise ValueError("A triplet is not (row, one of its targets, row of another class).")
        keys = np.sort((i * len(self.rows) + l) * is_target.shape[1] + is_target.argmax(axis=1))
        if (keys[1:] == keys[:-1]).any():
            raise ValueError("A triplet is listed twice.")
        return places


def _joined(pairs: PairList, also: PairList | None, query: Query) -> PairList:
    """Crowded rows take no further pairs: theirs must stay a fair sample."""
    return pairs if also is None else pairs.joined(also.chosen(query.strides[also.anchors] == 1))


def _bound(weight: float, G: Floats) -> float:
    return float(weight / np.linalg.eigvalsh(G).max(initial=1.0))


def _all_triplets(
    rows: Rows, targets: Ints, held: tuple[Ints, Ints, Ints, Floats], query: Query | None
) -> tuple[Ints, Floats]:
    names = rows.names.astype(np.int32)
    triplets, weights = [], []
    for i, slots, l, chunk in chain([held], crowded_triplets(rows, query) if query else []):
        triplets.append(names[np.stack([i, targets[i, slots], l], axis=1)])
        weights.append(chunk)
    return np.concatenate(triplets), np.concatenate(weights)
