"""Experiments that explain the cells of Table 1 that are worse than the paper's.

Each changes one thing about one cell. They are judged by test error, so none of them feeds back
into the table.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import lmnn_sdp

from ...io.tables.write import write_table
from ..datasets import NAMES, Split, _mapped
from . import _baselines, _learned, _published, _runs
from ._runner import Method, run_missing
from ._table import _chosen
from ._trial import Outcome, Trial, knn_error, passes

# The paper's balance, wine and iris have this share of the public rows.
PAPER_SHARE = 0.85


class Experiment(NamedTuple):
    dataset: str
    cell: str
    change: str
    splits: int
    method: Method

    @property
    def name(self) -> str:
        return f"{self.dataset} {self.cell}: {self.change}"


def _on(prepare: Callable[[Trial], Split], method: Method, trial: Trial) -> Outcome:
    other = Trial(trial.dataset, trial.split)
    other.data = prepare(trial)
    return method(other)


def _fewer_rows(trial: Trial) -> Split:
    X, y = trial.data[:2]
    count = round(PAPER_SHARE * len(y))
    return trial.data._replace(X_train=X[:count], y_train=y[:count])


def _rotated(trial: Trial) -> Split:
    return _mapped(trial.data, PCA().fit(trial.data.X_train).transform)


def _lmnn(trial: Trial, **settings: Any) -> Outcome:
    result = lmnn_sdp.solve_lmnn(*trial.data[:2], verbose=False, **settings)
    return Outcome(knn_error(trial.data, L=result.L), status=str(result.status), gap=result.gap)


def _passes(trial: Trial, count: int) -> Outcome:
    *_, last = passes(*trial.data[:2], trial.lmnn.result, count)
    return Outcome(knn_error(trial.data, L=last.L), status=str(last.status), gap=last.gap)


def _reduced_rca(trial: Trial) -> Outcome:
    X, y = trial.data[:2]
    model = lmnn_sdp.RCA(len(np.unique(y)) - 1, regularization=0).fit(X, y)
    return Outcome(knn_error(trial.data, L=model.components_))


def _regularized_mmc(trial: Trial) -> Outcome:
    return Outcome(knn_error(trial.data, L=lmnn_sdp.MMC().fit(*trial.data[:2]).components_))


def _one_neighbour(trial: Trial) -> Outcome:
    return Outcome(knn_error(trial.data, n_neighbors=1))


_VALIDATED = "regularization chosen on validation rows"
_FIELDS: list[tuple[str, str, str, int, Method]] = [
    ("balance", "lmnn", "85% of the rows", 20, partial(_on, _fewer_rows, _learned.lmnn)),
    ("balance", "lmnn", "ties broken by rounding", 20, partial(_on, _rotated, _learned.lmnn)),
    (
        "balance",
        "lmnn",
        "the paper's solver, 5 rounds",
        20,
        partial(_lmnn, solver="subgradient", max_iter=5),
    ),
    ("balance", "lmnn", "2 passes", 20, partial(_passes, count=2)),
    ("balance", "lmnn", "rank 2", 20, partial(_lmnn, n_components=2)),
    ("olivetti", "pca", "1 neighbour", 100, _one_neighbour),
    ("olivetti", "mmc", _VALIDATED, 3, _regularized_mmc),
    ("wine", "pca", "85% of the rows", 100, partial(_on, _fewer_rows, _baselines.pca)),
    *(
        (dataset, "rca", "classes - 1 outputs", splits, _reduced_rca)
        for dataset, splits in {"isolet": 1, "yale": 1, "balance": 20}.items()
    ),
]
EXPERIMENTS = [Experiment(*fields) for fields in _FIELDS]


def find_causes(datasets: Sequence[str] | None, folder: Path, progress: bool) -> pd.DataFrame:
    """Run the experiments that `folder` lacks, and summarise all of its own in ``causes.csv``."""
    datasets = _chosen("data set", datasets, NAMES)
    chosen = [experiment for experiment in EXPERIMENTS if experiment.dataset in datasets]
    wanted = [(each.dataset, each.name, split) for each in chosen for split in range(each.splits)]
    path = folder.resolve() / "causes_runs.csv"
    _runs.FILE.resume(path)
    run_missing(wanted, {each.name: each.method for each in chosen}, path, 1, progress)
    table = _summary(folder)
    write_table(table, {}, folder / "causes.csv")
    return table[table.dataset.isin(datasets)]


def _summary(folder: Path) -> pd.DataFrame:
    """`unchanged` is the cell's own error on the same splits, where the folder has those runs."""
    runs = _runs.FILE.read(folder / "causes_runs.csv")
    path = folder / "runs.csv"
    table = (_runs.FILE.read(path) if path.exists() else runs[:0]).set_index(_runs.KEY).error
    rows = []
    for each in EXPERIMENTS:
        if len(cell := runs[runs.method == each.name]):
            same = [table.get((each.dataset, each.cell, split), np.nan) for split in cell.split]
            paper = _published.ERRORS[each.cell][each.dataset]
            rows.append((*each[:3], *_runs.summary(cell), round(np.mean(same), 2), paper))
    columns = ["dataset", "method", "change", "error", "stderr", "splits", "unchanged", "paper"]
    return pd.DataFrame(rows, columns=columns)
