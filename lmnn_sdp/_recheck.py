"""A second opinion on a result: its objective and its bound, from the rows and nothing else.

It shares no code with the solvers, so a fault of theirs cannot confirm itself. The programs and
their bounds are in docs/mathematics.md and docs/mmc-pola.md.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, solve_triangular

from ._types import Floats, Ints

EPS = float(np.finfo(float).eps)
# A difference below this share of the entries that it is taken from is rounding in the data.
RESOLUTION = 1e-13
# Rows along the side of a tile of pairs, which should stay in cache.
TILE = 512

Pairs = tuple[Ints, Ints]
# For a map A (None for the identity), blocks of rows R whose R'R sum to A'PA, without P's ridge.
Root = Callable[[Floats | None], Iterable[Floats]]


def lmnn(result: Any, X: Floats, codes: Ints) -> tuple[float, float]:
    """The objective and the bound of one metric or many, on the rows that `result.L` acts on."""
    (n, d), mu, pooling = X.shape, result.mu, getattr(result, "pooling", 0.0)
    parts = getattr(result, "partition", np.zeros(n, int))
    i, slots = np.nonzero(result.targets >= 0)
    j, maps = result.targets[i, slots], np.array(result.L, float, ndmin=3)
    far, near = _pair_weights(result, codes)
    margins = np.full(result.targets.shape, -np.inf)
    for part, L in enumerate(maps):
        own = parts[j] == part
        margins[i[own], slots[own]] = 1 + _lengths(X, i[own], j[own], L.T)
    spans, reach = _lengths(X, i, j), margins.max(axis=1, keepdims=True)

    objective, largest = 0.0, 1.0
    for part, L in enumerate(maps):
        own, members = parts[j] == part, np.flatnonzero(parts == part)
        pull = (1 - mu) * ((1 - pooling) * own + pooling * len(members) / n)
        ridge, pulled = result.regularization * (pull @ spans) / d, np.flatnonzero(pull)
        root = _listed_root(X, i[pulled], j[pulled], pull[pulled])
        objective += _charge(root, ridge, L.T)
        for a, _, other, D in _Image(X, L.T).tiles(codes, members):
            rows, columns = np.nonzero(other & (reach[a] > D))
            objective += mu * np.maximum(margins[a[rows]] - D[rows, columns, None], 0).sum()

        pushed = far[:, members].tocoo()
        a, b = pushed.row, members[pushed.col]
        if (frame := _frame(X, root, ridge, (i[pulled], j[pulled]), (a, b))) is None:
            largest = np.inf
            continue
        U = _Image(X, *frame)
        G = U.scatter(a, b, pushed.data) - U.scatter(i[own], j[own], near[i, slots][own])
        largest = np.linalg.eigvalsh(G).max(initial=largest)
    return float(objective), float(near.sum() / largest)


def mmc(result: Any, X: Floats, codes: Ints | None) -> tuple[float, float]:
    """The objective and the bound, which is -inf if the program is unbounded."""
    (n, d), L = X.shape, result.L
    if result.diagonal and (np.count_nonzero(L, axis=1) > 1).any():
        raise ValueError("The program is diagonal, but a row of L mixes features.")
    if codes is None:
        near, far = ((pairs[:, 0], pairs[:, 1]) for pairs in (result.similar, result.dissimilar))
    else:
        # Pairs with a central row span what all pairs do, and a sentinel spoils only its own.
        order = np.argsort(_squares(X - _centre(X)))
        leaders = order[np.unique(codes[order], return_index=True)[1]]
        near, far = (np.arange(n), leaders[codes]), (np.arange(n), np.full(n, order[0]))

    def root(X: Floats) -> Root:
        return _listed_root(X, *near) if codes is None else _class_root(X, codes, leaders)

    columns = [X[:, [c]] for c in range(d)] if result.diagonal else [X]
    ridge = result.regularization * sum(np.sum(R**2) for R in root(X)(None)) / d
    Z, size = _Image(X, L.T), _charge(root(X), ridge, L.T)
    if codes is None:
        total = np.sqrt(_lengths(X, *far, L.T)).sum()
    else:
        total = sum(np.sqrt(D[other]).sum() for *_, other, D in Z.tiles(codes))
    objective = float(-total / np.sqrt(size)) if size != 0 else 0.0

    frames = [_frame(x, root(x), ridge, near, far) for x in columns]
    if None in frames:
        return objective, -np.inf
    U, K = _Image(X, *(block_diag(*f) for f in zip(*frames, strict=True))), _Image(X, result.dual.T)
    floor = 1e-7 * (np.sqrt(K.Z.var(axis=0).sum()) or 1.0)
    if codes is None:
        s = np.maximum(np.sqrt(_lengths(X, *far, result.dual.T)), floor)
        total, H = s.sum(), U.scatter(*far, 1 / s)
    else:
        total, laplacian = 0.0, np.zeros_like(U.Z)  # The floor keeps this form from cancelling.
        for a, b, other, D in K.tiles(codes):
            s = np.maximum(np.sqrt(D, out=np.zeros_like(D), where=other), floor)
            total, w = total + s.sum(where=other), other / s
            laplacian[a] += w.sum(axis=1)[:, None] * U.Z[a] - w @ U.Z[b]
            laplacian[b] += w.sum(axis=0)[:, None] * U.Z[b] - w.T @ U.Z[a]
        H = U.Z.T @ laplacian
    values = np.diag(H) if result.diagonal else np.linalg.eigvalsh(H)
    return objective, float(-np.sqrt(total * values.max(initial=0.0)))


def pola(result: Any, X: Floats, codes: Ints | None) -> tuple[float, float]:
    """The objective and the bound."""
    (n, d), L, threshold = X.shape, result.L, result.threshold
    count = len(result.similar) + len(result.dissimilar) if codes is None else n * (n - 1) // 2
    if len(result.dual) != count:
        raise ValueError(f"The proof has {len(result.dual):,} pairs, not {count:,}.")
    if codes is None:
        (a, b), alike = np.vstack([result.similar, result.dissimilar]).T, len(result.similar)
    else:
        a, b = np.triu_indices(n, 1)
        order = np.argsort(codes[a] != codes[b], kind="stable")
        a, b, alike = a[order], b[order], int(np.sum(codes[a] == codes[b]))
    signs = np.where(np.arange(count) < alike, 1.0, -1.0)
    hinges = np.maximum(1 - signs * (threshold - _lengths(X, a, b, L.T)), 0)
    objective = (np.sum((L @ L.T) ** 2) + (threshold - 1) ** 2) / 2 + result.C * hinges.sum()

    used = np.flatnonzero(weights := np.clip(result.dual, 0, result.C))
    a, b, signs, weights = a[used], b[used], signs[used], weights[used]
    # Principal axes keep a sentinel's huge entries apart from the others.
    sizes, axes = _svd(_listed_root(X, a, b, weights)(None), d)
    G = _Image(X, axes.T).scatter(a, b, signs * weights) - np.diag(EPS * sizes**2)
    s, negative = signs @ weights, _negative_eigenvalues(G)
    bound = weights.sum() - s - (max(s, 0) ** 2 + negative @ negative) / 2
    return float(objective) if threshold >= 1 else np.inf, float(np.maximum(bound, 0))


def rounding(L: Floats, X: Floats) -> float:
    """The share of the objective that a solver working in float64 may have had to allow for."""
    centred, worst = X - _centre(X), 0.0
    for A in np.array(L, float, ndmin=3):
        norms = _squares(centred @ A.T)
        typical = min(np.median(norms[norms > 0]), 1.0) if (norms > 0).any() else 1.0
        worst = max(worst, _squares(np.abs(centred) @ np.abs(A.T)).max() / typical)
    return 1000 * EPS * float(np.sqrt(worst))


def _negative_eigenvalues(G: Floats) -> Floats:
    """Beside a huge eigenvalue they drown; in the inverse of a shifted G they are the largest."""
    for shift in np.logspace(-12, 150, 82):
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(G + shift * np.eye(len(G)))
            R = np.linalg.cholesky(G + 2 * shift * np.eye(len(G)))
            values = np.linalg.svdvals(solve_triangular(R, np.eye(len(G)), lower=True)) ** 2
            return 1 / values[2 * shift * values > 1] - 2 * shift
    return np.full(1, np.nan)


def _pair_weights(result: Any, codes: Ints) -> tuple[Any, Floats]:
    """The dual weights summed by (row, impostor), as a sparse matrix, and by (row, target slot)."""
    (n, k), triplets = result.targets.shape, result.dual.triplets
    if triplets.size and not 0 <= triplets.min() <= triplets.max() < n:
        raise ValueError("A triplet names a row that does not exist.")
    pulls = np.empty(len(triplets), np.int64)
    for part in _blocks(len(triplets), k):
        i, j, l = triplets[part].T.astype(np.int64)
        is_target = result.targets[i] == j[:, None]
        if not (is_target.any(axis=1) & (codes[i] != codes[l])).all():
            raise ValueError("A triplet is not (row, one of its targets, row of another class).")
        pulls[part] = i * k + is_target.argmax(axis=1)
    weights = np.clip(result.dual.weights, 0, result.mu, dtype=float)
    listed = sparse.csr_array((weights, (pulls, triplets[:, 2])), shape=(n * k, n))
    if listed.nnz < len(triplets):
        raise ValueError("A triplet is listed twice.")
    far = sparse.csr_array((listed.data, listed.indices, listed.indptr[::k]), shape=(n, n)).tocsc()
    far.sum_duplicates()
    far.eliminate_zeros()
    return far, listed.sum(axis=1).reshape(n, k)


def _listed_root(X: Floats, a: Ints, b: Ints, weights: Floats | None = None) -> Root:
    roots = np.ones(len(a)) if weights is None else np.sqrt(weights)
    parts = _blocks(len(a), X.shape[1])
    return lambda A: (roots[p, None] * _product(X[a[p]], X[b[p]], A) for p in parts)


def _class_root(X: Floats, codes: Ints, leaders: Ints) -> Root:
    def root(A: Floats | None) -> Iterator[Floats]:
        for code, leader in enumerate(leaders):
            Y = _product(X[codes == code], X[leader], A)
            yield np.sqrt(len(Y)) * (Y - Y.mean(axis=0))

    return root


def _charge(root: Root, ridge: float, A: Floats) -> float:
    """<P, AA'>."""
    return float(sum(np.sum(R**2) for R in root(A)) + ridge * np.sum(A**2))


def _frame(X: Floats, root: Root, ridge: float, near: Pairs, far: Pairs) -> Any:
    """Maps (A, T) whose product whitens P; None if no weights on the `far` pairs prove anything.

    They stay apart because, beside a sentinel, rounding their product would undo the whitening.
    """
    n, d = X.shape
    if ridge == 0:
        A = _charged_directions(X, near, far)
    elif d > n and np.ptp(X, axis=0).max() < 1e6 * np.sqrt(ridge):
        A = np.linalg.qr((X - X[0]).T)[0]  # No pair leaves the span of the rows.
    else:
        A = np.eye(d)
    if A is None:
        return None
    # Each step gains up to 16 digits. Being triangular, it cannot lose a tiny column in the others.
    for ease in (1e-2, 1e-2, 1e-2, 1e-8, 1e-8):
        R = _triangle(chain(root(A), [np.sqrt(ridge) * A] if ridge else []), A.shape[1])
        unit = np.sqrt(_squares(R.T))
        np.fill_diagonal(R, np.copysign(np.maximum(np.abs(R.diagonal()), EPS * unit), R.diagonal()))
        T = np.linalg.inv(R)
        if np.linalg.svdvals(R / unit).min(initial=1.0) > ease:
            return A, T
        A = A @ T
    return None


def _charged_directions(X: Floats, near: Pairs, far: Pairs) -> Floats | None:
    """A basis of the directions in which `near` pairs differ; None if a `far` pair leaves it."""
    d = X.shape[1]

    def scaled(pairs: Pairs, unit: Floats) -> Iterator[Floats]:
        for part in _blocks(len(pairs[0]), d):
            P, Q = X[pairs[0][part]], X[pairs[1][part]]
            size = np.maximum(np.abs(P), np.abs(Q)) / unit
            yield (P - Q) / unit / size.max(axis=1, initial=1.0, where=P != Q, keepdims=True)

    # In units of a column's largest entry, a sentinel makes all else look like rounding. In units
    # of its middle one, the sentinel's own pairs shrink instead. What either can see is real.
    values = [np.unique(np.abs(x[x != 0])) if x.any() else np.ones(1) for x in X.T]
    views = []
    for unit in np.array([(v[(len(v) - 1) // 2], v[-1]) for v in values]).T:
        sizes, axes = _svd(scaled(near, unit), d)
        views.append((unit, sizes / np.sqrt(len(near[0]) or 1), axes))
        if np.count_nonzero(views[-1][1] > RESOLUTION) == d:
            return axes.T / sizes / unit[:, None]
    # Keeping a direction is always sound, so a faint one is kept if far pairs differ in it.
    for least in (RESOLUTION, 10 * EPS):
        unit, sizes, axes = max(views, key=lambda view: np.count_nonzero(view[1] > least))
        noise = max(RESOLUTION, 4 * sizes[sizes <= least].max(initial=0.0))
        sizes, axes = sizes[sizes > least], axes[sizes > least]
        for V in scaled(far, unit):
            inside = V @ axes.T
            # Rounding in the data tilts a faint axis.
            tilt = 4 * EPS * sizes.max(initial=0.0) * np.sqrt(_squares(inside / sizes))
            if (np.abs(V - inside @ axes).max(axis=1) > noise + tilt).any():
                break
        else:
            return axes.T / sizes / unit[:, None]
    return None


class _Image:
    """The rows under the map A, and then T. Pairs too close for their norms are mapped anew."""

    def __init__(self, X: Floats, A: Floats, T: Floats | None = None) -> None:
        self.X, self.map = X, lambda P, Q: _product(P, Q, A) if T is None else _product(P, Q, A) @ T
        centre = _centre(X)
        self.Z = np.vstack([self.map(X[part], centre) for part in _blocks(*X.shape)])
        self.norms = _squares(self.Z)

    def scatter(self, a: Ints, b: Ints, weights: Floats) -> Floats:
        """The weighted sum of the outer products of the pairs' differences."""
        total = np.zeros((self.Z.shape[1],) * 2)
        for part in _blocks(len(a), self.X.shape[1]):
            Y = self.Z[a[part]] - self.Z[b[part]]
            close = _squares(Y) < 1e-6 * self.norms[a[part]]
            Y[close] = self.map(self.X[a[part][close]], self.X[b[part][close]])
            total += Y.T @ (weights[part, None] * Y)
        return total

    def tiles(self, codes: Ints, ends: Ints | None = None) -> Iterator[tuple[Any, ...]]:
        """Rows a, rows b, which pairs are of two classes, and the squared distances of those.

        Each row meets each of `ends`. Without those, each pair comes once.
        """
        starts = np.argsort(codes, kind="stable")
        sides = (starts, starts if ends is None else ends[np.argsort(codes[ends])])
        for a, b in product(*(np.split(x, range(TILE, len(x), TILE)) for x in sides)):
            other = (np.less if ends is None else np.not_equal)(codes[a, None], codes[b])
            if other.any():
                D = -2 * self.Z[a] @ self.Z[b].T + self.norms[a, None] + self.norms[b]
                i, l = np.nonzero(other & (1e-6 * self.norms[a, None] > D))
                for p in _blocks(len(i), self.X.shape[1]):
                    D[i[p], l[p]] = _squares(self.map(self.X[a[i[p]]], self.X[b[l[p]]]))
                yield a, b, other, D


def _product(P: Floats, Q: Floats, A: Floats | None) -> Floats:
    """(P - Q) @ A, in twice the precision for rows that cancel. None stands for the identity.

    np.longdouble would not do: it is float64 on some machines, and too short for 1e20 on x86.
    """
    V: Floats = P - Q
    if A is None:
        return V
    Y = V @ A
    rows = np.flatnonzero(np.abs(V) @ np.sqrt(_squares(A)) > 1e4 * np.sqrt(_squares(Y)))
    if len(rows):
        V, lost = _two_sum(P[rows], -np.broadcast_to(Q, P.shape)[rows])
        (V1, V2), (A1, A2) = _halves(V), _halves(A)
        rest = lost @ A + V2 @ A2
        total: Floats = np.zeros_like(rest)
        for column, row in zip(np.hstack([V1, V1, V2]).T, np.vstack([A1, A2, A1]), strict=True):
            total, lost = _two_sum(total, column[:, None] * row)
            rest += lost
        Y[rows] = total + rest
    return Y


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """a + b as rounded, and exactly what the rounding lost."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _halves(a: Floats) -> tuple[Floats, Floats]:
    """Two parts of 26 bits each, so that products of parts are exact."""
    wide = (2**27 + 1) * a
    high = wide - (wide - a)
    return high, a - high


def _lengths(X: Floats, a: Ints, b: Ints, A: Floats | None = None) -> Floats:
    return np.concatenate([np.empty(0), *map(_squares, _listed_root(X, a, b)(A))])


def _triangle(blocks: Iterable[Floats], width: int) -> Floats:
    R = np.empty((0, width))
    for block in blocks:
        R = np.asarray(np.linalg.qr(np.vstack([R, block]), mode="r"))
    return R


def _svd(blocks: Iterable[Floats], width: int) -> tuple[Floats, Floats]:
    return np.linalg.svd(_triangle(blocks, width), full_matrices=False)[1:]


def _blocks(count: int, width: int) -> list[slice]:
    step = max(TILE**2 // width, 2 * width)
    return [slice(start, start + step) for start in range(0, count, step)]


def _centre(X: Floats) -> Floats:
    """A central row. A sentinel drags the mean, and the medians miss a thin cloud of rows."""
    sample = X[:: 1 + len(X) // 1000]
    ranks = np.abs(sample - np.median(sample, axis=0)).argsort(axis=0).argsort(axis=0)
    return sample[ranks.max(axis=1).argmin()]


def _squares(V: Floats) -> Floats:
    return np.einsum("nd,nd->n", V, V)
