"""What the reports of all models share: one HTML file that needs no network."""

import base64
import json
from typing import Any

import pandas as pd

from casemix.reports.figures import Plot
from casemix.reports.findings import data_sentences, unit_names
from casemix.reports.templates import templates


def _embedded(figure: Plot) -> str:
    return "data:image/png;base64," + base64.b64encode(figure._repr_png_()).decode()


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return (table.assign(label=unit_names(table)) if "unit" in table else table).to_dict("records")


def _number(value: Any, form: str = ".2f") -> str:
    return "–" if pd.isna(value) else format(value, form).removesuffix(".")


def _probability(value: float) -> str:
    """No estimate can show that anything is certain."""
    return "<0.01" if value < 0.005 else ">0.99" if value > 0.995 else _number(value)


def render(template: str, summary: dict[str, Any], figures: dict[str, Plot], **values: Any) -> str:
    environment = templates()
    environment.filters |= {"records": _records, "number": _number, "probability": _probability}
    return environment.get_template(template).render(
        summary=summary,
        figures={name: _embedded(figure) for name, figure in figures.items()},
        data=data_sentences(summary),
        study=json.dumps(summary["study"], indent=2, ensure_ascii=False),
        **values,
    )
