"""``lmnn-sdp benchmark``: solvers against each other, and against other packages."""

import argparse
import json
from pathlib import Path
from typing import Any

from ._options import add_reading_flags


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "benchmark",
        help="time solvers and other packages on the same problems",
        description="Time solvers on the same problems, each run in its own process. Each run is "
        "saved as it ends, and the same command resumes a stopped one.",
    )
    add = parser.add_argument
    add(
        "suite",
        nargs="?",
        choices=tuple(_OWN_FLAGS),
        default="solvers",
        help="compare solvers (default), run the speed cases, draw a saved comparison again, or "
        "build the peers' environments",
    )
    add("--output", type=Path, default="benchmark_results", metavar="FOLDER", help="%(default)s")
    add("--time-limit", type=float, metavar="SECONDS", help="a run (default: 30; speed: 3600)")
    add("--memory-limit", type=float, metavar="GB", help="a run (default: 4; speed: 16)")
    add("--redo", nargs="*", metavar="SOLVER", help="run these solvers, or all, again")
    add("--quiet", action="store_true", help="show no progress")

    add = parser.add_argument_group("solvers").add_argument
    add("--data", metavar="FILE", help="a file, or a data set's name (default: Gaussian classes)")
    add("--programs", nargs="+", metavar="NAME", help="lmnn, multi-metric, kernel, mmc, pola")
    add("--solvers", nargs="+", metavar="SOLVER", help="in place of each program's own")
    add("--add", nargs="+", metavar="SOLVER", help="a solver, a peer, or FILE.py:FUNCTION")
    add("--rows", nargs="+", type=int, metavar="N", help="run at the least of --features")
    add("--features", nargs="+", type=int, metavar="D", help="run at the least of --rows")
    add("--set", nargs="+", type=_setting, metavar="NAME=VALUE", help="such as mu=0.7")
    add("--tol", type=float, help="the gap to reach (default: 1e-3)")
    add("--jobs", type=int, metavar="N", help="runs at once, which divide the cores (default: 1)")

    add = parser.add_argument_group("speed and install-peers").add_argument
    add("--cases", nargs="+", metavar="NAME", help="default: all")
    add("--peers", nargs="*", metavar="NAME", help="default: all")
    add(
        "--peer-time-limit",
        type=float,
        metavar="SECONDS",
        help="a run of a peer, of subgradient or of Clarabel (default: 60)",
    )
    add("--python", metavar="PATH", help="build the peers with this Python 3.11")
    add_reading_flags(parser)
    parser.set_defaults(run=run)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


_OWN_FLAGS = {
    "solvers": ("data", "programs", "solvers", "add", "rows", "features", "set", "tol", "jobs"),
    "speed": ("cases", "peers", "peer_time_limit"),
    "plot": (),
    "install-peers": ("peers", "python"),
}


def run(args: argparse.Namespace) -> None:
    for suite, flags in _OWN_FLAGS.items():
        for flag in flags:
            if getattr(args, flag) is not None and flag not in _OWN_FLAGS[args.suite]:
                raise ValueError(f"--{flag.replace('_', '-')} goes with 'benchmark {suite}'.")
    if args.suite == "install-peers":
        from lmnn_sdp.experiments.benchmark._peers import install_peers

        install_peers(args.peers or (), args.python)
    elif args.suite == "speed":
        _speed(args)
    elif args.suite == "plot":
        _save(args.output)
    else:
        _solvers(args)


def _options(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The flags that were given, and those that both suites take."""
    given = {name: getattr(args, name) for name in (*names, "time_limit", "memory_limit")}
    redo = args.redo is not None and (args.redo or True)
    common = {"folder": args.output, "redo": redo, "progress": not args.quiet}
    return {name: value for name, value in given.items() if value is not None} | common


def _solvers(args: argparse.Namespace) -> None:
    from lmnn_sdp.experiments.benchmark import compare_solvers
    from lmnn_sdp.experiments.benchmark._report import runs_table

    options = _options(args, "programs", "solvers", "add", "rows", "features", "tol", "jobs")
    runs = compare_solvers(**_data(args), settings=dict(args.set or ()), **options)
    print(runs_table(runs), end="\n\n")
    _save(args.output)


def _save(folder: Path) -> None:
    from lmnn_sdp.experiments.benchmark import read_runs
    from lmnn_sdp.experiments.benchmark._plots import save_plots
    from lmnn_sdp.experiments.benchmark._report import save_csv

    saved = read_runs(folder)
    save_csv(saved, folder / "solvers.csv")
    paths = [folder / "solvers.csv", *save_plots(saved, folder)]
    print(f"Saved {', '.join(map(str, paths))}")


def _data(args: argparse.Namespace) -> dict[str, Any]:
    from lmnn_sdp.experiments.datasets import NAMES

    from ._data import read_training
    from ._report import aligned, describe_data

    if args.data is None or (args.data in NAMES and not Path(args.data).is_file()):
        return {"data": args.data}
    data = read_training(args.data, args)
    print(aligned(describe_data(data)), end="\n\n")
    return {"data": (data.X, data.y), "name": Path(args.data).stem}


def _speed(args: argparse.Namespace) -> None:
    from lmnn_sdp.experiments.benchmark._speed import run_speed

    print(run_speed(**_options(args, "cases", "peers", "peer_time_limit")))
    print(f"\nSaved {args.output / 'speed.md'}")
