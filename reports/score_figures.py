"""Figures of units' scores and ranks, from tidy tables."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.lines import Line2D

from casemix.data.errors import InputError
from casemix.reports.figures import (
    BLUE,
    DASHES,
    GREY,
    MARKS,
    NAMED_UP_TO,
    PALETTE,
    STYLE,
    Plot,
    label_periods,
    mark,
    name_rows,
    panels,
    shortened,
)
from casemix.reports.findings import unit_names

LABELLED_UP_TO = 30  # points in a scatter plot
BINS = 100  # of ranks and of units, where there are more
MOST_TRAJECTORIES = 36
SIDES = {"better": "above average", "worse": "below average", "as expected": "not clearly either"}


def _factor_panels(scores: pd.DataFrame) -> tuple[Plot, list[tuple[Any, Any, Any]], int]:
    """The figure, each factor's axis, name and observed rows, and the most rows in any."""
    by_factor = scores.groupby("factor", sort=False)
    named = (most := by_factor["observed"].sum().max()) <= NAMED_UP_TO
    long_names = named and unit_names(scores).str.len().max() > 14  # no room for two panels
    height = 1.5 + 0.17 * most if named else 4.5
    figure, axes = panels(len(by_factor), height, 1 if long_names else 2)
    each = []
    for axis, (factor, rows) in zip(axes, by_factor, strict=True):
        axis.set_title(factor)
        each.append((axis, factor, rows[rows["observed"]]))
    return figure, each, most


@mpl.rc_context(STYLE)
def plot_ranked(scores: pd.DataFrame, column: str) -> Plot:
    """One period's `mean` scores or `rank`s with their intervals, best at the top."""
    limits = ["rank_lower", "rank_upper"] if column == "rank" else ["lower", "upper"]
    figure, each, most = _factor_panels(scores)
    named = most <= NAMED_UP_TO
    for axis, _, rows in each:
        rows = rows.sort_values("mean", ascending=False)
        place = np.arange(1, len(rows) + 1)
        side = np.select([rows["lower"] > 0, rows["upper"] < 0], ["better", "worse"], "as expected")
        colour = [MARKS[own][1] for own in side]
        style = {"linewidth": 1.5} if named else {"linewidth": min(1, 300 / most), "alpha": 0.35}
        axis.hlines(place, *rows[limits].to_numpy(float).T, colors=colour, **style)
        mark(axis, rows[column].to_numpy(float), place, side, 18 if named else 7, SIDES)
        axis.invert_yaxis()
        if named:
            name_rows(axis, place, unit_names(rows))
        else:
            axis.set_ylabel("Units, from the highest score")
        if column == "rank":
            axis.set_xlabel("Rank (1 is best), with 95% interval")
            axis.locator_params("x", integer=True)
        else:
            axis.set_xlabel("Score (higher is better), with 95% interval")
            axis.axvline(0, color="k", linewidth=0.6)
    keys = [Line2D([], [], ls="", marker=shape, color=own) for shape, own in MARKS.values()]
    figure.legend_above(keys, list(SIDES.values()))
    return figure


@mpl.rc_context(STYLE)
def plot_rank_distribution(distribution: pd.DataFrame, scores: pd.DataFrame) -> Plot:
    """A row for each unit of one period, best first. Many units and ranks are pooled in bands."""
    figure, each, most = _factor_panels(scores)
    named = most <= NAMED_UP_TO
    for axis, factor, rows in each:
        order = [column for column in ("peer_group", "rank") if column in rows]
        if (rows := rows.sort_values(order)).empty:
            continue
        own = distribution[distribution["factor"] == factor]
        place = pd.Index(rows["unit"]).get_indexer(own["unit"]) + 1
        edges = [
            np.linspace(0, size, min(size, BINS) + 1).round() + 0.5
            for size in (len(rows), rows["units_ranked"].max())
        ]
        share = np.histogram2d(place, own["rank"], edges, weights=own["probability"])[0]
        widths = np.diff(edges[1])  # bands differ by one rank, which would show as stripes
        share *= widths.mean() / widths / np.diff(edges[0])[:, None]
        mesh = axis.pcolormesh(*edges[::-1], share, cmap="Blues", norm=PowerNorm(0.5, 0))
        banded = " of a band of ranks" if rows["units_ranked"].max() > BINS else ""
        figure.set_layout_engine("tight")
        figure.colorbar(mesh, ax=axis, label=f"Probability{banded}", aspect=40)
        axis.invert_yaxis()
        axis.set_xlabel("Rank (1 is best)")
        axis.locator_params("x", integer=True)
        if named:
            name_rows(axis, range(1, len(rows) + 1), unit_names(rows))
        else:
            axis.set_ylabel("Units, by " + " and ".join(order).replace("_", " "))
    return figure


@mpl.rc_context(STYLE)
def plot_factors(scores: pd.DataFrame, pair: list[Any]) -> Plot:
    """The posterior means of two factors, in each of the last 12 periods."""
    if len(pair) < 2:
        raise InputError("This figure needs two factors, and there is one.")
    periods = scores["period"].unique()[-12:]
    per_row = 2 if len(periods) in (2, 4) else 3
    figure, axes = panels(len(periods), 5 if len(periods) == 1 else 9 / per_row, per_row)
    seen = scores[scores["observed"] & scores["factor"].isin(pair)]
    reach = 1.15 * seen["mean"].abs().max()
    for axis, period in zip(axes, periods, strict=True):
        rows = seen[seen["period"] == period].pivot(index="unit", columns="factor", values="mean")
        rows = rows.reindex(columns=pair).dropna()
        few = len(rows) <= LABELLED_UP_TO
        axis.scatter(*rows.to_numpy().T, s=10 if few else 4, c=BLUE, alpha=1 if few else 0.3, lw=0)
        for unit, point in rows.iterrows() if few else ():
            axis.annotate(str(unit)[:8], point, (2, 2), textcoords="offset points", fontsize=7)
        axis.axhline(0, color=GREY, linewidth=0.6)
        axis.axvline(0, color=GREY, linewidth=0.6)
        axis.set(title=str(period), xlim=(-reach, reach), ylim=(-reach, reach))
    figure.supxlabel(f"{pair[0]} (higher is better)", fontsize=9)
    figure.supylabel(f"{pair[1]} (higher is better)", fontsize=9)
    return figure


def steepest(trends: pd.DataFrame, count: int = 6) -> list[Any]:
    """The units whose slopes are furthest from 0 for their uncertainty: rises and falls in turn."""
    z = trends["slope"] / (trends["slope_upper"] - trends["slope_lower"])
    rising = trends["unit"][z.dropna().sort_values(ascending=False).index].tolist()
    in_turn = (unit for pair in zip(rising, rising[::-1], strict=True) for unit in pair)
    return list(dict.fromkeys(in_turn))[:count] or trends["unit"].unique()[:count].tolist()


@mpl.rc_context(STYLE)
def plot_trajectories(scores: pd.DataFrame, units: list[Any], time: pd.Series) -> Plot:
    """Each unit's scores with pointwise intervals. A period without data has a hollow point."""
    if not 0 < len(units) <= MOST_TRAJECTORIES:
        raise InputError(f"This figure shows 1 to {MOST_TRAJECTORIES} units. Found {len(units):,}.")
    figure, axes = panels(len(units), 2.5, per_row=3)
    shown = scores[scores["unit"].isin(units)]
    for axis, unit in zip(axes, units, strict=True):
        own = shown[shown["unit"] == unit]
        for index, (_, rows) in enumerate(own.groupby("factor", sort=False)):
            colour = PALETTE[index % len(PALETTE)]
            axis.fill_between(time, rows["lower"], rows["upper"], color=colour, alpha=0.18, lw=0)
            axis.plot(time, rows["mean"], color=colour, linestyle=DASHES[index % len(DASHES)])
            fill = np.where(rows["observed"], colour, "#FFFFFF")
            axis.scatter(time, rows["mean"], s=14, c=fill, edgecolors=colour, zorder=3)
        axis.axhline(0, color="k", linewidth=0.6)
        axis.set_title(shortened(unit_names(own).iloc[0], 28), fontsize=9)
        axis.set_ylim(shown["lower"].min(), shown["upper"].max())
        label_periods(axis, time, time.index)
    factors = list(map(str, scores["factor"].unique()))
    lines = axes[0].lines[: len(factors)]
    figure.legend_above(lines, factors)
    figure.supylabel("Score, with 95% interval", fontsize=9)
    return figure
