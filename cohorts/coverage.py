"""Whether the records hold what a cohort asks of them: its codes, and its whole period."""

from collections.abc import Iterator
from datetime import date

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


def gaps(events: Events, spec: CohortSpec, as_of: date | None) -> tuple[list[str], list[str]]:
    """Problems and cautions. Records that end early would pass for patients with no events."""
    first, last = sql.day(as_of or spec.index_dates[0]), sql.day(as_of or spec.end)
    if not as_of and spec.design == "landmarks":
        last = sql.day(spec.index_dates[-1]) + spec.outcome.days
    problems, cautions = [], []
    for table in events.tables:
        name = f"The table {table.name!r}"
        if table.span is None:
            cautions.append(f"{name} has no rows up to {as_of or spec.end}.")
            continue
        start, end = table.span
        least = max(GAP, ROWS_EXPECTED * (end - start + 30) / table.dated)
        if start - (first - spec.baseline_days) > least:
            cautions.append(f"{name} starts on {sql.as_date(start)}, within the first baseline.")
        if last - end - table.spec.delay * bool(as_of) <= least:
            continue
        ends = f"{name} ends on {sql.as_date(end)}, {last - end} days before {sql.as_date(last)}."
        if as_of:
            problems.append(f"{ends} Update it, give its `delay`, or score an earlier day.")
        elif table in events.with_any([spec.outcome.events]):
            raise InputError(f"{ends} Outcomes would be missed. Make `end` no later than that.")
        else:
            cautions.append(ends)
    return problems, cautions
