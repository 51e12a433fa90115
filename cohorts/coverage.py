"""Whether the records hold what a cohort asks of them: its codes, and its whole period."""

from collections.abc import Iterator
from datetime import date

import pandas as pd

from casemix.cohorts import sql
from casemix.cohorts.engines import Engine
from casemix.cohorts.events import Events
from casemix.cohorts.spec import CohortSpec
from casemix.data.errors import InputError, listing

GAP, ROWS_EXPECTED = 14, 20  # a table has a gap if so many days, and so many rows, are missing
MOST_UNCLASSIFIED = 0.02


def unmatched_events(engine: Engine, events: Events, outcome: str | None) -> Iterator[str]:
    """A caution for events that no row meets. For the `outcome`, that is an error."""
    sets, seen = events.sets, set()
    for table in (table for table in events.tables if table.found):
        words = ", ".join(f"COALESCE(BIT_OR(bits_{w}), 0) AS w{w}" for w in sets.words)
        found = engine.frame(f"SELECT {words} FROM {table.found}").iloc[0]
        for word in sets.words:
            seen |= {bit for bit in table.bits if int(found.iloc[word]) & sets.mask([bit], word)}
    unmatched = [name for name in sets.sets if not seen & set(sets.bits([name]))]
    if outcome in unmatched:
        raise InputError(
            f"The outcome's events {outcome!r} match no row from `start` to `end`. Check their "
            "codes, their system and their `tables`."
        )
    if unmatched:
        yield f"These events match nothing: {listing(unmatched, 100)}. Check their codes."
    if partly := {own for bit, (own, _) in enumerate(sets.clauses) if bit not in seen} - set(
        unmatched
    ):
        yield f"An entry of each of these events matches nothing: {listing(sorted(partly), 100)}."


def unclassified_codes(events: Events) -> Iterator[str]:
    """Many codes outside CCS mean a missing file, or codes declared under the wrong system."""
    if not any("ccs" in clause.codes for _, clause in events.sets.clauses):
        return
    numbers, systems = events.meanings["number"], events.meanings["system"]
    for system in ("icd9", "icd10"):
        rows = events.codes["n"][numbers[systems == system]]
        lacking = rows[~rows.index.isin(numbers[systems == "ccs"])].sum()
        if lacking > MOST_UNCLASSIFIED * rows.sum():
            yield (
                f"{lacking / rows.sum():.0%} of the {system} codes are in no CCS category. Check "
                "the system, and that `ccs` lists its file."
            )


def newcomers(engine: Engine, versions: str, as_of: date) -> Iterator[str]:
    """With a row for each year, a patient is not known until their first year is over."""
    first = f"SELECT MIN(known) AS known FROM {versions} GROUP BY id"
    waiting = f"known > {sql.day(as_of)} AND known <= {sql.day(date(as_of.year, 12, 31))}"
    if count := engine.frame(f"SELECT COUNT(*) AS n FROM ({first}) AS f WHERE {waiting}")["n"][0]:
        yield (
            f"{count:,} patients first have a row for {as_of.year}, and are not scored until it "
            "ends. If a row is known sooner, give that date as `known`."
        )


def gaps(events: Events, spec: CohortSpec, as_of: date | None) -> tuple[list[str], list[str]]:
    """Problems and cautions. Missing records would pass for patients with no events."""
    first, last = sql.day(as_of or spec.index_dates[0]), sql.day(as_of or spec.end)
    if not as_of and spec.design == "landmarks":
        last = sql.day(spec.index_dates[-1]) + spec.outcome.days
    problems, cautions = list[str](), list[str]()
    for table in (table for table in events.tables if spec.steady and table.spec.steady):
        if table.daily.empty:
            message = f"The table {table.name!r} has no rows up to {as_of or spec.end}."
            (problems if as_of and not table.source.is_omop else cautions).append(message)
            continue
        until = last - table.spec.delay * bool(as_of)
        for start, end in _holes(table.daily, first - spec.baseline_days + 1, until):
            message = (
                f"The table {table.name!r} has few or no rows from {sql.as_date(start)} to "
                f"{sql.as_date(end)}. If that is natural, give it steady = false."
            )
            if as_of:
                problems.append(f"{message} Otherwise complete it, or give its `delay`.")
            elif end > first + GAP and table in events.with_any([spec.outcome.events]):
                raise InputError(
                    f"{message} Otherwise outcomes would be missed: change `start` or `end`."
                )
            else:
                cautions.append(message)
    return problems, cautions


def _holes(daily: pd.Series, first: int, last: int) -> Iterator[tuple[int, int]]:
    """Stretches of weeks, counted back from `last`, with under a fifth of the usual rows."""
    weekly = daily.groupby((last - daily.index) // 7).sum()
    own = weekly.reindex(range(weekly.index.min(), weekly.index.max() + 1), fill_value=0)
    usual = daily.sum() / (len(own) + 3)  # over the table's own span, and less for a short one
    weekly = weekly.reindex(range((last - first + 1) // 7), fill_value=0)
    # A table may grow over the years, so its first weeks need not match its mean.
    usual = min(usual, max(weekly.mean(), weekly.quantile(0.75)) or usual)
    low = weekly.rolling(3, center=True, min_periods=1).median() < usual / 5
    for _, weeks in weekly[low].groupby((~low).cumsum()):
        if 7 * len(weeks) > GAP and usual * len(weeks) - weeks.sum() > ROWS_EXPECTED:
            yield last - 7 * int(weeks.index[-1]) - 6, last - 7 * int(weeks.index[0])
