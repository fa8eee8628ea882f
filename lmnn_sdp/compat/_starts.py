"""The matrices that `prior` and `init` name."""

from typing import Any

import numpy as np
from sklearn.datasets import make_spd_matrix
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils import check_random_state

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp._validation import check_map, warn
from lmnn_sdp.api._penalty import PenaltyChoice

from ._base import check_rank, padded
from ._inputs import points_among
from ._whitening import covariance_whitening
from .exceptions import NonPSDError

METRICS = ("identity", "covariance", "random")
MAPS = ("auto", "pca", "identity", "random", "lda")


def named_metric(name: str, given: Any, X: Floats, random_state: Any, *tuples: Ints) -> Floats:
    """The name "covariance" means the inverse covariance of the tuples' distinct points."""
    d = X.shape[1]
    if not isinstance(given, str) and np.ndim(given) == 2:
        try:
            return np.asarray(PenaltyChoice(d, "logdet", 1.0, given, False).prior)
        except ValueError as error:
            kind = NonPSDError if "PSD" in str(error) else ValueError
            raise kind(str(error).replace("prior", name)) from None
    if not (isinstance(given, str) and given in METRICS):
        raise ValueError(f"{name} must be one of {METRICS} or a ({d}, {d}) matrix, not {given!r}.")
    if given != "covariance":
        return make_spd_matrix(d, random_state=random_state) if given == "random" else np.eye(d)
    L = covariance_whitening(points_among(X, *tuples))
    if len(L) < d:
        fault = f"{name}='covariance' is singular: the points span {len(L)} of {d} dimensions."
        if name == "prior":
            raise np.linalg.LinAlgError(
                f"{fault} Use prior='identity', or reduce the features with PCA."
            )
        warn(f"{fault} Its pseudo-inverse is used.")
    return L.T @ L


def rank_of(init: Any, n_components: Any, d: int, classes: bool = True) -> int:
    """The number of rows of the map that these two arguments ask for."""
    rank, names = check_rank(n_components, d), MAPS if classes else MAPS[:-1]
    if isinstance(init, str) and init in names:
        return rank
    if np.ndim(init) != 2:
        raise ValueError(f"init must be one of {names} or a matrix, not {init!r}.")
    rows = len(check_map("init", init, d))
    if rows > d or (n_components is not None and rows != rank):
        raise ValueError(f"init has {rows} rows, for {d} features and n_components={n_components}.")
    return rows


def first_map(init: Any, n_components: Any, X: Floats, codes: Ints | None, seed: Any) -> Floats:
    """Where a local search starts. `codes` is None for a regression."""
    (n, d), directions = X.shape, 0 if codes is None else codes.max()
    rank = rank_of(init, n_components, d, codes is not None)
    if not isinstance(init, str):
        return np.array(init, np.float64)
    if init == "auto":
        init = "lda" if rank <= directions else "pca" if rank < min(n, d) else "identity"
    if init == "lda":
        return padded(LinearDiscriminantAnalysis().fit(X, codes).scalings_.T[:rank], rank)
    if init == "pca":
        return padded(PCA(min(rank, n), random_state=seed).fit(X).components_, rank)
    return np.eye(rank, d) if init == "identity" else check_random_state(seed).randn(rank, d)
