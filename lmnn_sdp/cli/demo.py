"""``lmnn-sdp demo``: ``lmnn-sdp fit wine``."""

from typing import Any

from . import fit


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "demo",
        help="learn a metric on the wine data that come with scikit-learn",
        description="The same as 'lmnn-sdp fit wine'.",
    )
    fit.add_arguments(parser)
    parser.set_defaults(data="wine")
