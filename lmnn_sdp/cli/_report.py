"""What ``lmnn-sdp fit`` prints and draws."""

import json
import math
from pathlib import Path
from typing import Any

from lmnn_sdp._atomic import atomic_path
from lmnn_sdp.io.tables.table import some
from lmnn_sdp.plotting import plot_convergence, plot_embedding, plot_feature_weights

from ._data import Data
from ._model import Model


def aligned(lines: dict[str, object]) -> str:
    return "\n".join(f"{name:<13}{value}" for name, value in lines.items())


def describe_data(data: Data) -> dict[str, object]:
    table, classes = data.table, sorted(set(data.y))
    headless = ", no header" if table.names is None and table.label is None else ""
    label = table.describe(data.schema.label or 0) + ": " if table.label is None else ""
    return {
        "data": f"{table.source}: {len(data.X):,} rows, {data.X.shape[1]:,} features{headless}",
        "label": f"{label}{len(classes):,} classes ({some(classes, 4)})",
    }


def as_json(report: dict[str, Any], indent: int | None = 2) -> str:
    """JSON has no infinity, so the bound and the gap of a solve that proved nothing are null."""
    unwritable = [key for key, x in report.items() if isinstance(x, float) and not math.isfinite(x)]
    return json.dumps(report | dict.fromkeys(unwritable), indent=indent)


def format_report(report: dict[str, Any]) -> str:
    settings = ", ".join(f"{name} {value}" for name, value in report["settings"].items())
    lines: dict[str, object] = {"method": report["method"] + (settings and f" ({settings})")}
    if report["status"] is not None:
        lines["status"] = f"{report['status']} (solver {report['solver']})"
        lines["objective"] = f"{report['objective']:.8g}"
        lines["lower bound"] = f"{report['lower_bound']:.8g}"
        lines["gap"] = f"{report['gap']:.1e} (tol {report['tol']:g})"
    lines["time"] = f"{report['time']:.2f} s"
    if report["evaluation"] is not None:
        rule = " by the energy rule" if report["rule"] == "energy" else ""
        rows = "held-out rows" if report["n_test"] else "leave-one-out on the training rows"
        lines[f"{report['n_neighbors']}-NN error"] = (
            f"{report['error_before']:.2%} before, {report['error_after']:.2%} after{rule} ({rows})"
        )
    lines |= {
        name: report[key] for name, key in [("model", "output"), ("picture", "plot")] if report[key]
    }
    return aligned(lines)


def draw(model: Model, data: Data, path: Path) -> None:
    """Every picture that applies to the method, on one page."""
    from matplotlib.figure import Figure

    panels: list[Any] = ["history"] * (model.result is not None)
    panels += ["weights"] * (not hasattr(model.result, "kernel"))
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    grid = figure.add_gridspec(2, 1)
    top, bottom = (figure.add_subfigure(cell) for cell in (grid[0], grid[1]))
    axes = top.subplot_mosaic([["before", "after"]]) | bottom.subplot_mosaic([panels])
    plot_embedding(data.X, data.y, ax=axes["before"])
    plot_embedding(data.X, data.y, model.fitted, ax=axes["after"])
    if "history" in axes:
        plot_convergence(model.result, ax=axes["history"])
    if "weights" in axes:
        numbered = [f"column {column + 1}" for column in data.schema.features]
        names = data.schema.feature_names or numbered
        plot_feature_weights(model.fitted, data.X, feature_names=names, ax=axes["weights"])
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=120)
