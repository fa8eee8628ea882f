"""The five programs: how the benchmark states each, who can solve it, and its proof."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import joblib
import numpy as np

import lmnn_sdp
from lmnn_sdp.geometry.layout import worth_compiling
from lmnn_sdp.geometry.pair_operator import LaplacianOperator
from lmnn_sdp.geometry.targets import find_targets
from lmnn_sdp.losses.lmnn import LMNNProblem
from lmnn_sdp.programs.kernel import fit_kernel_map, target_space
from lmnn_sdp.programs.mmc import MMCProblem
from lmnn_sdp.programs.pola import POLAProblem
from lmnn_sdp.programs.similarity import ClassPairs, ListedPairs

from ..._types import Floats, Ints
from ..._validation import check_integer
from ._data import Data, gaussian_classes


class Program(NamedTuple):
    """The public `function` that solves it, its own `solvers`, and the `settings` of a problem."""

    function: str
    solvers: tuple[str, ...]
    settings: Mapping[str, Any]


# Enough rows to take the compiled kernels' path, and so to load them.
WARM_UP_ROWS = 1500
# Tight enough for a solver to take a step, and loose enough that few are needed.
WARM_UP_TOL, WARM_UP_STEPS = 0.1, 20

_CONIC = ("scs", "clarabel")
_LMNN_SOLVERS = ("alm", "interior-point", "subgradient", *_CONIC)
_LMNN = {"n_neighbors": 3, "mu": 0.5, "regularization": 0.0}
# All pairs would put every size but the smallest out of the conic solvers' reach.
_PAIRS = {"pairs_per_row": 5}

PROGRAMS = {
    "lmnn": Program("solve_lmnn", _LMNN_SOLVERS, _LMNN),
    # Pooling keeps a class with fewer rows than features from making the program degenerate.
    "multi-metric": Program(
        "solve_multi_metric_lmnn", ("alm", "subgradient", *_CONIC), _LMNN | {"pooling": 0.5}
    ),
    # By default there are twice as many landmarks as features, so that the program grows with d.
    "kernel": Program(
        "solve_kernel_lmnn",
        _LMNN_SOLVERS,
        _LMNN | {"regularization": 1.0, "kernel": "rbf", "gamma": "scale", "n_landmarks": None},
    ),
    "mmc": Program(
        "solve_mmc", ("power", *_CONIC), _PAIRS | {"diagonal": False, "regularization": 0.0}
    ),
    "pola": Program("solve_pola", ("alm", "online", *_CONIC), _PAIRS | {"C": 1.0}),
}


class Problem:
    """One program on some rows. `changes` replace those of its settings that they name."""

    def __init__(self, program: str, data: Data, changes: Mapping[str, Any] = {}) -> None:
        self.program, self.data = program, data
        defaults = PROGRAMS[program].settings
        self.settings = {name: changes.get(name, value) for name, value in defaults.items()}
        self.fingerprint = joblib.hash((program, data.fingerprint, repr(self.settings)))
        self.y: Ints | None = data.y
        if program == "kernel" and self.settings["n_landmarks"] is None:
            self.settings["n_landmarks"] = 2 * data.X.shape[1]
        if "pairs_per_row" in self.settings:
            count = check_integer("pairs_per_row", self.settings.pop("pairs_per_row"), 1)
            pairs = ClassPairs(data.y).sample(count * len(data.y), np.random.RandomState(0))
            self.settings |= pairs._asdict()
            self.y = None

    @cached_property
    def explicit(self) -> tuple[Floats, dict[str, Any]]:
        """The rows and settings with nothing left to derive: what a user's solver is given."""
        X, y, settings = self.data.X, self.data.y, dict(self.settings)
        if self.y is None:
            return X, settings
        space = X
        if self.program == "kernel":
            kernel, gamma, count = map(settings.pop, ("kernel", "gamma", "n_landmarks"))
            kernel_map = fit_kernel_map(X, kernel, gamma, 3, 1, count, 0)
            X = kernel_map.coordinates(X)
            space = target_space(kernel_map, self.data.X, X)
        if self.program == "multi-metric":
            settings["partition"] = y
        return X, settings | {"targets": find_targets(space, y, settings["n_neighbors"])}

    @cached_property
    def _proof(self) -> Any:
        X, settings = self.explicit
        if self.y is not None:
            program = {name: value for name, value in settings.items() if name != "n_neighbors"}
            return LMNNProblem(X, self.y, **program)
        pairs = ListedPairs(settings["similar"], settings["dissimilar"])
        if self.program == "pola":
            return POLAProblem(X, pairs, settings["C"])
        return MMCProblem(X, pairs, settings["diagonal"], settings["regularization"])

    def objective(self, L: Any, threshold: float | None) -> float:
        L, d = np.asarray(L, dtype=float), self.explicit[0].shape[1]
        parts = (self.data.y.max() + 1,) if self.program == "multi-metric" else ()
        if L.ndim < 2 or L.shape[:-2] != parts or L.shape[-1] != d:
            wanted = ", ".join(map(str, (*parts, "rank", d)))
            raise ValueError(f"L must have shape ({wanted}), not {L.shape}")
        if not np.isfinite(L).all():
            raise ValueError("L holds NaN or infinity")
        if self.program != "pola":
            return float(self._proof.objective(L))
        if threshold is None:
            raise ValueError("POLA needs a 'threshold' beside 'L'")
        return float(self._proof.objective(L, threshold))

    def lower_bound(self, dual: Any) -> float:
        if self.y is None:
            return float(self._proof.lower_bound(np.asarray(dual, dtype=float)))
        triplets, weights = (
            dual if isinstance(dual, tuple | list) else (dual.triplets, dual.weights)
        )
        return float(self._proof.lower_bound(np.asarray(triplets), np.asarray(weights)))


def solver_function(program: str) -> Callable[..., Any]:
    return getattr(lmnn_sdp, PROGRAMS[program].function)


def warm_up(program: str, options: Mapping[str, Any], n: int, d: int) -> None:
    """Load the modules and kernels that a solve of this size needs, by a few steps on others."""
    steps = [(30, options)]
    if program != "mmc" and worth_compiling(n * n, 2 * d if program == "kernel" else d):
        if program == "pola":
            operator = LaplacianOperator(np.eye(2), np.array([[0, 1]]))
            operator.scatter(operator.distances(np.eye(2)))
        else:
            steps.append((WARM_UP_ROWS, {"solver": "auto"}))
    for rows, solver in steps:
        problem = Problem(program, gaussian_classes(rows, 3, classes=2))
        limits = {"tol": WARM_UP_TOL, "max_iter": WARM_UP_STEPS}
        solver_function(program)(problem.data.X, problem.y, **problem.settings, **solver, **limits)
