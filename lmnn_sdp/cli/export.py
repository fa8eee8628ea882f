"""``lmnn-sdp export``: a file's LMNN program in the SDPA format."""

import argparse
from pathlib import Path
from typing import Any

from ._options import DATA_HELP, add_reading_flags, check_outputs
from .fit import add_settings, given_settings

_SETTINGS = ("mu", "regularization", "partition", "pooling")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "export",
        help="write the LMNN program for another SDP solver",
        description="Write the LMNN program on every row as a sparse SDPA file.",
    )
    add = parser.add_argument
    add("data", metavar="FILE", help=DATA_HELP)
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="as iris.dat-s")
    add("--active", action="store_true", help="solve first, and keep only the proof's triplets")
    add_reading_flags(parser)
    add_settings(parser, _SETTINGS)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from lmnn_sdp import export_sdpa, solve_lmnn, solve_multi_metric_lmnn

    from ._data import read_training
    from ._report import aligned, describe_data

    if args.pooling is not None and args.partition is None:
        raise ValueError("--pooling goes with --partition.")
    check_outputs([args.output], [args.data])
    data = read_training(args.data, args)
    settings = {"n_neighbors": args.n_neighbors, **given_settings(args)}
    lines = describe_data(data)
    if args.active:
        solve: Any = solve_lmnn if args.partition is None else solve_multi_metric_lmnn
        result = solve(data.X, data.y, **settings)
        if len(result.dual.triplets) == 0:
            raise ValueError("The proof needs no triplet, so --active leaves nothing to write.")
        settings |= {"targets": result.targets, "triplets": result.dual.triplets}
        if args.partition is not None:
            settings["partition"] = result.partition
        lines["optimum"] = f"between {result.lower_bound:.8g} and {result.objective:.8g}"
    triplets = export_sdpa(data.X, data.y, args.output, **settings)
    print(aligned(lines | {"program": f"{args.output}: {len(triplets):,} triplets"}))
