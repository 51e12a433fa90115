"""Standardised ratios from a published table of observed and expected counts."""

from typing import Any

import numpy as np
import pandas as pd

from casemix.data.errors import InputError
from casemix.data.estimates_spec import Estimates
from casemix.data.formula import SafeFormula
from casemix.data.published_rows import published_expected, strata, usable_published_rows
from casemix.data.regression_spec import SmrSpec
from casemix.data.suppression import Suppression
from casemix.data.table import Table
from casemix.data.units import describe_units
from casemix.diagnostics.published_ratios import Counts, published_ratios
from casemix.diagnostics.smr import unless_alone


def published_units(
    spec: SmrSpec, given: Estimates, data: Any
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table of units, and the keys of the summary."""
    table, columns, coding = Table(data, spec, key=spec.unit), given.long, dict[str, Any]()
    for name in filter(None, [spec.unit, spec.period, spec.peer_group]):
        table.require(name)
    usable_published_rows(table, given, spec.unit, spec.period, coding)
    rule = None
    if coding["suppression"]:  # a ratio needs a count, so the hidden rows cannot enter
        rule = Suppression(*coding["suppression"])._replace(censored=False)
        table.remove(table.blank(str(columns.events)), f"{columns.events} is suppressed")
    units, size = table.labels(spec.unit), table.amounts(columns.size)
    if len(units.categories) < 2:
        raise InputError(f"Column {spec.unit!r} has one unit. Comparing needs two or more.")

    rate = (
        published_expected(table, columns) / size
        if columns.expected_rate or columns.expected
        else 0 * size + 0.5
    )
    counts = Counts(table.counts(str(columns.events)), size, rate, bool(columns.total), rule)
    everything = np.arange(len(size))
    overall = counts.events.sum() / counts.means(everything, rate).sum()
    if columns.expected_rate or columns.expected:
        table.notes.append(
            f"Against the table's own expected counts, the overall ratio is {overall:.2f}."
        )
    if spec.baseline == "peers":
        counts = counts.levelled(strata(table, columns.measure, spec.period, spec.peer_group))
    ratios, spread = published_ratios(
        counts,
        units.codes.astype(int),
        columns.min_expected,
        higher_is_better=spec.higher_is_better,
    )

    labels, _, traits = describe_units(table, units, SafeFormula("1", key=""))
    traits = traits.reset_index(drop=True)
    if spec.peer_group and spec.baseline == "peers":
        for flag in ("flag", "flag_95"):
            ratios[flag] = unless_alone(ratios[flag], traits["peer_group"])
    ratios.insert(0, "unit", labels)
    keys = {"n_units": len(labels), "family": "count", "outcome": given.events or "events"}
    return ratios.join(traits).assign(trusted=True), table.account() | keys | spread
