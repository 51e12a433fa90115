"""Arguments that every study shares. Python calls and study files pass the same checks."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
    model_validator,
)

from casemix.data.errors import InputError, suggestion


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | set | range) else [value]


Names = Annotated[list[str], BeforeValidator(as_list)]
Values = Annotated[list[Any], BeforeValidator(as_list)]


class Spec(BaseModel):
    """Frozen, checked arguments. A mistake raises `InputError`, which names the key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, /, **arguments: Any) -> None:
        try:
            super().__init__(**arguments)
        except ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()))) from None

    def changed(self, **arguments: Any) -> Self:
        """A copy with other arguments, checked like any others."""
        return type(self)(
            **{key: getattr(self, key) for key in type(self).model_fields} | arguments
        )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"Unknown key {key!r}. {suggestion(key, cls.model_fields)}")
        return given


def _explain(problem: Any) -> str:
    where = ".".join(str(key + 1 if isinstance(key, int) else key) for key in problem["loc"])
    if problem["type"] == "missing":
        return f"The key {where!r} is required."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {message}" if where else str(message)


class TableSpec(Spec):
    """How to read a table and which of its rows to use; see docs/tables.md."""

    keep: dict[str, Values] = {}
    drop: dict[str, Values] = {}
    missing: dict[str, Values] | Values = Field(default=[], union_mode="left_to_right")
    event: dict[str, Values] = {}
    categorical: Names = []
    exclude: Names = []
    group: str | None = None
    unit_data: Any = None
    unit_name: str | None = None
    unit_covariates: str | None = None
    peer_group: str | None = None
    incomplete: Literal["refuse", "drop"] = "refuse"
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None

    @field_serializer("unit_data")
    def _name_unit_data(self, source: Any) -> str | None:
        if isinstance(source, str | Path):
            return Path(source).name
        return None if source is None else "(data frame)"


class FormulaSpec(TableSpec):
    """A model of one outcome, whose `formula` may be given without its name."""

    formula: str

    def __init__(self, formula: str | None = None, /, **arguments: Any) -> None:
        super().__init__(**arguments if formula is None else arguments | {"formula": formula})

    @property
    def outcome(self) -> str:
        return self._sides[0].strip().strip("`")

    @property
    def right_side(self) -> str:
        return self._sides[1]

    @property
    def _sides(self) -> tuple[str, str]:
        """A name in backticks may itself hold a tilde."""
        sides = re.match(r"(\s*`[^`]*`\s*|[^~]*)~(.*)", self.formula, re.DOTALL)
        return (sides[1], sides[2]) if sides else ("", "")

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        return self.require_outcome()

    def require_outcome(self) -> Self:
        if not self.outcome:
            raise ValueError(
                "`formula` names the outcome and then its casemix: 'died ~ age + sex'."
            )
        return self


class RunSpec(Spec):
    """What every ``[fit]`` table takes."""

    seed: int = Field(default=1, ge=0, lt=2**63)
    device: Literal["auto", "cpu", "gpu"] = "auto"

    def require_cpu(self, method: str) -> Self:
        if self.device == "gpu":
            raise ValueError(f'{method} runs on the CPU alone, so its device cannot be "gpu".')
        return self


class SamplerSpec(RunSpec):
    """The ``[fit]`` table of a sampled model. What is left out is chosen from the data."""

    sampler: Literal["numpyro", "nutpie"] = "numpyro"
    chains: int = Field(default=4, ge=2, le=64)
    draws: int | None = Field(default=None, ge=10, le=100_000)
    tune: int = Field(default=200, ge=20, le=100_000)
    target_accept: float = Field(default=0.8, gt=0.5, lt=1)
    budget: float = Field(default=8, ge=1, le=100)

    @property
    def names_numpyro(self) -> bool:
        return self.sampler == "numpyro" and "sampler" in self.model_fields_set

    @model_validator(mode="after")
    def _sampler_suits_device(self) -> Self:
        return self.require_cpu('sampler = "nutpie"') if self.sampler == "nutpie" else self
