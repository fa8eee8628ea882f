"""``lmnn-sdp export``: the LMNN program of a file or a named instance, in the SDPA format."""

import argparse
from pathlib import Path
from typing import Any

from lmnn_sdp.core.registry import PROGRAMS

from ._options import DATA_HELP, add_reading_flags, check_outputs
from .fit import add_settings, given_settings

_SETTINGS = ("mu", "regularization", "partition", "pooling")
# X, y, the settings, and the lines that describe them.
_Stated = tuple[Any, Any, dict[str, Any], dict[str, Any]]


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export",
        help="write the LMNN program for another SDP solver",
        description="Write the LMNN program on every row as a sparse SDPA file.",
    )
    add = parser.add_argument
    add("data", metavar="FILE", help=f"{DATA_HELP}; or an instance, as lmnn:iris-150x4")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="as iris.dat-s")
    add("--active", action="store_true", help="solve first, and keep only the proof's triplets")
    add("--tier", metavar="NAME", help="cut the file down as that tier of the benchmark does")
    add_reading_flags(parser)
    add_settings(parser, _SETTINGS)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from lmnn_sdp import export_sdpa, solve_lmnn, solve_multi_metric_lmnn

    from ._report import aligned

    check_outputs([args.output], [args.data])
    named = args.data.partition(":")[0] in PROGRAMS and not Path(args.data).is_file()
    X, y, settings, lines = _instance(args) if named else _file(args)
    if "pooling" in settings and "partition" not in settings:
        raise ValueError("--pooling goes with --partition.")
    if args.active:
        solve: Any = solve_multi_metric_lmnn if "partition" in settings else solve_lmnn
        result = solve(X, y, **settings)
        if len(result.dual.triplets) == 0:
            raise ValueError("The proof needs no triplet, so --active leaves nothing to write.")
        settings |= {"targets": result.targets, "triplets": result.dual.triplets}
        if "partition" in settings:
            settings["partition"] = result.partition
        lines["optimum"] = f"between {result.lower_bound:.8g} and {result.objective:.8g}"
    triplets = export_sdpa(X, y, args.output, **settings)
    print(aligned(lines | {"program": f"{args.output}: {len(triplets):,} triplets"}))


def _file(args: argparse.Namespace) -> _Stated:
    from ._data import read_training
    from ._report import describe_data

    data = read_training(args.data, args)
    X, y, lines = data.X, data.y, describe_data(data)
    if args.tier is not None:
        from lmnn_sdp.experiments.benchmark._library import find_tier, whole_sets

        cut = find_tier(args.tier).cut(*whole_sets((X, y), args.data))
        X, y, lines["cut to"] = cut.X, cut.y, "{:,} x {}".format(*cut.X.shape)
    return X, y, {"n_neighbors": args.n_neighbors, **given_settings(args)}, lines


def _instance(args: argparse.Namespace) -> _Stated:
    from lmnn_sdp.experiments.benchmark._library import instance_rows
    from lmnn_sdp.experiments.benchmark._programs import Problem

    if args.tier is not None:
        raise ValueError("--tier goes with a file: an instance has its size.")
    programs = [name for name, entry in PROGRAMS.items() if entry.module == "lmnn"]
    problem = Problem(*instance_rows(args.data, programs), {"n_neighbors": args.n_neighbors})
    X, settings = problem.explicit
    lines = {"instance": "{}, {:,} x {}".format(args.data, *X.shape)}
    return X, problem.y, settings | given_settings(args), lines
