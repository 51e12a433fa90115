"""`report.html` for the factor model: one file that needs no network."""

import base64
import json
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from casemix.reports.figures import Plot, plot_common_trend, plot_ranked
from casemix.reports.findings import (
    data_sentences,
    factor_findings,
    sampling_sentence,
    unit_names,
)


def _embedded(figure: Plot) -> str:
    return "data:image/png;base64," + base64.b64encode(figure._repr_png_()).decode()


def factor_report(
    summary: dict[str, Any],
    tables: dict[str, pd.DataFrame],
    loadings: pd.DataFrame,
    trend: pd.DataFrame,
) -> str:
    scores, parameters = tables["scores"], tables["parameters"]
    periods = list(scores["period"].unique())
    last = scores[scores["period"] == periods[-1]]
    league = {}
    for factor, rows in scores.groupby("factor", sort=False):
        history = rows["mean"].where(rows["observed"]).to_numpy().reshape(-1, len(periods))
        rows = rows[rows["period"] == periods[-1]]
        rows = rows.assign(label=unit_names(rows), history=history[:, :-1].tolist())
        order = [column for column in ("peer_group", "rank") if column in rows]
        league[factor] = rows.sort_values(order, kind="stable").to_dict("records")

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = files("casemix.reports").joinpath("factor_report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        style=files("casemix.reports").joinpath("report.css").read_text(encoding="utf-8"),
        summary=summary,
        findings=factor_findings(scores),
        sampling=sampling_sentence(summary),
        data=data_sentences(summary),
        periods=periods,
        league=league,
        peer_groups="peer_group" in scores,
        loadings=loadings.sort_values("factor", kind="stable").to_dict("records"),
        persistence=parameters[parameters["parameter"].str.startswith("rho[")].to_dict("records"),
        score_figure=_embedded(plot_ranked(last, "mean")),
        rank_figure=_embedded(plot_ranked(last, "rank")),
        trend_figure=_embedded(plot_common_trend(trend)) if len(periods) > 1 else None,
        study=json.dumps(summary["study"], indent=2, ensure_ascii=False),
    )
