"""An augmented Lagrangian method on the factor L: search, descend on the working set, certify.

Far from the optimum it descends a smoothed loss, tethered to the point of the last search. Once
L moves little it updates the multipliers, which become the dual weights, and sharpens the hinge.
"""

from dataclasses import dataclass

import numpy as np

from lmnn_sdp._limits import afford
from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.core.monitor import Monitor
from lmnn_sdp.losses.lmnn import LMNNProblem, Survey
from lmnn_sdp.losses.working_set import PairList
from lmnn_sdp.result import Status, TripletDual

from .curvature import estimate_curvature
from .factor import Factor, trimmed
from .lbfgs import lbfgs
from .smoothed import SmoothedLoss

# How far beyond each perimeter a search collects: wider means fewer searches, dearer steps.
WIDEN, WIDEST = 0.15, 2.0
# Pairs a row: a smaller working set makes the next search wider, a larger one narrower.
FEW, MANY = 4, 30
# First width of the hinge's rounded corner, in units of the margin.
SMOOTHING = 0.4
# Nearly separable classes have weights far below mu, for which that corner is too stiff. It widens
# to this share of mu / the mean weight, up to a limit.
SOFTEN, SOFTEST = 0.1, 20.0
# First weight of the tether |L - L at the last search|^2, relative to the pull term.
TETHER = 0.2
# Relative movement of L since the last search above which the working set is stale.
FAR = 0.1
# Relative movement in one descent below which the multipliers are updated.
RECENTRE = 0.3
# A relative rise in the objective above which a round is undone.
SETBACK = 0.02
# A descent ends when the gradient has shrunk by this factor, or after this many steps.
REDUCTION = 0.2
STEPS = 30
# Multiplier updates between two searches, at most.
UPDATES = 15
# The rounded corner of the hinge narrows by this factor while its error dominates the gap.
SHARPEN = 0.6
# Rounds without a gain of a tenth in the gap: before float64 takes over, and before giving up.
SINGLE_PATIENCE = 4
PATIENCE = 25
# A relative gain in one round below which the objective has levelled off.
LEVEL = 1e-3
# Operations before a descent's first step, in units of the width cubed.
DESCENT_WORK = 100


@dataclass
class Start:
    """Where a solver begins: L, and what is known of the weights and the pair counts there."""

    L: Floats
    dual: TripletDual | None = None
    counts: Ints | None = None


def solve_alm(
    problem: LMNNProblem,
    start: Start,
    monitor: Monitor,
    *,
    fixed_rank: bool = False,
    goal: float = 0.0,
    patience: int = PATIENCE,
    until_level: bool = False,
) -> Status | None:
    """Run until the monitor is done or the gap is below `goal`.

    With `fixed_rank` the program is not convex: stop at a stationary point, and prove nothing.
    With `until_level`, stop once a round gains less than LEVEL and no row is crowded.
    """
    state = _Descent(problem, start, monitor, max(goal, monitor.tol), fixed_rank)
    best, idle = np.inf, 0
    while True:
        before = monitor.objective if state.last else np.inf
        survey = state.search()
        monitor.record()
        if monitor.done or monitor.gap <= goal:
            return None
        level = 0 < before - monitor.objective < LEVEL * monitor.objective
        if until_level and level and not survey.crowded:
            return None
        if fixed_rank and state.settled:
            return Status.STATIONARY
        progress = monitor.objective if fixed_rank else monitor.objective - monitor.lower_bound
        gained = progress < (1 - monitor.tol if fixed_rank else 0.9) * best
        best, idle = (progress, 0) if gained else (best, idle + 1)
        if idle >= patience:
            return Status.MEMORY_BUDGET if survey.crowded else Status.STALLED
        if idle >= SINGLE_PATIENCE:
            state.dtype = np.dtype(np.float64)
        state.descend(survey)
        if monitor.done:
            monitor.record()
            return None


class _Descent:
    def __init__(
        self, problem: LMNNProblem, start: Start, monitor: Monitor, tol: float, fixed_rank: bool
    ) -> None:
        self.problem, self.start, self.monitor, self.tol = problem, start, monitor, tol
        self.fixed_rank, self.L, self.counts = fixed_rank, start.L, start.counts
        self.dtype = np.dtype(np.float32 if problem.rows.compiled and tol > 1e-5 else np.float64)
        self.widen, self.smoothing, self.sharpened = WIDEN, SMOOTHING, False
        self.tether, self.settled, self.updated = TETHER, False, start.dual is not None
        self.loss: SmoothedLoss | None = None
        self.centres: Floats = np.zeros(0)
        self.guards = PairList(problem.rows, [])
        self.last: tuple[Survey, Floats] | None = None
        self.expected = np.inf

    def search(self) -> Survey:
        """Find the true objective at L, and move the multipliers to the new working set."""
        problem, monitor = self.problem, self.monitor
        survey = problem.survey(
            self.L,
            self.widen,
            smoothing=self.smoothing,
            expected=self.counts,
            also=self.guards,
            seconds=monitor.search_seconds,
        )
        monitor.offer_primal(survey.objective, survey.query.maps)
        per_row = survey.counts.sum() / (survey.query.reach > 0).sum()
        if per_row < FEW:
            self.widen = min(1.6 * self.widen, WIDEST)
        elif per_row > MANY:
            self.widen = max(self.widen / 1.3, WIDEN)
        if self.last is not None:
            survey = self._judge(survey, *self.last)
        self.last = survey, self.L
        pairs = survey.working_set
        if not self.updated:
            self.centres = np.zeros((len(pairs), pairs.targets.shape[1]), self.dtype)
        elif self.loss is not None:
            self.centres = pairs.carried(self.loss.set, self.loss.centres)
        elif self.start.dual is not None:
            self.centres = problem.weights_on(pairs, self.start.dual)
        if survey.crowded or (self.loss is None and self.updated):
            self._certify(survey, self.centres)
        self.loss, self.counts = None, survey.counts
        return survey

    def descend(self, survey: Survey) -> None:
        """Work on one working set, until it is stale or its own gap is closed."""
        problem, monitor = self.problem, self.monitor
        self.loss = loss = SmoothedLoss(problem, survey, self.centres.astype(self.dtype), self.L)
        offset, scale = survey.objective - loss.loss, max(survey.objective, 1.0)
        S, moved = np.diag(problem.pull) - loss.gram(), 0.0
        for _ in range(UPDATES):
            step, converged, gradient = self._minimise(loss, S)
            moved += step
            S = np.diag(problem.pull) - loss.gram()
            weight, slope = loss.total_weight(), float(np.sum(self.L @ S * self.L))
            # The working set's gap has two sources: the rounded hinge, and G exceeding I.
            rounding = loss.loss - weight - slope
            if self.fixed_rank:
                excess = gradient * float(np.linalg.norm(self.L)) / 2
            else:
                excess = slope + weight * (1 - 1 / (1 - np.linalg.eigvalsh(S).min(initial=0.0)))
            self.settled = rounding + excess < (0.6 if survey.crowded else 0.9) * self.tol * scale
            if step < RECENTRE:
                loss.recentre()
                self.updated = True
                if converged and not self.settled and rounding > 0.4 * abs(excess):
                    self.smoothing, self.sharpened = SHARPEN * self.smoothing, True
                elif not (self.sharpened or survey.crowded) and weight > 0:
                    soft = SOFTEN * problem.mu * np.count_nonzero(loss.weights) / weight
                    self.smoothing = min(max(soft, SMOOTHING), SOFTEST)
                loss.sigma = problem.mu / self.smoothing
            if self.settled or moved > FAR or monitor.time_left <= 0:
                break
        self.expected = loss.loss + offset
        if not survey.crowded and (self.updated or monitor.time_left <= 0):
            self._certify(survey, loss.weights)
        if self.settled and not self.fixed_rank:
            self.L = trimmed(self.L, S, estimate_curvature(loss))

    def _minimise(self, loss: SmoothedLoss, S: Floats) -> tuple[float, bool, float]:
        """One descent. Returns L's relative movement, whether it converged, and |gradient|."""
        afford(DESCENT_WORK * S.size * S.shape[1])
        factor = Factor(self.L, S, estimate_curvature(loss), self.tether, self.fixed_rank)
        anchor, tether = factor.L, self.tether

        def tethered(L: Floats) -> tuple[float, Floats]:
            value, gradient = loss(L)
            shift = L - anchor
            return value + tether * float(np.vdot(shift, shift)), gradient + 2 * tether * shift

        size = max(float(np.linalg.norm(anchor)), 1e-3)
        steps = lbfgs(tethered, anchor, factor.precondition, size / 3)
        norms: list[float] = []
        for L, _, gradient in steps:
            self.L = L.astype(np.float64)
            norms.append(float(np.linalg.norm(gradient)))
            if len(norms) > STEPS or (len(norms) > 3 and norms[-1] < REDUCTION * norms[0]):
                break
            if self.monitor.time_left <= 0:
                break
        return float(np.linalg.norm(self.L - anchor)) / size, len(norms) <= STEPS, norms[-1]

    def _judge(self, survey: Survey, last: Survey, last_L: Floats) -> Survey:
        """As in a trust region: hold L closer if the working set promised more than came true.

        Each row's worst surprise then stays for good, as a guard. Without guards a class with no
        impostor nearby collapses again and again. A step that raised the objective is undone.
        """
        missed, promised = survey.objective - self.expected, abs(last.objective - self.expected)
        if missed < max(0.3 * promised, 0.1 * self.tol * survey.objective):
            self.tether /= 4
        elif missed > max(0.5 * promised, 0.5 * self.tol * survey.objective):
            self.tether, self.settled = 4 * max(self.tether, 0.02), False
            if last.counts.sum() < MANY * len(last.counts):
                self.widen = min(1.6 * self.widen, WIDEST)
            surprises = survey.working_set.worst_outside(last.working_set, self.L)
            self.guards = self.guards.joined(surprises)
            if survey.objective > (1 + SETBACK) * last.objective:
                self.L, self.smoothing = last_L, last.query.smoothing
                if not survey.crowded and len(survey.working_set) < 2 * MANY * len(last.counts):
                    surprises = survey.working_set
                return self.problem.extended(last, surprises)
        return survey

    def _certify(self, survey: Survey, weights: Floats) -> None:
        if not self.fixed_rank:
            proof = self.problem.prove(survey, weights)
            self.monitor.offer_dual(proof.bound, proof)
