"""The `[estimates]` table of a study: what a published table's columns are; see
docs/published.md."""

from typing import Any, Self

from pydantic import Field, model_validator

from casemix.data.errors import listing
from casemix.data.spec import Spec

FORMS = [
    "value se",
    "value lower upper",
    "events total",
    "events expected",
    "events total expected_rate",
]
MOST_HIDDEN = 26


class Columns(Spec):
    """The numeric columns of one measure or, in a table with a row a measure, of all."""

    value: str | None = None
    se: str | None = None
    lower: str | None = None
    upper: str | None = None
    events: str | None = None
    total: str | None = None
    expected: str | None = None
    expected_rate: str | None = None

    @property
    def columns(self) -> dict[str, str]:
        """By their role."""
        return self.model_dump(include=set(Columns.model_fields), exclude_none=True)

    @property
    def size(self) -> str:
        """The column that `events` are counted against."""
        return str(self.total or self.expected)


class Estimates(Columns):
    measure: str | None = None
    measures: dict[str, Columns] = {}  # for a table with columns for each measure
    level: float = Field(default=0.95, gt=0, lt=1)
    per: float = Field(default=1, gt=0, allow_inf_nan=False)
    suppressed_below: int | None = Field(default=None, ge=0, le=MOST_HIDDEN)
    start: str | None = None
    end: str | None = None
    shrunk: bool | None = None
    min_expected: float = Field(default=1, ge=0, allow_inf_nan=False)

    @property
    def long(self) -> "Estimates":
        """The columns once each measure has rows of its own."""
        if not self.measures:
            return self
        roles = next(iter(self.measures.values())).columns
        return self.changed(
            measures={}, measure="the measure", **{role: f"each measure's {role}" for role in roles}
        )

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.measures and (self.measure or self.columns):
            raise ValueError("With `measures`, name each measure's columns under its own name.")
        forms = {frozenset(own.columns) for own in list(self.measures.values()) or [self]}
        if len(forms) > 1:
            raise ValueError("Every one of the `measures` must have the same kinds of columns.")
        if (form := forms.pop()) not in [set(own.split()) for own in FORMS]:
            raise ValueError(
                "Give 'value' with 'se', 'value' with 'lower' and 'upper', 'events' with 'total' "
                "and any 'expected_rate', or 'events' with 'expected'. Found "
                f"{listing(sorted(form)) or 'none'}."
            )
        if bool(self.start) != bool(self.end):
            raise ValueError("Give both `start` and `end`.")
        if self.suppressed_below and "events" not in form:
            raise ValueError("`suppressed_below` is for counts of `events`.")
        if self.shrunk and "value" not in form:
            raise ValueError("`shrunk` is for a `value`. Counts are never shrunk.")
        return self


def has_values(study: dict[str, Any]) -> bool:
    """Whether a stored study is of values with errors, and not of counts or patients."""
    return "estimates" in study and bool(Estimates(**study["estimates"]).long.value)
