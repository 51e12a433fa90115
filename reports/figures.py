"""Figures from tidy tables. The colours are Okabe and Ito's, for colour-blind readers."""

import io
from math import ceil

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit

from casemix.reports.findings import unit_names

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#8A8F98"
NAMED_UP_TO = 60  # units; beyond this, an axis counts them
STYLE: dict = {
    "text.parse_math": False,  # users' labels are text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "font.size": 9,
}
# For each link: the way back to the measure's own scale, and that scale's name.
SCALES = {
    "probit": (np.asarray, "probit scale"),
    "logit": (expit, "proportion"),
    "log": (np.exp, "rate or ratio"),
    "identity": (np.asarray, "mean"),
}


class Plot(Figure):
    """A figure that shows itself in a notebook, although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=130)
        return buffer.getvalue()


def _panels(count: int, height: float, per_row: int = 2) -> tuple[Plot, np.ndarray]:
    columns, rows = min(count, per_row), ceil(count / per_row)
    figure = Plot(figsize=(9, height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


@mpl.rc_context(STYLE)
def plot_ranked(scores: pd.DataFrame, column: str) -> Plot:
    """One period's `mean` scores or `rank`s with their intervals, best at the top."""
    limits = ["rank_lower", "rank_upper"] if column == "rank" else ["lower", "upper"]
    by_factor = scores.groupby("factor", sort=False)
    named = (most := by_factor["observed"].sum().max()) <= NAMED_UP_TO
    figure, axes = _panels(len(by_factor), 1.2 + 0.17 * most if named else 4.5)
    for axis, (factor, rows) in zip(axes, by_factor, strict=True):
        axis.set_title(factor)
        rows = rows[rows["observed"]].sort_values("mean", ascending=False)
        place = np.arange(1, len(rows) + 1)
        colour = np.select([rows["lower"] > 0, rows["upper"] < 0], [BLUE, ORANGE], GREY)
        width = 1.5 if named else min(1, 300 / most)
        axis.hlines(place, *rows[limits].to_numpy(float).T, colors=colour, linewidth=width)
        axis.scatter(
            rows[column].to_numpy(float),
            place,
            s=14 if named else 1,
            c=colour if named else "k",
            zorder=3,
        )
        axis.invert_yaxis()
        if named:
            axis.set_yticks(place, unit_names(rows).str.slice(0, 40))
        else:
            axis.set_ylabel("Units, from the highest score")
        if column == "rank":
            axis.set_xlabel("Rank (1 is best), with 95% interval")
            axis.locator_params("x", integer=True)
        else:
            axis.set_xlabel("Score (higher is better), with 95% interval")
            axis.axvline(0, color="k", linewidth=0.6)
    return figure


@mpl.rc_context(STYLE)
def plot_common_trend(trend: pd.DataFrame) -> Plot:
    by_measure = trend.groupby("measure", sort=False)
    figure, axes = _panels(len(by_measure), 2.0, per_row=3 if len(by_measure) in (5, 6, 9) else 4)
    for axis, (measure, rows) in zip(axes, by_measure, strict=True):
        inverse, scale = SCALES[rows["link"].iloc[0]]
        mean, lower, upper = inverse(rows[["mean", "lower", "upper"]].to_numpy().T)
        axis.fill_between(rows["time"], lower, upper, color=BLUE, alpha=0.2, linewidth=0)
        axis.plot(rows["time"], mean, color=BLUE, marker="o", markersize=3)
        ticks = rows[:: ceil(len(rows) / 4)]
        axis.set_xticks(ticks["time"], ticks["period"].astype(str))
        axis.set(title=measure[:28], ylabel=scale)
    return figure
