"""Other LMNN packages as solver functions. This file runs in each peer's own environment.

Every setting is the peer's default, but for the two that define the program.
"""

from typing import Any


def metric_learn(X: Any, y: Any, n_neighbors: int, mu: float) -> Any:
    from metric_learn import LMNN

    return LMNN(n_neighbors=n_neighbors, regularization=1 - mu).fit(X, y).components_


def pylmnn(X: Any, y: Any, n_neighbors: int, mu: float) -> Any:
    from pylmnn import LargeMarginNearestNeighbor

    model = LargeMarginNearestNeighbor(n_neighbors=n_neighbors, weight_push_loss=mu, random_state=0)
    return model.fit(X, y).components_


def mlpack(X: Any, y: Any, n_neighbors: int, mu: float, **options: Any) -> Any:
    from mlpack import lmnn

    # Seed 0 would mean the time of day. The binding hands every matrix back transposed.
    fit = lmnn(input_=X, labels=y, k=n_neighbors, regularization=mu, seed=1, **options)
    return fit["output"].T


def mlpack_fast(X: Any, y: Any, n_neighbors: int, mu: float) -> Any:
    """The settings of its authors' own timing: https://github.com/mlpack/mlpack/pull/1407."""
    return mlpack(X, y, n_neighbors, mu, optimizer="lbfgs", max_iterations=2000, update_interval=20)
