"""``lmnn-sdp predict``: label the rows of a file with a saved model."""

import argparse
import sys
from typing import Any

from ._options import add_model_and_data, add_table_output, at_least, check_outputs, check_suffix


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "predict",
        help="label a file's rows",
        description="Write a column 'predicted', then the file's columns that are not features. "
        "If the file has labels, the error goes to standard error.",
    )
    add_table_output(parser)
    parser.add_argument(
        "--train",
        metavar="FILE",
        help="the labelled rows that vote, for a model from Python that holds none",
    )
    parser.add_argument(
        "-k", "--n-neighbors", type=at_least(1), metavar="K", help="with --train (default: 3)"
    )
    add_model_and_data(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    import pandas as pd

    from lmnn_sdp.io.tables.table import as_text
    from lmnn_sdp.io.tables.write import SUFFIXES, write_table

    from ._data import read_matching
    from ._model import Model

    check_suffix("--output", args.output, SUFFIXES)
    check_outputs([args.output], [args.model, args.data, args.train])
    if args.n_neighbors and not args.train:
        raise ValueError("--n-neighbors goes with --train: a model's own is set by 'fit'.")
    model = Model.load(args.model)
    if not (args.train or model.training or model.classifies):
        raise ValueError(f"{args.model} holds a metric but no labelled rows. Pass --train FILE.")
    data = read_matching(args.data, args, model.schema, model.seed)
    if args.train:
        voters = read_matching(args.train, args, model.schema, model.seed, need_labels=True)
        labels = model.vote(voters.X, voters.y, data.X, args.n_neighbors or 3)
    else:
        labels = model.predict(data.X)
    predicted = as_text(pd.Series(labels)).to_numpy(dtype=object)

    frame = data.beside_other_columns(pd.DataFrame({"predicted": predicted}))
    write_table(frame, {"predicted": predicted, "y": data.labels}, args.output)
    if data.labels is not None and (known := data.labels != "").any():
        wrong = (predicted != data.labels)[known]
        print(f"error {wrong.mean():.2%} ({wrong.sum():,} of {len(wrong):,} rows)", file=sys.stderr)
