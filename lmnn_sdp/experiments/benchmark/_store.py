"""The saved runs of one suite: a JSON Lines file, replaced whole after every run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from threading import Lock

from ..._atomic import atomic_path, check_writable


@dataclass(kw_only=True)
class Row:
    """One solver on one problem. A value that the run did not reach is None.

    `history` holds (seconds, objective, lower bound). `problem` and `method` are digests of the
    rows and settings, and of the solver, which tell whether a saved run is the one asked for.
    """

    program: str
    data: str
    n: int
    d: int
    solver: str
    tol: float
    status: str = ""
    objective: float | None = None
    lower_bound: float | None = None
    gap: float | None = None
    time: float | None = None
    memory_mb: float | None = None
    test_error: float | None = None
    note: str = ""
    threads: int
    time_limit: float
    memory_limit_gb: float
    problem: str
    method: str
    history: list[tuple[float, float, float | None]] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str, int, int, str, float]:
        return self.program, self.data, self.n, self.d, self.solver, self.tol


class Store:
    """The rows of the file at `path`, one for each key; with no path, nothing is saved."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.rows = {}
        self._lock = Lock()
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(path)
            if path.exists():
                self.rows = {row.key: row for row in read_rows(path)}

    def add(self, row: Row) -> None:
        with self._lock:
            self.rows[row.key] = row
            if self.path is not None:
                lines = (json.dumps(asdict(self.rows[key])) + "\n" for key in sorted(self.rows))
                with atomic_path(self.path) as scratch:
                    scratch.write_text("".join(lines), encoding="utf-8")


def read_rows(path: Path) -> list[Row]:
    try:
        return [Row(**json.loads(line)) for line in path.read_text(encoding="utf-8").splitlines()]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a file of benchmark runs: {error}") from error
