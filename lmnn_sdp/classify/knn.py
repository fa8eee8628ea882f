"""The k-nearest-neighbour vote. A tied vote drops its farthest neighbour until it is decided."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lmnn_sdp._types import Ints
from lmnn_sdp._validation import check_features, check_integer, encode_labels

from ._reference import Reference


def knn_predict(
    X_train: ArrayLike,
    y_train: ArrayLike,
    X_test: ArrayLike | None = None,
    *,
    n_neighbors: int = 3,
    L: ArrayLike | None = None,
    partition: ArrayLike | None = None,
    search: str = "auto",
) -> np.ndarray:
    """Label rows by the vote of their nearest training rows.

    Parameters
    ----------
    X_train, y_train : array-like of shapes (n, d) and (n,)
    X_test : array-like of shape (m, d), optional
        Without it, each training row is labelled by the others (leave-one-out).
    n_neighbors : int, default=3
        A tied vote drops its farthest neighbour until it is decided. Between rows at the same
        distance, the lower index is the nearer.
    L : array-like of shape (rank, d) or (parts, rank, d), optional
        The learned map, or one for each part. The default is the Euclidean metric.
    partition : array-like of shape (n,), optional
        Each training row's part: the distance to row b uses ``L[partition[b]]``.
    search : {"auto", "ball-tree", "brute"}, default="auto"
        All are exact and give the same answer.

    Returns
    -------
    ndarray of shape (m,)
        Labels from `y_train`.

    Examples
    --------
    >>> knn_predict([[0], [1], [5], [6]], ["a", "a", "b", "b"], [[2], [4]]).tolist()
    ['a', 'b']
    """
    reference = Reference(X_train, L, partition, search)
    n, d = reference.X.shape
    classes, codes = encode_labels(y_train, n)
    k = check_integer("n_neighbors", n_neighbors, 1)
    if X_test is not None:
        rows, _ = reference.nearest(check_features(X_test, d), k)
    elif n > 1:
        rows, _ = reference.nearest_others(k)
    else:
        raise ValueError("Leave-one-out needs at least two training rows.")
    return classes[vote(codes[rows])]


def vote(labels: Ints) -> Ints:
    """The winner of each row of `labels`, whose columns run from nearest to farthest.

    Dropping neighbours until one label leads leaves the longest prefix with a sole leader, and a
    label becomes sole leader only by passing the best count so far.
    """
    winner, best = labels[:, 0].copy(), np.ones(len(labels), np.intp)
    for column in range(1, labels.shape[1]):
        count = (labels[:, : column + 1] == labels[:, column, None]).sum(axis=1)
        leads = count > best
        winner[leads], best[leads] = labels[leads, column], count[leads]
    return winner
