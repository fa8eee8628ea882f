"""The script that runs one solver in a process of its own: ``python _worker.py FOLDER``.

Peers run it in environments that lack this package, so it imports the standard library alone.
It reads FOLDER/job, creates FOLDER/started as the clock starts, and appends one
(seconds, peak bytes, answer) to FOLDER/answers for each answer. An answer thus outlives a kill.
"""

import inspect
import pickle
import runpy
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

# The newest protocol in which NumPy 1 and NumPy 2 read each other's arrays.
PROTOCOL = 4


def _peak_bytes() -> int:
    """The kernel's exact peak, where Linux offers it; the parent also samples the memory."""
    status = Path("/proc/self/status")
    if not status.exists():
        return 0
    return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])


def _load(solver: Any) -> Any:
    if callable(solver):
        return solver
    file, name = solver
    namespace = runpy.run_path(file)
    if name not in namespace:
        raise NameError(f"{Path(file).name} defines no function {name!r}")
    return namespace[name]


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    with (folder / "job").open("rb") as file:
        sys.path.extend(pickle.load(file))
        job = pickle.load(file)
    for module in job["imports"]:
        import_module(module)
    solve = _load(job["solver"])
    for warm_up in job["warm_ups"]:
        warm_up()

    (folder / "started").touch()
    with (folder / "answers").open("wb") as file:
        seconds, resumed = 0.0, time.perf_counter()
        returned = solve(job["X"], job["y"], **job["settings"])
        for answer in returned if inspect.isgenerator(returned) else [returned]:
            # The clock stands still while an answer is written.
            seconds += time.perf_counter() - resumed
            pickle.dump((seconds, _peak_bytes(), answer), file, PROTOCOL)
            file.flush()
            resumed = time.perf_counter()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
