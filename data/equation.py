"""A risk model as `model.json` holds it: how to read each column, and the terms of the log-odds."""

import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from casemix.data.errors import InputError
from casemix.data.expressions import Tree, columns_of
from casemix.data.spec import Spec, Values

MODEL_FILE, MODEL_FORMAT = "model.json", 1
MISSING, RARE = "(missing)", "(rare)"
Finite = Annotated[float, Field(allow_inf_nan=False)]
Rows = Annotated[list[list[Finite]], Field(min_length=1)]


class Column(Spec):
    missing: Values = []  # codes for unknown, beside empty cells
    gaps: Finite = 0  # their share of the training rows
    definition: str | None = None  # the fingerprint of a cohort's feature


class Number(Column):
    fill: Finite | None = None  # without it, a gap is an error
    low: Finite | None = None
    high: Finite | None = None
    words: bool = False  # the training rows had yes/no or true/false


class Category(Column):
    levels: list[str] = Field(min_length=1)  # the first is the reference
    shares: list[Finite] | None = (
        None  # of the training rows; without them, a new level is an error
    )
    rare: list[str] = []  # the levels pooled in RARE


class Term(Spec):
    term: str
    estimate: Finite = 0
    value: Any = None  # a tree; by default the column that `term` names
    mean: Finite = 0

    @property
    def tree(self) -> Tree:
        return self.term if self.value is None else self.value

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(columns_of(self.tree))


class Equation(Spec):
    """logit(risk) = intercept + Σ estimate × value."""

    format_version: int = MODEL_FORMAT
    outcome: str | None = None
    event: Values = []
    no_event: list[str] = []  # the outcome's other labels in the training rows
    outcome_missing: Values = []
    outcome_definition: str | None = None  # a cohort's fingerprint of it
    group: str | None = None
    weights: str | None = None
    decimal: Literal[".", ","] | None = None
    trained_on: list[str] = []  # tables' hashes, by which a figure is known to be apparent
    note: str | None = None
    problems: list[str] = []  # why the fit that made it is not to be trusted
    intercept: Finite
    terms: list[Term]
    numbers: dict[str, Number] = {}
    categories: dict[str, Category] = {}
    covariance: Rows | None = None  # of the intercept and the estimates
    draws: Rows | None = None  # of the same, where they are far from normal

    @model_validator(mode="before")
    @classmethod
    def _not_from_the_future(cls, given: Any) -> Any:
        version = given.get("format_version") if isinstance(given, dict) else None
        if isinstance(version, int) and version > MODEL_FORMAT:
            raise ValueError("This model was written by a newer casemix. Upgrade to open it.")
        return given

    @model_validator(mode="after")
    def _whole(self) -> Self:
        size = 1 + len(self.terms)
        if self.covariance and list(map(len, self.covariance)) != [size] * size:
            raise ValueError(f"`covariance` must have {size} rows of {size} numbers.")
        if set(map(len, self.draws or [])) - {size}:
            raise ValueError(f"Each of the `draws` must have {size} numbers.")
        if fixed := [term.term for term in self.terms if not term.columns]:
            raise ValueError(f"The term {fixed[0]!r} reads no column. Add it to the intercept.")
        for name in self.columns:
            known = self.categories.get(name)
            if known and known.shares and len(known.shares) != len(known.levels):
                raise ValueError(f"{name!r} must have a share for each of its levels.")
        return self

    @cached_property
    def columns(self) -> dict[str, Number | Category]:
        """The columns that the terms read. One that is not described is a plain number."""
        names = (name for term in self.terms for name in term.columns)
        return {n: self.categories.get(n) or self.numbers.get(n) or Number() for n in names}

    def to_json(self) -> str:
        """With a line for each term, each column and each row of the covariance."""
        keys = {"format_version": MODEL_FORMAT} | self.model_dump(
            mode="json", exclude_defaults=True
        )

        def text(value: Any) -> str:
            return json.dumps(value, ensure_ascii=False)

        def block(value: Any) -> str:
            if isinstance(value, dict):
                lines, ends = [f"{text(k)}: {text(v)}" for k, v in value.items()], "{}"
            elif isinstance(value, list) and value:
                lines, ends = list(map(text, value)), "[]"
            else:
                return text(value)
            return f"{ends[0]}\n    " + ",\n    ".join(lines) + f"\n  {ends[1]}"

        return "{\n" + ",\n".join(f"  {text(k)}: {block(v)}" for k, v in keys.items()) + "\n}\n"

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open a model's JSON file, or the results folder that holds it."""
        path = Path(path).expanduser()
        file = path / MODEL_FILE if path.is_dir() else path
        if not file.is_file():
            raise InputError(f"{str(path)!r} is not a risk model's results folder or JSON file.")
        try:
            return cls(**json.loads(file.read_bytes()))
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"Cannot use {file.name} as a risk model. {error}") from None
