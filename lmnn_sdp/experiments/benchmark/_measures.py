"""The usual measures of a solver comparison, from its runs."""

import numpy as np
import pandas as pd

from lmnn_sdp.core.registry import PROGRAMS

from ..._validation import check_real
from ._report import TIME_TO
from ._runner import SKIPPED

INSTANCE = ["program", "data", "n", "d", "tol"]
# Seconds. A shift keeps the quickest instances from ruling a geometric mean.
SHIFT = 1.0


def median_times(runs: pd.DataFrame) -> pd.DataFrame:
    """One row for each instance and solver: the median `time` to `tol`, with `least` and `most`.

    A run that did not get there within its limit counts as infinite. A solver that was skipped on
    every instance of a program is left out of it.
    """
    runs = runs[(runs["status"] != SKIPPED).groupby([runs.program, runs.solver]).transform("any")]
    columns = [*runs.filter(like=TIME_TO), "reached"]
    times = runs[columns].where(runs[columns].le(runs["time_limit"], axis=0), np.inf)
    groups = runs.assign(**times).groupby([*INSTANCE, "solver"], sort=False)
    medians = groups.agg(
        **{column: (column, "median") for column in columns[:-1]},
        time=("reached", "median"),
        least=("reached", "min"),
        most=("reached", "max"),
        repeats=("reached", "size"),
        time_limit=("time_limit", "max"),
    ).reset_index()
    order = {program: place for place, program in enumerate(PROGRAMS)}
    return medians.sort_values("program", key=lambda names: names.map(order), kind="stable")


def summarize(runs: pd.DataFrame, shift: float = SHIFT) -> pd.DataFrame:
    """One row for each program and solver, the fastest first.

    `mean` is the shifted geometric mean of the seconds to `tol`, exp(mean(log(t + shift))) - shift,
    in which an instance that was not `solved` counts at the time limit. The `time_to_*` are the
    same mean for looser gaps. `ratio` is to the first solver's mean on the instances that both
    ran, and `fastest` counts the instances that no solver solved sooner.
    """
    shift = check_real("shift", shift, 0)
    medians = median_times(runs)
    columns = [*medians.filter(like=TIME_TO), "time"]
    logs = np.log(medians[columns].clip(upper=medians["time_limit"], axis=0) + shift)
    scored = medians.assign(
        **logs, solved=medians["time"] < np.inf, fastest=time_ratios(medians) == 1
    )

    def mean(logs: pd.Series) -> float:
        return np.exp(logs.mean()) - shift

    lines = []
    for program, own in scored.groupby("program", sort=False):
        table = own.pivot(index=INSTANCE, columns="solver", values="time")
        order = table.agg(["count", "mean"]).T.sort_values(
            ["count", "mean"], ascending=[False, True]
        )
        for solver in order.index:
            ran, both = own[own["solver"] == solver], table[[solver, order.index[0]]].dropna()
            lines.append(
                {"program": program, "solver": solver, "instances": len(ran)}
                | {count: int(ran[count].sum()) for count in ("solved", "fastest")}
                | {column: mean(ran[column]) for column in columns[:-1]}
                | {
                    "mean": mean(ran["time"]),
                    "ratio": mean(both.iloc[:, 0]) / mean(both.iloc[:, 1]),
                }
            )
    return pd.DataFrame(lines)


def time_ratios(medians: pd.DataFrame) -> pd.Series:
    """Each time over the least on its instance (Dolan & Moré, 2002); infinite if unsolved."""
    return (medians["time"] / medians.groupby(INSTANCE)["time"].transform("min")).fillna(np.inf)


def contradictions(runs: pd.DataFrame) -> pd.DataFrame:
    """Runs whose objective lies below a bound that some run proved. There should be none."""
    return runs[runs["objective"] < runs["best_bound"]]
