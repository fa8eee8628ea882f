"""The rows of Table 1 that solve a semidefinite program."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import lmnn_sdp

from ..._types import Floats, Ints
from ...classify import energy_predict
from ...selection.search import Search
from ..datasets import _mapped
from ._trial import (
    STOPPED_EARLY,
    Outcome,
    Trial,
    Validation,
    drawn_rows,
    knn_error,
    passes,
    percent_wrong,
    timed,
    training_error,
    validation_fold,
)

# Most pooled first: each solve starts from the last, and the unpooled end is the slow one.
POOLINGS = (1.0, 0.5, 0.1, 0.0)
MAX_PASSES = 8
# Rows that a metric is learned from. Every training row still votes.
MMC_ROWS = 2_000
POLA_ROWS = 2_000
KERNEL_ROWS = 3_000
KERNEL_LANDMARKS = 200
AUTO_ROWS = 15_000


def lmnn(trial: Trial) -> Outcome:
    L = trial.lmnn.result.L
    outcome = trial.lmnn.outcome(knn_error(trial.data, L=L))
    outcome.training_error = training_error(trial.data, L=L)
    return outcome


def lmnn_lda(trial: Trial) -> Outcome:
    data = trial.after_lda
    strength = Validation(data).regularization() if trial.dataset in STOPPED_EARLY else 0.0
    solved = timed(lmnn_sdp.solve_lmnn, *data[:2], regularization=strength)
    return solved.outcome(knn_error(data, L=solved.result.L))


def energy(trial: Trial) -> Outcome:
    result = trial.lmnn.result
    predicted = energy_predict(*trial.data[:3], L=result.L, targets=result.targets, mu=result.mu)
    return trial.lmnn.outcome(percent_wrong(predicted, trial.data.y_test))


def multi_pass(trial: Trial) -> Outcome:
    folds, strength = trial.validations, trial.regularization
    firsts = [trial.validation_lmnn]
    firsts += [fold.solve(lmnn_sdp.solve_lmnn, regularization=strength) for fold in folds[1:]]
    paths = [passes(f.X, f.y, first, MAX_PASSES) for f, first in zip(folds, firsts, strict=True)]
    search = Search(len(folds), lambda _, fold: folds[fold].errors(next(paths[fold]).L))
    count = search.least(({"passes": n} for n in range(1, MAX_PASSES + 1)), 1)["passes"]
    *_, last = passes(*trial.data[:2], trial.lmnn.result, count)
    settings = {"regularization": last.regularization, "passes": count}
    error = knn_error(trial.data, L=last.L)
    return Outcome(error, settings, status=str(last.status), gap=last.gap)


def multi_metric(trial: Trial) -> Outcome:
    data, solve = trial.data, lmnn_sdp.solve_multi_metric_lmnn
    shared: dict[str, Any] = {"partition": "classes", "regularization": trial.regularization}

    def path() -> Iterator[tuple[float, Floats]]:
        result = trial.validation_lmnn
        for pooling in POOLINGS:
            result = trial.validation.solve(solve, pooling=pooling, warm_start=result, **shared)
            yield pooling, result.L

    pooling = trial.validation.best(path())
    solved = timed(solve, *data[:2], pooling=pooling, warm_start=trial.lmnn.result, **shared)
    metrics = {"L": solved.result.L, "partition": solved.result.partition}
    outcome = solved.outcome(knn_error(data, **metrics), pooling=pooling)
    outcome.training_error = training_error(data, **metrics)
    return outcome


def mmc(trial: Trial) -> Outcome:
    return _fitted(trial, lmnn_sdp.MMC(regularization=0), MMC_ROWS)


def pola(trial: Trial) -> Outcome:
    return _fitted(trial, lmnn_sdp.POLA(random_state=0), POLA_ROWS)


def kernel_lmnn(trial: Trial) -> Outcome:
    model = lmnn_sdp.KernelLMNN(kernel="rbf", n_landmarks=KERNEL_LANDMARKS, n_passes=1)
    return _fitted(trial, model, KERNEL_ROWS)


def lmnn_auto(trial: Trial) -> Outcome:
    model = lmnn_sdp.LMNN(regularization="auto", n_passes=1, standardize=False, random_state=0)
    return _fitted(trial, model, AUTO_ROWS)


def metric_classifier(trial: Trial) -> Outcome:
    model = lmnn_sdp.MetricClassifier(cv=_folds(trial, np.arange(len(trial.data.y_train))))
    result = model.fit(*trial.data[:2]).result_
    error = percent_wrong(model.predict(trial.data.X_test), trial.data.y_test)
    return Outcome(error, model.best_params_, status=str(result.status), gap=result.gap)


def _folds(trial: Trial, rows: Ints) -> list[tuple[Ints, Ints]] | None:
    """An estimator's `cv`: its own default, unless the rows come in parts."""
    if trial.parts is None:
        return None
    return [validation_fold(trial.data.y_train[rows], trial.parts[rows])]


def _fitted(trial: Trial, model: Any, count: int) -> Outcome:
    rows = drawn_rows(trial.data.y_train, count)
    model.set_params(cv=_folds(trial, rows))
    result = model.fit(trial.data.X_train[rows], trial.data.y_train[rows]).result_
    settings = {"rows": len(rows)}
    if model.unchanged_:
        settings["unchanged"] = True
    if hasattr(result, "regularization"):
        settings["regularization"] = result.regularization
    error = knn_error(_mapped(trial.data, model.transform))
    return Outcome(error, settings, status=str(result.status), gap=result.gap)
