"""Solvers against each other, on the same problems at several sizes."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from lmnn_sdp.core.registry import PROGRAMS

from ..._validation import check_classes, check_features, check_integer, check_real
from ._data import Data, gaussian_classes, named_data
from ._entrants import FULL, Entrant, entrant
from ._peers import PEERS
from ._programs import Problem, default_settings, default_solvers
from ._report import as_frame
from ._runner import RAN_OUT, Runner, default_threads
from ._store import FILE, Row

ROWS = (200, 2000, 20000)
FEATURES = (8, 24, 64)

Solver = str | Callable[..., Any]


def compare_solvers(
    data: str | tuple[ArrayLike, ArrayLike] | None = None,
    *,
    programs: Sequence[str] | None = None,
    solvers: Sequence[Solver] | None = None,
    add: Sequence[Solver] = (),
    rows: Sequence[int] | None = None,
    features: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    tol: float = 1e-3,
    time_limit: float = 30.0,
    memory_limit: float = 4.0,
    jobs: int = 1,
    folder: str | os.PathLike[str] | None = None,
    redo: bool | Collection[str] = False,
    name: str = "data",
    progress: bool = True,
) -> pd.DataFrame:
    """Time solvers on the same problems, each run in its own process, and score them by the proof.

    Parameters
    ----------
    data : (X, y) or the name of one of the paper's data sets, optional
        By default, ten overlapping Gaussian classes.
    programs : sequence of {"lmnn", "multi-metric", "kernel", "mmc", "pola"}, optional
        By default all five; or "lmnn" alone if a function or a peer takes part.
    solvers, add : sequence of str or callable, optional
        The solvers to run in place of each program's own, and beside them: a solver's or a peer's
        name, a function, or ``"FILE.py:FUNCTION"``. A function is called as
        ``f(X, y, **settings)``. It returns or yields L, or a dict with "L" and "dual".
    rows, features : sequence of int, optional
        Sizes to run. Each list is run at the least value of the other. By default, given data
        are run whole.
    settings : mapping, optional
        Settings of the programs, such as ``{"mu": 0.7}``.
    tol, time_limit, memory_limit : float
        The gap to reach, and each run's seconds and gigabytes.
    jobs : int
        Runs at once. They divide the cores between them.
    folder : path, optional
        Each run is saved here as it ends, and is not run again.
    redo : bool or collection of str
        Run everything, or these solvers, again though saved.
    name : str
        What to call (X, y) in the results.
    progress : bool
        Print a line a run on standard error.

    Returns
    -------
    pandas.DataFrame
        One row a run, whether it ended well, failed or ran out.

    Examples
    --------
    >>> runs = compare_solvers("iris", programs=["lmnn"], solvers=["alm"], progress=False)
    >>> runs[["data", "n", "solver", "status"]]
       data    n solver   status
    0  iris  105    alm  optimal
    """
    tol = check_real("tol", tol, 0, ends="()")
    time_limit = check_real("time_limit", time_limit, 0, ends="()")
    jobs = check_integer("jobs", jobs, 1)
    entrants = _entrants(programs, solvers, add)
    settings = dict(settings or {})
    check_names("setting", settings, {key: 0 for p in entrants for key in default_settings(p)})
    sized = _sized(data, name, rows, features)
    problems = {program: [Problem(program, d, settings) for d in sized] for program in entrants}

    path = None if folder is None else Path(folder, "solvers.jsonl")
    runner = Runner(path, memory_limit, max(1, default_threads() // jobs), redo, progress)
    with ThreadPoolExecutor(jobs) as pool:
        try:
            ladders = [
                pool.submit(list, _climb(runner, problems[program], one, tol, time_limit))
                for program in entrants
                for one in entrants[program]
            ]
            done: list[Row] = [row for ladder in ladders for row in ladder.result()]
        finally:
            runner.stop.set()
            pool.shutdown(cancel_futures=True)
    return as_frame(sorted(done, key=lambda row: (list(PROGRAMS).index(row.program), row.d, row.n)))


def read_runs(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Every run that `compare_solvers` has saved in `folder`, in the form that it returns."""
    return as_frame(FILE.read(Path(folder, "solvers.jsonl")).values())


def check_names(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"Unknown {kind} {name!r}: choose from {', '.join(known)}.")


def _climb(
    runner: Runner, problems: list[Problem], one: Entrant, tol: float, time_limit: float
) -> Iterator[Row]:
    """One solver's runs from small to large, leaving out those larger than one it ran out on."""
    ran_out: list[Row] = []
    for problem in problems:
        n, d = problem.data.X.shape
        reasons = (f"ran out at {row.n} x {row.d}" for row in ran_out if row.n <= n and row.d <= d)
        row = runner.run(problem, one, tol, time_limit, skip=next(reasons, ""))
        if row.status in RAN_OUT:
            ran_out.append(row)
        yield row


def _entrants(
    programs: Sequence[str] | None, solvers: Sequence[Solver] | None, add: Sequence[Solver]
) -> dict[str, list[Entrant]]:
    """Each program's entrants; a named solver enters only the programs that have it."""
    from ...solvers.conic_backend import conic_solvers

    given, added = (list(map(entrant, group)) for group in (solvers or (), add))
    if programs is None:
        programs = list(PROGRAMS) if all(one.own for one in given + added) else ["lmnn"]
    check_names("program", programs, PROGRAMS)
    general = ["auto", *conic_solvers()]

    def enters(one: Entrant, program: str) -> bool:
        if one.own:
            return one.name.removesuffix(FULL) in (*default_solvers(program), *general)
        return program == "lmnn" or one.name not in PEERS

    chosen = {}
    for program in programs:
        usual = list(map(entrant, default_solvers(program))) if solvers is None else given
        group = {(one.name, one.method): one for one in usual + added if enters(one, program)}
        if len(group) > len({name for name, _ in group}):
            raise ValueError("Two solvers have the same name: rename one of the functions.")
        chosen[program] = list(group.values())
    own = [name for program in programs for name in default_solvers(program)]
    known = dict.fromkeys([*own, *general, *(PEERS if "lmnn" in programs else ())])
    unused = (one.name for one in given + added if not any(enters(one, p) for p in programs))
    check_names("solver", unused, known)
    return {program: group for program, group in chosen.items() if group}


def _sized(
    data: Any, name: str, rows: Sequence[int] | None, features: Sequence[int] | None
) -> list[Data]:
    """The data at each size, with no size after a larger one."""
    make: Callable[[int, int], Data]
    default: tuple[Sequence[int], Sequence[int]]
    if data is None:
        make, default = gaussian_classes, (ROWS, FEATURES)
    else:
        if isinstance(data, str):
            whole = named_data(data)
        else:
            X = check_features(data[0])
            whole = Data(name, X, check_classes(data[1], len(X))[1])
        make, default = whole.resized, ((len(whole.X),), (whole.X.shape[1],))
    rows, features = rows or default[0], features or default[1]
    sizes = {(n, min(features)) for n in rows} | {(min(rows), d) for d in features}
    return [make(n, d) for n, d in sorted(sizes)]
