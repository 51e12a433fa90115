"""The arguments of the factor model, and what can be checked without the data."""

from collections import Counter
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from casemix.data.errors import listing
from casemix.data.estimates_spec import Estimates
from casemix.data.spec import Names, Spec, TableSpec, Values

Serial = Literal["independent", "markov", "nonstationary", "unstructured"]


class Outcomes(Spec):
    """Patient outcomes of one kind that are modelled together."""

    binary: Names = []
    continuous: Names = []
    count: Names = []
    exposure: str | None = None
    given: str | dict[str, Literal[0, 1]] | None = None
    behind_gate: Literal["refuse", "ignore"] = "refuse"

    @property
    def names(self) -> list[str]:
        return self.binary + self.continuous + self.count

    @property
    def gates(self) -> dict[str, Literal[0, 1]]:
        """The value that each gate must have for these outcomes to be seen."""
        return {self.given: 1} if isinstance(self.given, str) else self.given or {}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, [self.binary, self.continuous, self.count])) != 1:
            raise ValueError(
                "List columns under exactly one of 'binary', 'continuous' and 'count'. "
                "Start a new [[outcomes]] for each kind."
            )
        if self.exposure and not self.count:
            raise ValueError("Only 'count' outcomes have an 'exposure'.")
        if own := set(self.gates) & set(self.names):
            raise ValueError(f"{listing(own)} cannot be its own gate. Give it its own group.")
        return self


class Factor(Spec):
    """One latent quality. A sign of 1 says that more of a measure is better care."""

    signs: dict[str, Literal[-1, 1]] = {}
    serial: Serial = "markov"

    @model_validator(mode="after")
    def _has_signs(self) -> Self:
        if not self.signs:
            raise ValueError(
                "Nothing identifies this factor. List its measures under 'signs', with 1 where "
                "larger is better and -1 where smaller is better."
            )
        return self

    def shows_over_time(self, n_periods: int) -> bool:
        """Whether its serial structure alone can tell it from passing noise."""
        return n_periods > 2 and self.serial in ("markov", "nonstationary")


class LoadingPrior(Spec):
    """π* and c of eq. 3.1: how large the listed loadings are, and how far they may differ."""

    pi_star: float | None = Field(default=None, gt=0, le=100)
    c: float | None = Field(default=None, gt=0, le=100)


class FactorSpec(TableSpec):
    """Everything that defines a factor model; see docs/factor-model.md."""

    unit: str
    period: str | None = None
    periods: Values = []
    casemix: str | None = None
    outcomes: list[Outcomes] = []
    estimates: Estimates | None = None
    factors: dict[str, Factor] = Field(min_length=1)
    lasting_effects: bool = True
    priors: Literal["default", "paper"] = "default"
    loading_prior: LoadingPrior = LoadingPrior()

    @property
    def pi_star_and_c(self) -> tuple[float, float]:
        pi_star, c = (0.25, 0.1) if self.priors == "paper" else (1.0, 0.5)
        return self.loading_prior.pi_star or pi_star, self.loading_prior.c or c

    @property
    def min_expected(self) -> float:
        return self.estimates.min_expected if self.estimates else 0

    def sign_matrix(self, measures: list[str]) -> np.ndarray:
        """Signs by measure and factor; 0 where a measure is not listed."""
        return np.array([[f.signs.get(m, 0) for f in self.factors.values()] for m in measures])

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.outcomes) == bool(self.estimates):
            raise ValueError(
                "Give either [[outcomes]], for a row a patient, or [estimates], for a "
                "published table."
            )
        if self.estimates and not self.estimates.long.measure:
            raise ValueError(
                "[estimates] needs `measure`, the column that names them, or `measures`."
            )
        if self.estimates and self.casemix:
            raise ValueError("'casemix' needs patient rows: published estimates come adjusted.")
        if self.periods and not self.period:
            raise ValueError("'periods' orders the values of 'period', which is not given.")
        roles = Counter([self.unit, self.period, *(n for o in self.outcomes for n in o.names)])
        if repeated := [name for name, uses in roles.items() if uses > 1]:
            raise ValueError(f"{listing(repeated)} is used twice as unit, period or outcome.")
        return self

    @model_validator(mode="after")
    def _factors_differ(self) -> Self:
        signs = self.sign_matrix(sorted({m for f in self.factors.values() for m in f.signs}))
        for count, name in enumerate(self.factors, start=1):
            if np.linalg.matrix_rank(signs[:, :count]) < count:
                raise ValueError(
                    f"Nothing identifies the factor {name!r}: its signs repeat those of the "
                    "factors before it. Give it measures of its own, or remove it."
                )
        return self
