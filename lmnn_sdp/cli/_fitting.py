"""The steps of ``lmnn-sdp fit``: read, split, fit, save, report."""

import argparse
import sys
import time
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import lmnn_sdp
from lmnn_sdp.classify import knn_predict

from ._data import Data, read_training
from ._model import Model, Training
from ._options import check_outputs, check_suffix
from ._report import aligned, as_json, describe_data, draw, format_report

_TEST_SIZE = 0.3
# What --tune would choose, at the values that give the program as its authors wrote it.
_AS_WRITTEN = {"regularization": 0.0, "n_passes": 1, "standardize": False, "pooling": 0.0, "C": 1.0}
_KERNEL_REGULARIZATION = 1.0


def fit_and_report(args: argparse.Namespace, class_name: str, given: dict[str, Any]) -> None:
    estimator = _estimator(args, class_name, given)
    check_suffix("--plot", args.plot, (".png", ".svg", ".pdf"))
    check_outputs([args.output, args.plot], [args.data])
    if args.output and args.output.suffix.lower() != ".npz":
        raise ValueError(f"--output is the model, so it must end in .npz: {args.output} does not.")
    data = read_training(args.data, args, args.seed)
    test = _test_rows(data, args.test_size, args.seed)
    rows = np.flatnonzero(~test)
    training = Training(data.X[rows], data.y[rows], rows, data.digest, args.n_neighbors, args.seed)
    if not args.json:
        split = f"{len(rows):,} rows to train on, {test.sum():,} held out"
        print(aligned(describe_data(data) | {"split": split}), flush=True)

    started, stop = time.perf_counter(), None
    try:
        with redirect_stdout(sys.stderr):
            fitted = estimator.fit(training.X, training.y)
    except lmnn_sdp.Interrupted as interruption:
        fitted, stop = interruption.result, interruption
    seconds = time.perf_counter() - started

    # A classifier holds these rows already, and one array is stored once.
    model = Model(fitted, data.schema, replace(training, X=getattr(fitted, "X_fit_", training.X)))
    # An unfinished model must not replace a finished one.
    output = args.output.with_suffix(".interrupted.npz") if stop and args.output else args.output
    if output:
        model.save(output)
    report = {
        "data": data.table.source,
        "label": data.table.name(data.schema.label or 0),
        "n_features": data.X.shape[1],
        "n_classes": len(set(data.y)),
        "n_train": len(rows),
        "n_test": int(test.sum()),
        "method": args.method,
        "settings": _settings_used(fitted),
        **_proof(model.result),
        "time": seconds,
        "n_neighbors": args.n_neighbors,
        "rule": getattr(fitted, "rule", "knn") if test.any() else "knn",
        **_errors(None if stop else model, training, data, test),
        "output": output and str(output),
        "plot": None if stop else args.plot and str(args.plot),
    }
    print(as_json(report) if args.json else format_report(report), flush=True)
    if stop:
        raise stop
    if args.plot:
        draw(model, data, args.plot)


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


def _test_rows(data: Data, share: float | None, seed: int) -> np.ndarray:
    """A share of each class, which keeps at least two rows of it for training."""
    if share is None and data.test is not None:
        return data.test[data.numbers - 1]
    share = _TEST_SIZE if share is None else share
    order = np.random.default_rng(seed).permutation(len(data.y))
    classes = pd.Series(order).groupby(data.y[order])
    sizes = classes.transform("size").to_numpy()
    test = np.zeros(len(order), bool)
    test[order] = classes.cumcount() < np.minimum(np.round(share * sizes), sizes - 2)
    if share > 0 and not test.any():
        warnings.warn("The classes are too small to hold rows out: training on all.", stacklevel=1)
    return test


def _settings_used(fitted: Any) -> dict[str, Any]:
    used = {name: getattr(fitted, f"{name}_", None) for name in _AS_WRITTEN}
    if hasattr(fitted, "scale_"):
        used["standardize"] = bool((fitted.scale_ != 1).any())
    return {name: np.asarray(x).item() for name, x in used.items() if x is not None}


def _proof(result: Any) -> dict[str, Any]:
    keys = "solver", "status", "objective", "lower_bound", "gap", "tol"
    return {key: getattr(result, key, None) for key in keys}


def _errors(
    model: Model | None, training: Training, data: Data, test: np.ndarray
) -> dict[str, Any]:
    """On the test rows, or without any, on each training row as the others vote."""
    if model is None:
        return dict.fromkeys(["evaluation", "error_before", "error_after"])
    X, y = (data.X[test], data.y[test]) if test.any() else (None, training.y)
    k = training.n_neighbors
    before = knn_predict(training.X, training.y, X, n_neighbors=k)
    after = model.vote(training.X, y, None, k) if X is None else model.predict(X)
    return {
        "evaluation": "leave-one-out" if X is None else "held-out",
        "error_before": float(np.mean(before != y)),
        "error_after": float(np.mean(after != y)),
    }
