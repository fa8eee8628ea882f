"""No solver, and no compiled kernel, is believed."""

from dataclasses import replace

import numpy as np
import pytest
from lmnn_reference import blobs, confirm
from pairs_reference import confirm as confirm_pairs
from sklearn.exceptions import ConvergenceWarning

from lmnn_sdp import solve_lmnn, solve_mmc, solve_multi_metric_lmnn, solve_pola
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.geometry import kernels
from lmnn_sdp.geometry.frame import Frames
from lmnn_sdp.geometry.rounding import Rounded
from lmnn_sdp.losses import lmnn
from lmnn_sdp.losses.lmnn import LMNNProblem
from lmnn_sdp.programs import mmc_kernels as pair_kernels

X, y = blobs(45)
LMNNS = [solve_lmnn, solve_multi_metric_lmnn]


@pytest.mark.parametrize("solve", [*LMNNS, solve_mmc, solve_pola])
@pytest.mark.parametrize("offer", ["offer_primal", "offer_dual"])
def test_a_solver_that_lies_is_not_believed(solve, offer, monkeypatch):
    honest, lie = getattr(Monitor, offer), -1e9 if offer == "offer_primal" else 1e9

    def lying(monitor, value, point):
        honest(monitor, value + lie * (monitor.tol == 1e-9), point)

    monkeypatch.setattr(Monitor, offer, lying)
    with pytest.warns(ConvergenceWarning):
        result = solve(X, y, max_iter=1, tol=1e-9)
    assert result.status == "max_iter"
    assert all(row.lower_bound <= result.lower_bound for row in result.history)
    assert all(row.objective >= result.objective for row in result.history)
    confirm(X, y, result) if solve in LMNNS else confirm_pairs(result, X, y)


def test_a_bound_above_the_objective_is_an_internal_error(monkeypatch):
    monkeypatch.setattr(Frames, "bound", lambda *_: Rounded(1e9))
    with pytest.raises(RuntimeError, match=r"Internal error.*lies above the objective"):
        solve_lmnn(X, y)


def misses_impostors(collect):
    def faulty(*arguments):
        count, tile = collect(*arguments)
        return count // 2, tile

    return faulty


def overstates_distances(pair_distances):
    def faulty(A, B, a, b, out):
        pair_distances(A, B, a, b, out)
        out *= 1.001

    return faulty


@pytest.mark.parametrize("solve", LMNNS)
@pytest.mark.parametrize("crowded", [False, True])
@pytest.mark.parametrize(
    ("name", "fault"), [("collect", misses_impostors), ("pair_distances", overstates_distances)]
)
def test_a_faulty_kernel_is_an_internal_error(solve, crowded, name, fault, monkeypatch):
    if crowded:
        monkeypatch.setattr(lmnn, "BUDGET_TRIPLETS", 20_000)
        monkeypatch.setattr(lmnn, "BUDGET_PER_ROW", 1)
    monkeypatch.setattr(kernels, name, fault(getattr(kernels, name)))
    with pytest.raises(RuntimeError, match=r"Internal error.*plain NumPy"):
        solve(*blobs(1200, spread=0.5), max_iter=2)


def test_a_faulty_kernel_of_mmc_is_an_internal_error(monkeypatch):
    sound = pair_kernels.invert_tile
    monkeypatch.setattr(pair_kernels, "invert_tile", lambda tile, *rest: sound(1.01 * tile, *rest))
    with pytest.raises(RuntimeError, match=r"Internal error.*plain NumPy"):
        solve_mmc(*blobs(2000), max_iter=1)


def test_weights_on_impostors_that_escape_prove_nothing_by_either_route():
    result = solve_lmnn(X, y)
    problem = LMNNProblem(np.c_[X, y], y, result.targets, 0.5, 0.0)
    assert problem.lower_bound(result.dual.triplets, result.dual.weights) == 0
    plain = LMNNProblem(X, y, result.targets, 0.5, 0.0)
    survey = plain.survey(plain.whitened(result.L), 0.1)
    survey = replace(survey, working_set=problem._working_set(survey.working_set))
    weights = plain.weights_on(survey.working_set, result.dual)
    assert weights.sum() > 1 and problem.prove(survey, weights).bound == 0
