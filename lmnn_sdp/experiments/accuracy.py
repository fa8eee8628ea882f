"""The measurements of docs/estimators.md: test error with default settings, and flipped labels.

    python -m lmnn_sdp.experiments.accuracy {baselines,classifiers,flips} DATA... [--splits N]

DATA is a data set of the paper, "breast_cancer" or "digits" from scikit-learn, or an .rda file of
the R package mlbench, which needs the Python package rdata.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets as bundled
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from lmnn_sdp import LMNN, LMNNClassifier, MultiMetricLMNN, knn_predict, solve_lmnn

from .datasets import NAMES, Split, load_split

FLIPPED_SHARE = 0.05


def _mlbench(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Complete rows in their own units, without ID and speaker columns. Votes are -1, 0 or 1."""
    import rdata

    table = rdata.read_rda(path)[path.stem].astype(object)
    label = "Class" if "Class" in table else table.columns[-1]
    y = table.pop(label).astype(str).to_numpy()
    table = table.drop(columns={"BreastCancer": ["Id"], "Vowel": ["V1"]}.get(path.stem, []))
    if path.stem == "HouseVotes84":
        table = table.map(lambda vote: {"y": 1, "n": -1}.get(vote, 0))
    complete = table.notna().all(axis=1).to_numpy()
    return table[complete].to_numpy(float), np.unique(y[complete], return_inverse=True)[1]


def _split(name: str, split: int) -> Split:
    if name in NAMES:
        return load_split(name, split)
    if name.endswith(".rda"):
        X, y = _mlbench(Path(name))
    else:
        X, y = getattr(bundled, f"load_{name}")(return_X_y=True)
    train, test = train_test_split(np.arange(len(y)), test_size=0.3, random_state=split, stratify=y)
    return Split(X[train], y[train], X[test], y[test])


def against_baselines(data: Split) -> dict[str, float]:
    X, y, X_test, y_test = data
    standardise = np.diag(1 / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1))
    nca = NeighborhoodComponentsAnalysis(random_state=0)
    maps = {
        "3-NN": None,
        "3-NN, standardised": standardise,
        "NCA": nca.fit(X, y).components_,
        "NCA, standardised": nca.fit(X @ standardise, y).components_ @ standardise,
        "solve_lmnn": solve_lmnn(X, y, verbose=False).L,
        "LMNN()": LMNN(verbose=False).fit(X, y).components_,
    }
    return {name: np.mean(knn_predict(X, y, X_test, L=L) != y_test) for name, L in maps.items()}


def classifiers(data: Split) -> dict[str, float]:
    X, y, X_test, y_test = data
    single = LMNNClassifier(verbose=False).fit(X, y)
    return {
        "3-NN": np.mean(knn_predict(X, y, X_test) != y_test),
        "LMNN()": 1 - single.score(X_test, y_test),
        "energy": 1 - single.set_params(rule="energy").score(X_test, y_test),
        "multi-metric": 1 - MultiMetricLMNN(verbose=False).fit(X, y).score(X_test, y_test),
    }


def flipped_labels(data: Split, seed: int) -> dict[str, float]:
    """Give some training rows a random other label, and see where `dual_share` ranks them."""
    rng = np.random.default_rng(seed)
    X, y = data.X_train, data.y_train.copy()
    flipped = rng.permutation(len(y)) < round(FLIPPED_SHARE * len(y))
    n_classes = y.max() + 1
    y[flipped] = (y[flipped] + rng.integers(1, n_classes, flipped.sum())) % n_classes
    model = LMNN(regularization=1, n_passes=1, standardize=True, verbose=False)
    share = model.fit(X, y).result_.dual_share
    top = np.argsort(-share, kind="stable")[: flipped.sum()]
    return {"precision": flipped[top].mean(), "AUC": roc_auc_score(flipped, share)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["baselines", "classifiers", "flips"])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--splits", type=int, default=5)
    args = parser.parse_args()
    measure = {
        "baselines": lambda data, _: against_baselines(data),
        "classifiers": lambda data, _: classifiers(data),
        "flips": flipped_labels,
    }[args.table]
    rows = {}
    with warnings.catch_warnings(action="once"):
        for name in args.data:
            runs = [measure(_split(name, split), split) for split in range(args.splits)]
            rows[Path(name).stem] = row = 100 * pd.DataFrame(runs).mean()
            print(Path(name).stem, row.round(2).to_dict(), flush=True)
    print("mean", pd.DataFrame(rows).mean(axis=1).round(2).to_dict())


if __name__ == "__main__":
    main()
