"""Whatever can be timed on a problem: our solvers, the peers, a user's function, the sweep."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import joblib

from . import _peers
from ._process import Job
from ._programs import Problem, solver_function, warm_up
from ._sweep import fastest_sweep

SWEEP = "sweep"
# After a solver's name, this asks for every constraint at once, with no working set.
FULL = ":full"


@dataclass(frozen=True)
class Entrant:
    """`job(problem, tol, seconds, threads)` is the call to time.

    `method` changes with the code behind `name`. One that is not `clocked`, by a `max_time` of its
    own, is killed at the time limit with no grace. `own` marks this package's solvers.
    """

    name: str
    job: Callable[[Problem, float, float, int], Job]
    method: str = ""
    clocked: bool = True
    own: bool = False


def entrant(solver: str | Callable[..., Any]) -> Entrant:
    """The entrant for a function, for ``FILE.py:FUNCTION``, or for a solver's or a peer's name."""
    if callable(solver):
        return _function(solver)
    file, _, function = solver.rpartition(":")
    if file.endswith(".py"):
        digest = joblib.hash(Path(file).read_bytes())
        job = partial(_user_job, (str(Path(file).resolve()), function))
        return Entrant(f"{Path(file).name}:{function}", job, digest)
    if solver.endswith(".py"):
        raise ValueError(f"Name the function to call in that file, as in {solver}:solve.")
    if solver == SWEEP:
        return Entrant(SWEEP, _sweep_job)
    if solver in _peers.PEERS:
        peer = _peers.PEERS[solver]
        recipe = joblib.hash(repr(tuple(_peers.ENVIRONMENTS[peer.environment])))
        return Entrant(solver, partial(_peer_job, peer), recipe, clocked=False)
    return Entrant(solver, partial(_own_job, solver), own=True)


def _function(solver: Callable[..., Any]) -> Entrant:
    try:
        source = inspect.getsource(solver)
    except (OSError, TypeError):
        source = ""
    # The pickle holds what a closure or a partial has bound, but names a module's function only.
    digest = joblib.hash((source, cloudpickle.dumps(solver)))
    name = getattr(solver, "__name__", type(solver).__name__)
    return Entrant(name, partial(_user_job, solver), digest)


def _user_job(solver: Any, problem: Problem, tol: float, seconds: float, threads: int) -> Job:
    X, settings = problem.explicit
    return Job(solver, X, problem.y, {**settings, "tol": tol, "max_time": seconds})


def _own_job(name: str, problem: Problem, tol: float, seconds: float, threads: int) -> Job:
    options: dict[str, Any] = {"solver": name.removesuffix(FULL)}
    if name.endswith(FULL):
        options["working_set"] = False
    data, program = problem.data, problem.program
    settings = {**problem.settings, **options, "tol": tol, "max_time": seconds}
    prepare = partial(warm_up, program, options, *data.X.shape)
    return Job(solver_function(program), data.X, problem.y, settings, warm_ups=[prepare])


def _peer_job(peer: _peers.Peer, problem: Problem, tol: float, seconds: float, threads: int) -> Job:
    python = _peers.interpreter(peer.environment)
    if python is None:
        raise FileNotFoundError("not installed: run lmnn-sdp benchmark install-peers")
    settings = {name: problem.settings[name] for name in ("n_neighbors", "mu")}
    return Job(peer.solver, problem.data.X, problem.data.y, settings, [peer.module], python=python)


def _sweep_job(problem: Problem, tol: float, seconds: float, threads: int) -> Job:
    return Job(fastest_sweep, problem.data.X, problem.data.y, {"threads": threads})
