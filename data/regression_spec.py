"""The arguments of the models with one outcome: standardised ratios, and latent classes."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from casemix.data.spec import FormulaSpec, SamplerSpec, Spec, as_list

Family = Literal["binary", "continuous", "count", "survival"]
MOST_CLASSES = 8
Classes = Annotated[
    list[Annotated[int, Field(ge=1, le=MOST_CLASSES)]],
    BeforeValidator(as_list),
    Field(min_length=1),
]


class RegressionSpec(FormulaSpec):
    """One outcome of patients in units, and its casemix; see docs/smr.md."""

    unit: str
    family: Family | None = None
    exposure: str | None = None
    time: str | None = None
    higher_is_better: bool = False

    @property
    def kind(self) -> Family:
        return self.family or ("survival" if self.time else "count" if self.exposure else "binary")

    @model_validator(mode="after")
    def _one_family(self) -> Self:
        if self.exposure and self.kind != "count":
            raise ValueError("Only a count has an `exposure`.")
        if bool(self.time) != (self.kind == "survival"):
            raise ValueError(
                '`time`, the column of follow-up times, goes with family = "survival".'
            )
        return self


class LatentClassSpec(RegressionSpec):
    """See docs/latent-classes.md. Several numbers of classes ask for a choice among them."""

    patient_classes: Classes = [2]
    unit_classes: Classes | None = None
    unit_effect: Literal["categorical", "continuous", "both"] = "categorical"

    @property
    def unit_class_counts(self) -> list[int]:
        return self.unit_classes or [1 if self.unit_effect == "continuous" else 2]

    @model_validator(mode="after")
    def _one_unit_level(self) -> Self:
        if self.unit_effect == "continuous" and self.unit_class_counts != [1]:
            raise ValueError('A continuous unit effect has no classes. Use unit_effect = "both".')
        flat = self.unit_effect == "categorical" and self.unit_class_counts == [1]
        if flat and self.unit_covariates:
            raise ValueError(
                "`unit_covariates` need two unit classes, or a continuous unit effect."
            )
        return self


class SmrSettings(Spec):
    """Standardised ratios draw no random numbers, but a study may still name its seed."""

    seed: int = Field(default=1, ge=0, lt=2**63)


class LatentClassSettings(SamplerSpec):
    """The ``[fit]`` table of a latent class study."""

    method: Literal["ml", "bayes"] = "ml"
    starts: int = Field(default=20, ge=2, le=1000)
    bootstrap: int = Field(default=200, ge=0, le=10_000)
