"""What the reports of all models share: one HTML file that needs no network."""

import json
from base64 import b64encode
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2

from casemix.reports import tables
from casemix.reports.findings import data_sentences
from casemix.reports.methods import REFERENCES, methods_paragraph
from casemix.reports.model_tables import comparison_table, performance_table
from casemix.reports.templates import script_values, templates

if TYPE_CHECKING:
    from casemix.reports.figures import Plot

TITLES = {
    "factor": "Provider profiles",
    "latent_class": "Latent class adjustment",
    "smr": "Standardised ratios",
    "risk": "Risk",
}
FOR_TEMPLATES = "UNIT between figure flag interval number percent probability table text".split()


@cache
def environment() -> jinja2.Environment:
    made = templates()
    made.globals |= {name: getattr(tables, name) for name in FOR_TEMPLATES}
    made.globals.update(comparison_table=comparison_table, performance_table=performance_table)
    made.globals |= script_values("report.js")
    return made


def heading(summary: dict[str, Any]) -> str:
    outcome = f" of {summary['outcome']}" if "formula" in summary["study"] else ""
    return TITLES[summary["model"]] + outcome


def page_values(summary: dict[str, Any], figures: dict[str, "Plot"]) -> dict[str, Any]:
    """What page.html itself needs."""
    return {
        "summary": summary,
        "figures": {name: b64encode(plot._repr_png_()).decode() for name, plot in figures.items()},
        "paragraph": methods_paragraph(summary),
        "reference": REFERENCES[summary["model"]],
    }


def render(
    template: str, summary: dict[str, Any], figures: dict[str, "Plot"], **values: Any
) -> str:
    """The analyst's page."""
    study = json.dumps(summary["study"], indent=2, ensure_ascii=False)
    values |= page_values(summary, figures) | {"data": data_sentences(summary), "study": study}
    return environment().get_template(template).render(values, heading=heading(summary))
