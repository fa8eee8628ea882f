"""Pictures of a solver comparison: one panel for each program and data set."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from lmnn_sdp.core.registry import PROGRAMS

from ..._atomic import atomic_path
from ..paper._style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, SKY, STYLE, canvas
from ._runner import RAN_OUT

# A solver looks the same in every picture, and differs from the rest in shape as well as colour.
_LOOKS = {
    "alm": (BLUE, "o"),
    "interior-point": (GREEN, "D"),
    "subgradient": (ORANGE, "s"),
    "scs": (PURPLE, "^"),
    "clarabel": (RED, "v"),
}
_OTHER_LOOKS = ((SKY, "P"), ("black", "h"), (GREY, "<"), (SKY, ">"), ("black", "p"), (GREY, "*"))
_MEASURES = {"time": ("time", "seconds"), "memory": ("memory_mb", "peak memory, MB")}
_PANEL_INCHES = 2.7
# A gap of 0 has no place on a log axis; it is drawn this far below the tolerance.
_FLOOR_RATIO = 1e-2


def plot_gaps(runs: pd.DataFrame) -> Figure:
    """The proved gap against time, at the largest size that the most solvers answered.

    A solver that gives no dual is drawn dashed, against the best bound that any run proved.
    """
    panels, looks = _panels(runs), _looks(runs)
    with rc_context(STYLE):
        figure, (axes,) = _canvas("Proved gap against time", 1, len(panels))
        for ax, (title, panel) in zip(axes, panels, strict=True):
            answered = panel["history"].map(len).gt(0).groupby([panel["n"], panel["d"]]).sum()
            n, d = answered.iloc[::-1].idxmax()
            for run in panel[(panel["n"] == n) & (panel["d"] == d)].itertuples():
                if run.history:
                    _draw_gap(ax, run, looks[run.solver])
            ax.axhline(panel["tol"].min(), color=GREY, linestyle=":")
            ax.set(title=f"{title}\nn = {n:,}, d = {d}", xlabel="seconds")
            ax.set(xscale="log", yscale="log")
            ax.xaxis.set_minor_locator(NullLocator())
        axes[0].set_ylabel("relative gap")
        _legend(figure, looks, Line2D([], [], color=GREY, linestyle=":", label="tolerance"))
    return figure


def plot_scaling(runs: pd.DataFrame, measure: str = "time") -> Figure:
    """`measure`, "time" or "memory", against n and against d.

    A hollow marker is a run that ended short of a proved optimum. A cross marks one that ran out.
    """
    if measure not in _MEASURES:
        raise ValueError(f"measure must be 'time' or 'memory', not {measure!r}.")
    column, label = _MEASURES[measure]
    panels, looks = _panels(runs), _looks(runs)
    with rc_context(STYLE):
        figure, axes = _canvas(f"{measure.capitalize()} against n and d", 2, len(panels))
        for row, (varied, held) in zip(axes, (("n", "d"), ("d", "n")), strict=True):
            for ax, (title, panel) in zip(row, panels, strict=True):
                fixed = panel.groupby(held)[varied].nunique().idxmax()
                series = panel[panel[held] == fixed].sort_values(varied)
                for solver, line in series.dropna(subset=column).groupby("solver"):
                    _draw_series(ax, line, varied, column, looks[solver])
                name = "rows" if varied == "n" else "features"
                ax.set(xscale="log", yscale="log", xlabel=f"{name} {varied}, at {held} = {fixed:,}")
                ax.set_title(title if varied == "n" else "")
                sizes = series[varied].unique()
                ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
                ax.set_xlim(sizes[0] / 1.3, sizes[-1] * 1.3)
                ax.xaxis.set_minor_locator(NullLocator())
            row[0].set_ylabel(label)
        key: dict[str, Any] = {"color": "black", "linestyle": ""}
        _legend(
            figure,
            looks,
            Line2D([], [], marker="o", markerfacecolor="white", label="not proved", **key),
            Line2D([], [], marker="x", label="ran out", **key),
        )
    return figure


def save_plots(runs: pd.DataFrame, folder: Path) -> Iterator[Path]:
    figures = {"gap": plot_gaps(runs)} | {name: plot_scaling(runs, name) for name in _MEASURES}
    for name, figure in figures.items():
        path = folder / f"solvers_{name}.png"
        with atomic_path(path) as scratch, rc_context(STYLE):
            figure.savefig(scratch)
        yield path


def _panels(runs: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Each panel's title and runs; of runs at several tolerances, those at the tightest."""
    if runs.empty:
        raise ValueError("There are no runs to draw.")
    runs = runs.sort_values("tol").drop_duplicates(["program", "data", "n", "d", "solver"])
    groups = sorted(runs.groupby(["program", "data"]), key=lambda g: list(PROGRAMS).index(g[0][0]))
    return [(_plain(f"{program} on {data}"), panel) for (program, data), panel in groups]


def _plain(text: str) -> str:
    return text.replace("$", r"\$")


def _looks(runs: pd.DataFrame) -> dict[str, tuple[str, str]]:
    solvers = set(runs["solver"])
    others = zip(sorted(solvers - set(_LOOKS)), cycle(_OTHER_LOOKS))
    return {name: look for name, look in _LOOKS.items() if name in solvers} | dict(others)


def _canvas(title: str, rows: int, columns: int) -> tuple[Figure, Any]:
    size = max(_PANEL_INCHES * columns, 6.0), _PANEL_INCHES * rows + 1.0
    return canvas(title, size, rows, columns, squeeze=False, sharey="row")


def _legend(figure: Figure, looks: dict[str, tuple[str, str]], *keys: Line2D) -> None:
    lines = [Line2D([], [], color=c, marker=m, label=_plain(s)) for s, (c, m) in looks.items()]
    columns = int(figure.get_figwidth() / 1.4)
    figure.legend(handles=[*lines, *keys], loc="outside lower center", ncols=columns)


def _draw_gap(ax: Axes, run: Any, look: tuple[str, str]) -> None:
    times, objectives, bounds = np.array(run.history, dtype=float).T
    proved = not np.isnan(bounds).all()
    gaps = (objectives - (bounds if proved else run.best_bound)) / np.maximum(abs(objectives), 1)
    ax.plot(
        times,
        np.maximum(gaps, _FLOOR_RATIO * run.tol),
        color=look[0],
        marker=look[1],
        markevery=[-1],
        linestyle="-" if proved else "--",
        drawstyle="steps-post",
    )


def _draw_series(ax: Axes, line: pd.DataFrame, x: str, y: str, look: tuple[str, str]) -> None:
    colour, marker = look
    line = line[(line["status"] != "failed") & (line[y] > 0)]
    optimal, ran_out = line["status"] == "optimal", line["status"].isin(RAN_OUT)
    ax.plot(line[x], line[y], color=colour)
    for shown, shape, face in (
        (optimal, marker, colour),
        (~optimal & ~ran_out, marker, "white"),
        (ran_out, "x", colour),
    ):
        ax.plot(line[x][shown], line[y][shown], shape, color=colour, markerfacecolor=face, mew=1.5)
