"""POLA by an augmented Lagrangian, whose subproblems are solved by semismooth Newton steps.

The hinges, the cone M ⪰ 0 and the limit b >= 1 each get a multiplier. POLA's bound squares the
error in stationarity in the units of X, where it can be huge; Newton steps drive that error to
rounding, which first-order steps on unscaled data do not.

A point is one vector: the whitened matrix N, flattened, and then b - 1.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from lmnn_sdp._limits import OutOfTime, afford, time_limit
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.core.patience import Patience
from lmnn_sdp.geometry.linalg import psd_factor
from lmnn_sdp.geometry.pair_operator import pair_operator
from lmnn_sdp.programs.pola import NEGLIGIBLE, POLAProblem, Scaling, Start
from lmnn_sdp.result import Status

# The first hinge penalty, in units of the weight that moves a typical pair by 1, and at most in
# units of C: fewer rounds against harder subproblems.
FIRST_PENALTY, FIRST_PENALTY_OF_C = 10.0, 0.3
# The penalty's growth a round, and after a round of at most `EASY_CG_STEPS`.
GROWTH, FAST_GROWTH, EASY_CG_STEPS = 2.5, 10.0, 30
# The cone's penalty over the hinges', for each pair on its margin: the pace of the two multipliers.
CONE_BALANCE = 100.0
# A subproblem ends when a step would gain this share of what the multipliers are about to.
INNER_SHARE = 0.05
MAX_NEWTON_STEPS = 12
# Conjugate gradients: the quality of a Newton step against its cost.
CG_TOLERANCE, MAX_CG_STEPS = 0.03, 100
# Curvature is taken from at most this many pairs for each unknown, and never fewer than the second.
MANY_PAIRS_EACH, CURVATURE_PAIRS = 10, 20_000
# A line search ends when the slope has shrunk to this share.
SLOPE_SHARE, MAX_TRIALS = 0.3, 30
# The share of `tol` spent on the reward, and its most as a share of the pull: room for error in
# the weights against a bias in the metric.
REWARD_SHARE, MAX_REWARD = 0.2, 0.01
# Rounds without a smaller gap before giving up.
PATIENCE = 13


class _Trial(NamedTuple):
    """A point, its hinge arguments, and the multipliers that an update there would give."""

    point: Floats
    violations: Floats
    weights: Floats
    cone: Floats
    cone_values: Floats
    cone_vectors: Floats


class _State(NamedTuple):
    """What one round hands the next. `point` and `cone` are along the principal axes, unscaled."""

    point: Floats
    weights: Floats
    cone: Floats


class _Subproblem:
    """The augmented Lagrangian for fixed multipliers, in coordinates that suit its penalty."""

    def __init__(self, problem: POLAProblem, state: _State, penalty: float, slack: float) -> None:
        self.problem, self.weights, self.penalty = problem, state.weights, penalty
        self.d = len(problem.axes.variances)
        n_curved = len(self.on_margin(state.weights)) if state.weights.any() else len(state.weights)
        stiffness = penalty * max(n_curved, self.d)
        scaling = Scaling(problem, stiffness)
        self.rows, self.basis = scaling.rows, scaling.basis
        # One pass over the pairs, and one eigendecomposition.
        self.work = self.d**2 * (2 * min(len(problem.pairs), 2 * len(self.rows)) + 16 * self.d)
        afford(2 * self.work)
        self.operator = pair_operator(self.rows, problem.pairs)
        self.ridge = np.append(scaling.ridge, 1.0)
        self.units = np.sqrt(self.ridge)
        self.start, self.cone = state.point / self.units, state.cone * self.units
        self.cone_penalty = np.full_like(self.ridge, CONE_BALANCE * stiffness)
        self.cone_penalty[-1] = CONE_BALANCE * (1 + stiffness)
        self.reward = self._reward(slack)
        self.cg_steps = 0

    def matrix(self, point: Floats) -> Floats:
        return point[:-1].reshape(self.d, self.d)

    def state(self, trial: _Trial) -> _State:
        return _State(trial.point * self.units, trial.weights, trial.cone / self.units)

    def _reward(self, cost: float) -> Floats:
        """A relief of the similar pairs' pull that costs the bound about `cost`.

        The weights that result pull slightly more than stationarity asks, which puts them strictly
        inside their cone. An error smaller than that surplus then costs the bound nothing.
        """
        pull = self.weights * (self.problem.signs > 0)
        scatter = np.append(self.operator.scatter(pull), 0.0)
        return scatter * cost / max(scatter @ self.start, pull.sum(), cost / MAX_REWARD)

    def at(self, point: Floats, violations: Floats | None = None) -> _Trial:
        afford(self.work)
        if violations is None:
            distances = self.operator.distances(self.matrix(point))
            violations = self.problem.violations(distances, 1 + point[-1])
        weights = np.clip(self.weights + self.penalty * violations, 0, self.problem.C)
        shifted = self.cone - self.cone_penalty * point
        values, vectors = np.linalg.eigh(self.matrix(shifted))
        cone = np.append((vectors * np.maximum(values, 0)) @ vectors.T, max(shifted[-1], 0))
        return _Trial(point, violations, weights, cone, values, vectors)

    def on_margin(self, weights: Floats) -> Ints:
        return np.flatnonzero((weights > 0) & (weights < self.problem.C))

    def multiplier_gain(self, trial: _Trial) -> float:
        hinges = np.sum((trial.weights - self.weights) ** 2) / self.penalty
        return (hinges + np.sum((trial.cone - self.cone) ** 2 / self.cone_penalty)) / 2

    def dual_estimate(self, trial: _Trial) -> float:
        """The bound that the new weights would prove if the subproblem were solved exactly."""
        penalty = self.ridge @ trial.point**2 / 2
        return penalty + trial.weights @ trial.violations - trial.cone @ trial.point

    def gradient(self, trial: _Trial) -> Floats:
        signed = trial.weights * self.problem.signs
        return self._own_gradient(trial) + np.append(self.operator.scatter(signed), -signed.sum())

    def _own_gradient(self, trial: _Trial) -> Floats:
        return self.ridge * trial.point - self.reward - trial.cone

    def newton_direction(self, trial: _Trial, gradient: Floats) -> Floats:
        """Solved in the eigenvectors Q of the cone's multiplier, where its Hessian is diagonal."""
        Q, ridge = trial.cone_vectors, self.matrix(self.ridge)
        curved = self.on_margin(trial.weights)
        stride = 1 + len(curved) // max(CURVATURE_PAIRS, MANY_PAIRS_EACH * self.d**2 // 2)
        operator = pair_operator(self.rows @ Q, self.problem.pairs[curved[::stride]])
        penalty = self.penalty * stride
        slopes = np.append(_projection_slopes(trial.cone_values), trial.cone[-1] > 0)
        # The damping gives the step a length where no pair is on its margin.
        diagonal = self.cone_penalty * slopes + 1e-6 * self.penalty

        def hessian_times(step: Floats) -> Floats:
            afford(self.work)
            self.cg_steps += 1
            N = self.matrix(step)
            changes = penalty * (operator.distances(N) - step[-1])
            curvature = operator.scatter(changes) + Q.T @ (ridge * (Q @ N @ Q.T)) @ Q
            return diagonal * step + np.append(curvature, step[-1] - changes.sum())

        squares = Q**2
        estimate = penalty * operator.curvature() + squares.T @ ridge @ squares
        scale = diagonal + np.append(estimate, 1 + self.penalty * len(curved))
        shape = (len(gradient),) * 2
        step = cg(
            LinearOperator(shape, hessian_times, dtype=float),
            -np.append(Q.T @ self.matrix(gradient) @ Q, gradient[-1]),
            M=LinearOperator(shape, lambda residual: residual / scale, dtype=float),
            rtol=CG_TOLERANCE,
            maxiter=MAX_CG_STEPS,
        )[0]
        N = Q @ self.matrix(step) @ Q.T
        return np.append((N + N.T) / 2, step[-1])

    def line_search(self, start: _Trial, direction: Floats, slope: float) -> _Trial:
        """Follows the slope, since near the end the value changes by less than its rounding."""
        distances = self.operator.distances(self.matrix(direction))
        changes = self.problem.signs * (distances - direction[-1])
        low, low_slope, high, high_slope = 0.0, slope, 1.0, 0.0
        length, best = 1.0, start
        for _ in range(MAX_TRIALS):
            trial = self.at(start.point + length * direction, start.violations + length * changes)
            new_slope = self._own_gradient(trial) @ direction + trial.weights @ changes
            if abs(new_slope) <= -SLOPE_SHARE * slope or (new_slope <= 0 and length == 1):
                return trial
            if new_slope < 0:
                low, low_slope, best = length, new_slope, trial
            else:
                high, high_slope = length, new_slope
            length = low + (high - low) * np.clip(low_slope / (low_slope - high_slope), 0.1, 0.9)
        return best


def _projection_slopes(values: Floats) -> Floats:
    """The derivative of the PSD projection in its argument's eigenvectors, entry by entry."""
    sizes = np.abs(values)[:, None] + np.abs(values)
    positive = np.maximum(values, 0)
    return (positive[:, None] + positive) / np.where(sizes > 0, sizes, 1)


def refusal(program: POLAProblem) -> None:
    return None


def solve(problem: POLAProblem, start: Start, monitor: Monitor) -> Status | None:
    variances, size = problem.axes.variances, len(problem.axes.variances) ** 2
    K = start.L @ problem.axes.directions
    state = _State(np.append(K.T @ K, start.threshold - 1), start.weights, np.zeros(size + 1))
    penalty = FIRST_PENALTY_OF_C * problem.C
    # Few pairs for each unknown can often all be satisfied, by weights far below C.
    if len(problem.pairs) < MANY_PAIRS_EACH * size / 2:
        penalty = 1 / max(variances.sum() ** 2 / FIRST_PENALTY, 1 / penalty)
    patience = Patience(PATIENCE, 0.99)
    while not monitor.done:
        subproblem = _Subproblem(problem, state, penalty, REWARD_SHARE * _allowance(monitor))
        trial, solved = _minimise(subproblem, monitor)
        state = subproblem.state(trial)
        monitor.record()
        if solved:
            penalty *= FAST_GROWTH if subproblem.cg_steps <= EASY_CG_STEPS else GROWTH
        if patience.runs_out(monitor.gap, counts=penalty > problem.C or not solved):
            return Status.STALLED
    return None


def _allowance(monitor: Monitor) -> float:
    return monitor.tol * max(monitor.objective, 1)


def _minimise(subproblem: _Subproblem, monitor: Monitor) -> tuple[_Trial, bool]:
    """The end of one subproblem, and whether it was solved before the limit on steps."""
    trial = subproblem.at(subproblem.start)
    for step in range(1, MAX_NEWTON_STEPS + 1):
        try:
            gradient = subproblem.gradient(trial)
            direction = subproblem.newton_direction(trial, gradient)
            slope = float(gradient @ direction)
            if slope < 0:
                trial = subproblem.line_search(trial, direction, slope)
        except OutOfTime:
            with time_limit(lambda: np.inf):
                _offer(subproblem, trial, monitor)
            raise
        solved = -slope <= INNER_SHARE * subproblem.multiplier_gain(trial)
        if solved or step == MAX_NEWTON_STEPS or monitor.done:
            _offer(subproblem, trial, monitor)
            # Once the multipliers are good enough, only more exact steps can close the gap.
            shortfall = monitor.objective - subproblem.dual_estimate(trial)
            if monitor.done or shortfall > _allowance(monitor) / 2:
                break
    return trial, solved


def _offer(subproblem: _Subproblem, trial: _Trial, monitor: Monitor) -> None:
    problem, K = subproblem.problem, psd_factor(subproblem.matrix(trial.point), NEGLIGIBLE)
    primal = problem.rescaled(K @ subproblem.basis.T, 1 + max(trial.point[-1], 0))
    monitor.offer(primal)
    monitor.offer_dual(trial.weights)
    if monitor.lower_bound < subproblem.dual_estimate(trial) - _allowance(monitor):
        # The reward misses pairs without weight, yet a far row's may be all that holds a direction.
        similar = problem.signs > 0
        least = REWARD_SHARE * _allowance(monitor) / (primal[1] * similar.sum())
        weights = np.maximum(trial.weights, min(least, problem.C) * similar)
        monitor.offer_dual(weights)
