"""Figures 3, 6 and 9, from the saved runs of Table 1."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..datasets import NAMES
from . import _published, _runs
from ._style import BLUE, COLOURS, GREY, canvas

LARGE = NAMES[:5]
BARS = {
    "pca": "Euclidean after PCA",
    "lmnn": "LMNN",
    "energy": "LMNN, energy rule",
    "multi-metric": "LMNN, multi-metric",
    "svm": "SVM",
}


def _saved(folder: Path) -> pd.DataFrame:
    if not (folder / "runs.csv").exists():
        raise FileNotFoundError(f"{folder} holds no runs.csv: run 'lmnn-sdp reproduce' first.")
    return _runs.FILE.read(folder / "runs.csv")


def error_bars(folder: Path) -> Figure:
    runs = _saved(folder)
    title = "Figure 3. Error in % on the five large sets"
    figure, axes = canvas(title, (12, 5), 2, len(LARGE), sharex="col", sharey=True)
    for (training, test), dataset in zip(axes.T, LARGE, strict=True):
        columns = ["training_error", "error"]
        means = runs[runs.dataset == dataset].groupby("method")[columns].mean().reindex(list(BARS))
        paper = np.array([_published.ERRORS[method][dataset] for method in BARS])
        for ax, column in zip((training, test), columns, strict=True):
            values = means[column].to_numpy(float)
            ax.barh(list(BARS.values()), np.nan_to_num(values), color=COLOURS[: len(BARS)])
            for place, value in enumerate(values):
                end = max(value, paper[place]) if ax is test else value
                text = "  n/a" if np.isnan(value) else f"  {value:.2f}"
                ax.text(np.nan_to_num(end), place, text, va="center", size="small")
        marks = test.scatter(paper, range(len(BARS)), c="k", marker="|", s=220, zorder=3)
        test.set_xlim(0, 1.3 * np.nanmax([*paper, *means.to_numpy(float).ravel()]))
        training.set_title(dataset)
    axes[0, 0].set_ylabel("training (leave-one-out)")
    axes[1, 0].set_ylabel("test")
    axes[0, 0].invert_yaxis()
    figure.legend([marks], ["the paper's test error"], loc="outside lower center")
    return figure


def multi_pass_gain(folder: Path) -> Figure:
    return _relative(folder, "multi-pass", "Figure 6. Multi-pass LMNN relative to one pass")


def multi_metric_gain(folder: Path) -> Figure:
    return _relative(folder, "multi-metric", "Figure 9. Multi-metric LMNN relative to one metric")


def relative_errors(runs: pd.DataFrame, method: str) -> pd.Series:
    """The mean error of `method` over that of lmnn, on the splits that have both."""
    errors = runs.pivot(index=["dataset", "split"], columns="method", values="error")
    means = errors.reindex(columns=[method, "lmnn"]).dropna().groupby("dataset").mean()
    return (means[method] / means["lmnn"].where(means["lmnn"] > 0)).reindex(NAMES)


def _relative(folder: Path, method: str, title: str) -> Figure:
    ours = relative_errors(_saved(folder), method)
    paper = pd.Series(_published.ERRORS[method]) / pd.Series(_published.ERRORS["lmnn"])
    figure, ax = canvas(title, (9, 4))
    places = np.arange(len(NAMES))
    for shift, ratios, label, colour in (-0.2, ours, "ours", BLUE), (0.2, paper, "paper", GREY):
        bars = ax.bar(places + shift, 100 * (ratios - 1), 0.4, color=colour, label=label)
        ax.bar_label(bars, fmt="%+.0f", size="small")
    ax.axhline(0, color="k", lw=0.8)
    ax.set_xticks(places, NAMES)
    ax.set_ylabel("change in test error, % (lower is better)")
    ax.margins(y=0.1)
    figure.legend(loc="outside lower center", ncols=2)
    return figure
