"""The energy rule (Weinberger & Saul 2009, Eq. 15).

A new row t takes the label c that adds least to the LMNN loss. With j over targets and D the
learned squared distance:

      (1 - mu) sum_j D(t, j)                                  pull of t's targets in class c
    + mu sum_j sum_{l not in c} [margin + D(t, j) - D(t, l)]+   impostors inside t's perimeter
    + mu sum_{i not in c} sum_j [1 + D(i, j) - D(i, t)]+        t inside other rows' perimeters

With many metrics, t belongs to the part of its first target.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_features, check_integer, check_real, encode_labels
from lmnn_sdp.geometry.linalg import squared_norms

from ._reference import Reference

TEST_TARGETS = ("learned", "euclidean")
# Nearest rows whose hinges bound a label's energy from below: more rule out more labels unsearched.
BOUNDING_ROWS = 16
# Most pairs that one search can return: memory against the number of searches.
BLOCK_PAIRS = 10_000_000


def energy_predict(
    X_train: ArrayLike,
    y_train: ArrayLike,
    X_test: ArrayLike,
    *,
    n_neighbors: int = 3,
    L: ArrayLike | None = None,
    partition: ArrayLike | None = None,
    targets: ArrayLike | None = None,
    mu: float = 0.5,
    margin: float = 0.0,
    test_targets: str = "learned",
    search: str = "auto",
) -> np.ndarray:
    """Give each row the label that adds least to the LMNN loss.

    Parameters
    ----------
    X_train, y_train, X_test, L, partition, search
        As in `knn_predict`. The scale of `L` matters here, since it sets the unit of the margins.
    n_neighbors : int, default=3
        Targets of a test row. The first two terms of a class with fewer rows are scaled up to
        this number, so that being small is no advantage.
    targets : array-like of shape (n, k), optional
        The training rows' targets, as in ``result.targets``. The default is the Euclidean ones.
    mu : float, default=0.5
        The weight of the hinge losses.
    margin : float, default=0.0
        The margin for a test row's own impostors: 1 in the paper, 0 in its authors' code.
    test_targets : {"learned", "euclidean"}, default="learned"
        The metric that picks a test row's targets: Euclidean in the paper, learned in the code.

    Returns
    -------
    ndarray of shape (m,)
        Labels from `y_train`. Between equal energies, the label that sorts first wins.

    Examples
    --------
    >>> X, y = [[0], [1], [5], [6]], ["a", "a", "b", "b"]
    >>> energy_predict(X, y, [[2], [4]], n_neighbors=1).tolist()
    ['a', 'b']
    """
    from lmnn_sdp.geometry.targets import find_targets

    reference = Reference(X_train, L, partition, search)
    n, d = reference.X.shape
    classes, codes = encode_labels(y_train, n)
    queries = check_features(X_test, d)
    k = check_integer("n_neighbors", n_neighbors, 1)
    if test_targets not in TEST_TARGETS:
        raise ValueError(f"test_targets must be one of {TEST_TARGETS}, not {test_targets!r}.")
    targets = find_targets(reference.X, codes, k) if targets is None else np.asarray(targets)
    if targets.ndim != 2 or len(targets) != n or not np.isin(targets, np.arange(-1, n)).all():
        raise ValueError(f"targets must have shape ({n}, k) and hold row indices or -1.")
    energy = Energy(
        reference,
        codes,
        targets,
        k,
        check_real("mu", mu, 0, 1, "[]"),
        check_real("margin", margin, 0),
        reference if test_targets == "learned" else Reference(reference.X, None, None, search),
    )
    return classes[energy.labels(queries)]


class Energy:
    """Absent targets have distance -inf, so that their hinges vanish."""

    def __init__(
        self,
        reference: Reference,
        codes: Ints,
        targets: Ints,
        k: int,
        mu: float,
        margin: float,
        target_picker: Reference,
    ) -> None:
        self.reference, self.codes, self.target_picker = reference, codes, target_picker
        self.k, self.mu, self.margin = k, mu, margin
        self.perimeters = 1 + self._distances(reference.X, targets)
        self.scale = k / np.minimum(np.bincount(codes), k)

    def labels(self, queries: Floats) -> Ints:
        return np.concatenate([self._least(block) for block in self._blocks(queries, 1)])

    def energies(self, queries: Floats) -> Floats:
        """Of every label for every query."""
        found = []
        for block in self._blocks(queries, len(self.scale)):
            reach, homes, _ = self._try_labels(block)
            rows, labels = np.indices(homes.shape).reshape(2, -1)
            found.append(self._exact(block[rows], labels, reach[rows, labels], homes[rows, labels]))
        return np.concatenate(found).reshape(len(queries), -1)

    def _blocks(self, queries: Floats, copies: int) -> list[Floats]:
        step = max(1, BLOCK_PAIRS // (self.k * (len(self.scale) + copies * queries.shape[1])))
        return np.split(queries, range(step, len(queries), step))

    def _least(self, queries: Floats) -> Ints:
        """Search only the labels whose lower bound does not already rule them out."""
        reach, homes, bounds = self._try_labels(queries)
        energies = np.full(bounds.shape, np.inf)
        rows, labels = np.arange(len(queries)), bounds.argmin(axis=1)
        for _ in range(2):
            energies[rows, labels] = self._exact(
                queries[rows], labels, reach[rows, labels], homes[rows, labels]
            )
            open_labels = np.isinf(energies) & (bounds <= energies.min(axis=1, keepdims=True))
            rows, labels = np.nonzero(open_labels)
        return energies.argmin(axis=1)

    def _try_labels(self, queries: Floats) -> tuple[Floats, Ints, Floats]:
        """For each query and label: distances to its targets, its part, and a bound on energy."""
        shape = len(queries), len(self.scale)
        reach = np.full((*shape, self.k), -np.inf)
        homes, bounds = np.empty(shape, np.intp), np.empty(shape)
        near, near_distances = self.reference.nearest(queries, BOUNDING_ROWS)
        for label in range(shape[1]):
            members = np.flatnonzero(self.codes == label)
            targets, distances = self.target_picker.nearest(queries, self.k, members)
            if self.target_picker is not self.reference:
                distances = self._distances(queries, targets)
            reach[:, label, : targets.shape[1]] = distances
            homes[:, label] = self.reference.partition[targets[:, 0]]
            rivals = np.where(self.codes[near] == label, np.inf, near_distances)
            hinges = np.maximum(self.margin + distances[:, :, None] - rivals[:, None], 0)
            bounds[:, label] = (1 - self.mu) * distances.sum(1) + self.mu * hinges.sum((1, 2))
        return reach, homes, bounds * self.scale

    def _exact(self, queries: Floats, labels: Ints, reach: Floats, homes: Ints) -> Floats:
        own, intrusion = np.zeros(len(queries)), np.zeros(len(queries))
        reference = self.reference
        for part, members in reference.parts() if len(queries) else ():
            train, test = reference.project(reference.X, part), reference.project(queries, part)
            rivals = train[members], self.codes[members]
            own += _hinges(test, self.margin + reach, labels, *rivals)[0]
            home = homes == part
            intruders = test[home], labels[home]
            intrusion[home] = _hinges(train, self.perimeters, self.codes, *intruders)[1]
        pull = np.maximum(reach, 0).sum(axis=1)
        return ((1 - self.mu) * pull + self.mu * own) * self.scale[labels] + self.mu * intrusion

    def _distances(self, points: Floats, targets: Ints) -> Floats:
        """From each point to each of its targets, under the target's metric."""
        reference = self.reference
        distances = np.full(targets.shape, -np.inf)
        parts = np.where(targets >= 0, reference.partition[targets], -1)
        for part in np.unique(parts[parts >= 0]):
            rows, slots = np.nonzero(parts == part)
            ends = points[rows], reference.X[targets[rows, slots]]
            first, second = (reference.project(end, part) for end in ends)
            distances[rows, slots] = squared_norms(first - second)
        return distances


def _hinges(
    A: Floats, perimeters: Floats, labels_a: Ints, B: Floats, labels_b: Ints
) -> tuple[Floats, Floats]:
    """Sums of [perimeters[a, j] - |a - b|^2]+ over pairs of unlike labels: by a, and by b."""
    from lmnn_sdp.geometry.impostors import pairs_within

    by_a, by_b = np.zeros(len(A)), np.zeros(len(B))
    radii = perimeters.max(axis=1, initial=0.0)
    side = int(BLOCK_PAIRS**0.5)
    for start_a in range(0, len(A), side):
        for start_b in range(0, len(B), side):
            i, j = slice(start_a, start_a + side), slice(start_b, start_b + side)
            a, b, distances = pairs_within(A[i], B[j], radii[i], labels_a[i], labels_b[j])
            losses = sum(np.maximum(column[a] - distances, 0) for column in perimeters[i].T)
            by_a[i] += np.bincount(a, losses, len(by_a[i]))
            by_b[j] += np.bincount(b, losses, len(by_b[j]))
    return by_a, by_b
