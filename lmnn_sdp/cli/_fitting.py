"""The steps of ``lmnn-sdp fit``: read, split, fit, save, report."""

import argparse
import sys
import time
import warnings
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from sklearn.base import clone

import lmnn_sdp
from lmnn_sdp._types import Ints
from lmnn_sdp.io.tables.write import SUFFIXES, write_table

from ._data import Data, read_groups, read_training
from ._evaluation import Evaluation
from ._model import Model, Training
from ._options import check_outputs, check_suffix
from ._report import aligned, as_json, describe_data, describe_split, draw, format_report
from ._splits import plan_splits

# What --tune would choose, at the values that give the program as its authors wrote it.
_AS_WRITTEN = {"regularization": 0.0, "n_passes": 1, "standardize": False, "pooling": 0.0, "C": 1.0}
_KERNEL_REGULARIZATION = 1.0


def fit_and_report(args: argparse.Namespace, class_name: str, given: dict[str, Any]) -> None:
    estimator = _estimator(args, class_name, given)
    _check_files(args)
    data = read_training(args.data, args, args.seed)
    groups = read_groups(data, args)
    plan = plan_splits(data, groups, args)
    if args.importance and plan.evaluation == "leave-one-out":
        raise ValueError("--importance needs held-out rows: pass --cv 5, or a --test-size above 0.")
    data = data.encoded_from(plan.train)
    if not args.json:
        print(aligned(describe_data(data) | {"split": describe_split(plan, groups)}), flush=True)

    def fit(data: Data, rows: Ints) -> tuple[Model, lmnn_sdp.Interrupted | None]:
        return _fit(clone(estimator), data, rows, groups, args)

    def score(model: Model, data: Data, rows: Ints) -> None:
        evaluation.score(model, data, rows)
        if args.importance:
            evaluation.shuffle_columns(model, data, rows)

    # The model comes before the folds, so that Ctrl-C during those leaves it saved.
    started = time.perf_counter()
    model, stop = fit(data, plan.train)
    seconds = time.perf_counter() - started
    # An unfinished model must not replace a finished one.
    output = args.output.with_suffix(".interrupted.npz") if stop and args.output else args.output
    if output:
        model.save(output)

    evaluation = Evaluation(data.y, groups, plan.evaluation, "class_weight" in given)
    if not (stop or plan.folds):
        score(model, data, plan.test)
    for train, test in [] if stop else plan.folds:
        trial, interruption = fit(fold := data.encoded_from(train), train)
        if interruption:
            raise interruption
        score(trial, fold, test)
    if args.importance and not stop:
        frame = evaluation.importance(data.feature_names)
        write_table(frame, {name: frame[name].to_numpy() for name in frame}, args.importance)

    report = {
        "data": data.table.source,
        "label": data.table.name(data.schema.label or 0),
        "n_features": data.X.shape[1],
        "n_classes": len(set(data.y)),
        "n_train": len(plan.train),
        "n_test": len(plan.test),
        "n_folds": len(plan.folds) or None,
        "n_groups": None if groups is None else int(groups.max()) + 1,
        "categories": data.categories,
        "imputed": data.blanks,
        "method": args.method,
        "settings": _settings_used(model.fitted),
        "class_weight": given.get("class_weight"),
        **_proof(model.result),
        "time": seconds,
        "n_neighbors": args.n_neighbors,
        "rule": getattr(model.fitted, "rule", "knn") if plan.folds or len(plan.test) else "knn",
        **evaluation.report(),
        "output": output and str(output),
        "plot": None if stop else args.plot and str(args.plot),
        "importance": None if stop else args.importance and str(args.importance),
    }
    print(as_json(report) if args.json else format_report(report), flush=True)
    if stop:
        raise stop
    if args.plot:
        draw(model, data, args.plot)


def _check_files(args: argparse.Namespace) -> None:
    check_suffix("--plot", args.plot, (".png", ".svg", ".pdf"))
    check_suffix("--importance", args.importance, SUFFIXES)
    check_outputs([args.output, args.plot, args.importance], [args.data])
    if args.output and args.output.suffix.lower() != ".npz":
        raise ValueError(f"--output is the model, so it must end in .npz: {args.output} does not.")


def _fit(
    estimator: Any, data: Data, rows: Ints, groups: Ints | None, args: argparse.Namespace
) -> tuple[Model, lmnn_sdp.Interrupted | None]:
    """The model of these rows, or after Ctrl-C the best so far, with the interruption."""
    X, y, stop = data.X[rows], data.y[rows], None
    try:
        with redirect_stdout(sys.stderr):
            fitted = estimator.fit(X, y, **({} if groups is None else {"groups": groups[rows]}))
    except lmnn_sdp.Interrupted as interruption:
        fitted, stop = interruption.result, interruption
    # A classifier holds these rows already, and one array is stored once.
    X = getattr(fitted, "X_fit_", X)
    training = Training(X, y, rows, data.digest, args.n_neighbors, args.seed, data.numbers[rows])
    return Model(fitted, data.schema, data.encoding, training), stop


def _estimator(args: argparse.Namespace, class_name: str, given: dict[str, Any]) -> Any:
    estimator = getattr(lmnn_sdp, class_name)()
    accepted = estimator.get_params()
    if foreign := [name for name in given if name not in accepted]:
        raise ValueError(
            f"--{foreign[0].replace('_', '-')} does not apply to --method {args.method}."
        )
    settings = {"n_neighbors": args.n_neighbors, "random_state": args.seed}
    if not args.tune:
        settings |= {name: x for name, x in _AS_WRITTEN.items() if accepted.get(name) == "auto"}
        if args.method == "kernel":
            settings["regularization"] = _KERNEL_REGULARIZATION
    elif not any(accepted.get(name) == "auto" for name in _AS_WRITTEN):
        warnings.warn(f"--method {args.method} has no setting for --tune to choose.", stacklevel=1)
    return estimator.set_params(**{k: v for k, v in settings.items() if k in accepted} | given)


def _settings_used(fitted: Any) -> dict[str, Any]:
    used = {name: getattr(fitted, f"{name}_", None) for name in _AS_WRITTEN}
    if hasattr(fitted, "scale_"):
        used["standardize"] = bool((fitted.scale_ != 1).any())
    return {name: np.asarray(x).item() for name, x in used.items() if x is not None}


def _proof(result: Any) -> dict[str, Any]:
    keys = "solver", "status", "objective", "lower_bound", "gap", "tol"
    return {key: getattr(result, key, None) for key in keys}
