"""Write a model file of each kind that tests/models lacks. A released file never changes.

Beside its own arrays, each holds what it answered for `PROBE` when it was written.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

import lmnn_sdp
from lmnn_sdp.cli import main

FOLDER = Path(__file__).parent / "models"
SOLVERS = {
    "LMNNResult": "solve_lmnn",
    "MultiMetricResult": "solve_multi_metric_lmnn",
    "KernelResult": "solve_kernel_lmnn",
    "MMCResult": "solve_mmc",
    "POLAResult": "solve_pola",
}
ESTIMATORS = ["LMNN", "LMNNClassifier", "MultiMetricLMNN", "KernelLMNN", "MMC", "POLA", "RCA"]
KINDS = [*SOLVERS, *ESTIMATORS]

_iris = load_iris()
X, Y, PROBE = _iris.data[::6], _iris.target_names[_iris.target[::6]], _iris.data[1::6]


def build(kind):
    if kind in SOLVERS:
        return getattr(lmnn_sdp, SOLVERS[kind])(X, Y)
    return getattr(lmnn_sdp, kind)().fit(X, Y)


def answers(model):
    return {m: getattr(model, m)(PROBE) for m in ("transform", "predict") if hasattr(model, m)}


def write_training_file(path):
    pd.DataFrame(X, columns=list("abcd")).assign(species=Y).to_csv(path, index=False)


def _write(kind, path):
    if kind == "command":
        write_training_file(scratch := FOLDER / "training.csv")
        main(["fit", str(scratch), "--output", str(path)])
        scratch.unlink()
    else:
        lmnn_sdp.save(build(kind), path)
    expected = {f"expected.{name}": x for name, x in answers(lmnn_sdp.load(path)).items()}
    if kind == "command":
        expected["expected.predict"] = expected["expected.predict"].astype(str)
    np.savez_compressed(path, **dict(np.load(path)), **expected)


if __name__ == "__main__":
    for kind in [*KINDS, "command"]:
        if not (path := FOLDER / f"{kind}.v1.npz").exists():
            _write(kind, path)
