"""How fits and models show themselves in Jupyter."""

from typing import Any

import pandas as pd

from casemix.reports.model_tables import performance_table
from casemix.reports.page import environment
from casemix.reports.tables import Table, table, text
from casemix.reports.unit_tables import (
    class_table,
    flagged_first,
    leagues,
    ratio_table,
    score_table,
    shown_units,
    standings,
)

ROWS_SHOWN = 10


def notebook_html(title: str, main: Table | None = None, **parts: Any) -> str:
    """`parts` are `sections` of sentences, `notes`, and a verdict: `trusted`, with `reasons`."""
    values: dict[str, Any] = {
        "title": title,
        "main": main,
        "most": ROWS_SHOWN,
        "sections": {},
    } | parts
    return environment().get_template("notebook.html").render(values)


def design_table(design: dict[str, str]) -> Table:
    rows = pd.DataFrame(design.items(), columns=["part", "value"])
    return table("What will be fitted", rows, text("", "part"), text("", "value"))


def main_table(summary: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Table:
    if summary["model"] == "risk":
        rows = tables["performance"].query("by == 'all'")
        return performance_table(rows.drop(columns=["slope_lower", "brier", "average_precision"]))
    if summary["model"] == "factor":
        factor, rows = next(iter(leagues(standings(tables)).items()))
        caption = factor + f" in {rows['period'].iloc[0]}" * (summary["n_periods"] > 1)
        brief = rows.filter(regex="^(unit|name|peer_group|flag|mean|lower|upper|rank.*)$")
        return score_table(caption, brief.sort_values("mean", ascending=False), "z.2f")
    units = shown_units(tables["units"], summary)
    if "effect" in units:
        return class_table(units.sort_values("rank"))
    brief = units.drop(columns=["direct_rate", "reliability"], errors="ignore")
    return ratio_table(flagged_first(brief), summary["family"], "Units, with the flagged first")
