"""How the benchmark states each program of the registry, and its proof."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import joblib
import numpy as np

import lmnn_sdp
from lmnn_sdp.core.registry import PROGRAMS, load
from lmnn_sdp.geometry.layout import worth_compiling
from lmnn_sdp.geometry.pair_operator import LaplacianOperator
from lmnn_sdp.geometry.targets import find_targets
from lmnn_sdp.programs.kernel import fit_kernel_map, target_space
from lmnn_sdp.programs.similarity import ClassPairs

from ..._types import Floats, Ints
from ..._validation import check_integer
from ._data import Data, gaussian_classes

# Enough rows to take the compiled kernels' path, and so to load them.
WARM_UP_ROWS = 1500
# Tight enough for a solver to take a step, and loose enough that few are needed.
WARM_UP_TOL, WARM_UP_STEPS = 0.1, 20

# All pairs would put every size but the smallest out of the conic solvers' reach.
PAIRS_PER_ROW = 5


def default_solvers(program: str) -> list[str]:
    return [name for name in (*PROGRAMS[program].solvers, "scs", "clarabel") if name != "auto"]


def default_settings(program: str) -> dict[str, Any]:
    entry = PROGRAMS[program]
    return ({} if entry.given == "labels" else {"pairs_per_row": PAIRS_PER_ROW}) | {
        **entry.settings
    }


class Problem:
    """One program on some rows. `changes` replace those of its settings that they name."""

    def __init__(self, program: str, data: Data, changes: Mapping[str, Any] = {}) -> None:
        self.program, self.data = program, data
        defaults = default_settings(program)
        self.settings = {name: changes.get(name, value) for name, value in defaults.items()}
        self.fingerprint = joblib.hash((program, data.fingerprint, repr(self.settings)))
        self.y: Ints | None = data.y
        # By default there are twice as many landmarks as features, so the program grows with d.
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
        return load("api", PROGRAMS[self.program].module).state(X, self.y, **settings)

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
        return float(self._proof.lower_bound(dual))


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
