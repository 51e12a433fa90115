"""`report.html` for the factor model."""

from typing import Any

import pandas as pd

from casemix.reports.findings import factor_findings, point_sentences, sampling_sentence
from casemix.reports.model_figures import plot_common_trend
from casemix.reports.model_findings import LEVEL, check_sentences, comparison_sentences
from casemix.reports.page import render
from casemix.reports.score_figures import steepest


def _league(tables: dict[str, pd.DataFrame], periods: list[Any]) -> dict[str, pd.DataFrame]:
    """For each factor, the units of the last period in order, with their earlier scores."""
    league = {}
    for factor, rows in tables["scores"].groupby("factor", sort=False):
        history = rows["mean"].where(rows["observed"]).to_numpy().reshape(-1, len(periods))
        rows = rows[rows["period"] == periods[-1]].assign(history=history[:, :-1].tolist())
        if "standings" in tables:
            equal = tables["equal_weights"][["unit", "period", "factor", "composite_rank"]]
            rows = rows.merge(tables["standings"]).merge(equal)
        order = [column for column in ("peer_group", "rank") if column in rows]
        league[factor] = rows.sort_values(order, kind="stable")
    return league


def _over_time(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """For each factor, the units' trends from the steepest rise, with any forecast."""
    rows = tables["trends"]
    if "forecast" in tables:
        columns = ["unit", "factor", "mean", "lower", "upper", "rank_lower", "rank_upper"]
        rows = rows.merge(tables["forecast"][columns], how="left")
    by_factor = rows.groupby("factor", sort=False)
    return {factor: own.sort_values("slope", ascending=False) for factor, own in by_factor}


def factor_report(fit: Any, tables: dict[str, pd.DataFrame]) -> str:
    """`fit` is a `FactorFit`. A section whose table it lacks is left out."""
    summary, parameters = fit.summary, tables["parameters"]
    periods = list(tables["scores"]["period"].unique())
    several, checked = len(periods) > 1, "checks" in summary
    figures = {
        "scores": fit.plot_scores(),
        "ranks": fit.plot_rank_distribution(),
        "loadings": fit.plot_loadings(),
    }
    if several:
        figures["common_trend"] = plot_common_trend(fit.common_trend())
        figures["serial"] = fit.plot_serial_correlations()
    if several and checked:
        figures["trajectories"] = fit.plot_trajectories(steepest(tables["trends"]))
    if "factor_correlations" in tables:
        figures["factors"] = fit.plot_factors()
    if checked:
        figures["checks"] = fit.plot_checks()

    loadings = fit.loadings().sort_values("factor", kind="stable")
    links = fit.common_trend().groupby("measure")["link"].first()
    return render(
        "factor_report.html",
        summary,
        figures,
        tables=tables,
        checked=checked,
        level=LEVEL,
        findings=factor_findings(tables["scores"]) + point_sentences(loadings, links),
        by_size=parameters[parameters["parameter"].str.startswith("unit_slope[")],
        checks=check_sentences(summary, tables),
        comparison=comparison_sentences(tables.get("comparison")),
        sampling=sampling_sentence(summary),
        periods=periods,
        peer_groups="peer_group" in tables["scores"],
        league=_league(tables, periods),
        over_time=_over_time(tables) if several and checked else {},
        loadings=loadings.merge(tables["weights"]) if checked else loadings,
        persistence=parameters[parameters["parameter"].str.startswith("rho[")],
        serial=fit.serial_correlations() if several else None,
        criteria=fit.criteria() if checked else None,
        description=fit.describe() if checked else None,
    )
